"""Parses and compares numeric answers. The canonical form is that of `numerals`, followed by any %."""

import re
from fractions import Fraction
from functools import lru_cache
from itertools import pairwise

from metamod.answers import latex, modifiers, numerals
from metamod.answers.arithmetic import Value, evaluate_latex
from metamod.answers.number_words import fold_conclusion, fold_number_words
from metamod.answers.numerals import NUMBER, canonicalize_number
from metamod.answers.prose import AMBIGUOUS, get_first_sentence, iterate_last_sentences, select_result
from metamod.answers.units import attach_context, attach_source

_DIGIT = re.compile(r"[0-9]")
_DECORATION = re.compile(r"(?:[\s$*~≈(\[]|\\[(\[]|\\approx|[A-Za-z] ?=)*+")
_CALCULATION = re.compile(
    r"[ $]*(?:[-+*/×÷=!√π:]|\^(?!\{?\\circ)|x |\\(?:times|cdot|div|sqrt|pi|frac|pm))(?![*a-zA-Z])"
)
_CALCULATOR_NOTE = re.compile(r"<<[^<>]*>>")
_LIST_SEPARATOR = re.compile(r"[\s$*]*(?:[,;&|~–—-]|,? ?and\b|to\b)?[\s$*]*")
_ALTERNATIVE = re.compile(r"\b(?:or|maybe|perhaps|possibly|alternatively)\b[^\d=]{0,24}$", re.I)
_ADJECTIVE = re.compile(r"-[a-z]")  # 56 6-inch pencils
_UNIT_END = re.compile(r"(?<=[a-z]{2})\^[23]$|(?<=[a-z]\})\^\{?[23]\}?$|(?<=\d) ?[ap]\.?m\.?$")
_BARE_INTEGER = re.compile(r'([1-9][0-9]{0,20})["*.]*')
_STATES_RESULT = re.compile(r"=|\b(?:is|equals)\b")


@lru_cache(maxsize=1 << 14)
def parse_exact(text: str) -> str | None:
    """Parse a number with an optional unit, or evaluate arithmetic."""
    if number := NUMBER.fullmatch(text):
        return canonicalize_number(number) if text[0].isdigit() else attach_source(canonicalize_number(number), text)
    text = fold_number_words(text)
    if not _DIGIT.search(text):
        if not (digits := numerals.convert_leading_numeral(text)):
            return digits
        number = NUMBER.fullmatch(digits.rstrip("."))
        return canonicalize_number(number) if number else None
    if modifiers.has_modifier_words(latex.unwrap_text(text)):
        return None
    return attach_source(_evaluate_formula(text), text.rpartition("=")[2])


def parse_prefix(text: str) -> str | None:
    """Return the number, or the result of the calculation, that `text` starts with."""
    if text.startswith("1. ") and "\n2. " in text:  # a numbered list
        return None
    sentence = get_first_sentence(text)
    if integer := _BARE_INTEGER.fullmatch(sentence):  # most answers, for which the checks below are unnecessary
        return integer[1]
    original, sentence = sentence, fold_number_words(latex.unwrap_text(sentence))
    decoration = _DECORATION.match(sentence)
    first = NUMBER.match(sentence, decoration.end() if decoration else 0)
    if first is None:
        if modifiers.starts_with_bound(sentence):
            return AMBIGUOUS
        digits = numerals.parse_foreign_numeral(sentence) or numerals.convert_leading_numeral(sentence)
        return parse_prefix(digits) if digits else digits
    if _CALCULATION.match(sentence, first.end()) or modifiers.is_operand(sentence, *first.span()):
        return parse_conclusion(sentence) if _STATES_RESULT.search(sentence) else parse_exact(original) or AMBIGUOUS
    if modifiers.is_incomplete(sentence, first.end()):
        return AMBIGUOUS
    if any(_are_alternatives(first, other) for other in NUMBER.finditer(sentence, first.end())):
        return AMBIGUOUS
    return attach_context(canonicalize_number(first), sentence, first)


def parse_conclusion(text: str) -> str | None:
    for sentence in iterate_last_sentences(text):
        if not _DIGIT.search(sentence):
            continue
        sentence = fold_conclusion(latex.unwrap_text(_CALCULATOR_NOTE.sub("", sentence)))
        numbers = list(NUMBER.finditer(sentence))
        if result := select_result(sentence, numbers):
            index = numbers.index(result)
            neighbours = pairwise(numbers[max(index - 1, 0) : index + 2])
            if modifiers.is_operand(sentence, *result.span()) or any(_are_alternatives(*pair) for pair in neighbours):
                return AMBIGUOUS
            if result.end() >= len(sentence) - 1 and not index and modifiers.starts_with_bound(sentence):
                return AMBIGUOUS
            return attach_context(canonicalize_number(result), sentence, result)
    return None


def are_equal(first: str, second: str) -> bool:
    """Return whether two canonical numbers or arithmetic expressions have the same value."""
    if first == second:
        return True
    x, y = evaluate_latex(first.rstrip("\\%")), evaluate_latex(second.rstrip("\\%"))
    if x is None or y is None:
        return False
    pairs: list[tuple[Value, Value]] = [(x, y)]
    if first.endswith("%") != second.endswith("%"):  # "what percentage" has 28 as its gold, "what probability" 0.28
        pairs.append((x / 100, y) if first.endswith("%") else (x, y / 100))
    if not (is_rounded(first) or is_rounded(second)):
        return any(x == y for x, y in pairs)
    return any(abs(complex(x - y)) < 1e-6 * min(1, 5 * abs(complex(x + y))) for x, y in pairs)


def is_rounded(number: str) -> bool:
    """Return whether `number` has six decimals or more: 0.333333 equals 1/3, and 0.33 does not."""
    decimals = number.rstrip("\\%").partition(".")[2]
    return len(decimals) >= 6 and decimals.isdigit()


def _evaluate_formula(text: str) -> str | None:
    text = _UNIT_END.sub("", text)
    formula = latex.normalize_latex(text).rpartition("=")[2]
    if number := NUMBER.fullmatch(formula):
        return canonicalize_number(number) if len(_DIGIT.findall(text)) == len(_DIGIT.findall(formula)) else None
    if re.fullmatch(r"[\d.]+(?:-[\d.]+)+|\d+(?:/\d+){2,}|\d+(?:\.\d+){2,}", formula):
        return AMBIGUOUS  # a range, a date, a version or a list
    value = evaluate_latex(formula, None)
    if isinstance(value, Fraction):
        return numerals.format_number(value)
    return AMBIGUOUS if value is not None and "\\" in formula else None


def _are_alternatives(first: re.Match[str], second: re.Match[str]) -> bool:
    gap = first.string[first.end() : second.start()]
    if _ADJECTIVE.match(first.string, second.end()) or not (_LIST_SEPARATOR.fullmatch(gap) or _ALTERNATIVE.search(gap)):
        return False
    return not are_equal(canonicalize_number(first) or "", canonicalize_number(second) or "")
