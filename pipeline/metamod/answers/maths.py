"""Parses and compares mathematical answers. The canonical form is normalised LaTeX without delimiters."""

import re
from functools import lru_cache

from metamod.answers import latex, modifiers, numeric, structure, symbolic, units
from metamod.answers.lexicon import CJK
from metamod.answers.markup import MAX_ANSWER_LENGTH
from metamod.answers.number_words import fold_conclusion, fold_number_words
from metamod.answers.prose import AMBIGUOUS, get_first_sentence, iterate_last_sentences, select_result
from metamod.answers.qualifiers import append_qualifier, remove_qualifiers

# Inline maths stays on its line, and a closing $ is not one that opens a sum of money.
_DELIMITED = (
    r"\$\$[^$]{1,1000}+\$\$|\\\[(?:[^\\]|\\[^\[\]]){1,1000}+\\\]|\\\((?:[^\\\n]|\\[^()\n]){1,1000}+\\\)"
    r"|(?<![\\\d])\$(?!\d[\d,.]*+ [a-z]{2,} )(?:[^$\\\n]|\\.){1,1000}+\$(?!\d)"
)
_TOKEN = (
    r"(?:[ap]\.m\b|\\begin\{[pb]matrix\}[^$\n]{1,500}?\\end\{[pb]matrix\}|\\[a-z]+\{[A-Za-z*]+\}"
    rf"|\\(?:text\w*|mbox)\{{[^{{}}]*\}}|\\[a-zA-Z]+|\\[{{}}%$!,]|(?<![A-Za-z])(?:{latex.FUNCTIONS}|[A-Za-z](?!'))(?![A-Za-z])"
    r"|(?<=\d)[a-z]{2}(?=[-+^ ]*[\d^])|[-+/^_=<>(){}\[\]|√π∞±≤≥×−－°²³%\d]|\*(?!\*)|[.:$](?=\d)"
    r"|\.(?=\\overline)|(?<=[\d)])!)"
)
_BARE = rf"(?![aAI] [a-z\d]|[=)\]])(?<![A-Za-z'’]){_TOKEN}(?:,? ?(?![aAI] [a-z]{{2}}|\([a-z]{{2}}){_TOKEN}){{0,300}}+"
_SINGLE_FORMULA = rf"(?:{_DELIMITED}|{_BARE})(?: ?(?:\\?%|percent\b|pct\b))?"
_FORMULA = re.compile(rf"{_SINGLE_FORMULA}(?:(?:,? (?:and|or) |, ?(?=\$|\\\()){_SINGLE_FORMULA}){{0,20}}")
_DISPLAY = re.compile(
    r"\$\$[^$]{1,1000}+\$\$|\\\[(?:[^\\]|\\[^\[\]]){1,1000}+\\\]|\\begin\{(align|equation)[^$]{1,1000}?\\end\{\1\*?\}"
)
_ALIGNMENT = re.compile(r"\\(?:begin|end)\{(?:align|aligned|equation)\*?\}|&(?==)|\\\\\s*&(?==)")
_MATH_SYMBOL = re.compile(r"[\d=<>+^π∞]|\\[a-zA-Z]")
_NOT_PROSE = re.compile(
    rf"\\(?:text|begin|end|operatorname)\{{[^{{}}]*\}}|\\[a-zA-Z]+|\b(?:{latex.FUNCTIONS}|and|or)\b"
)
_PROSE = re.compile(
    r"[A-Za-z][a-z]{3,}|\b[A-Za-z]{2,} [A-Za-z]{2,}|\b(?:is|are|not|[Ss]o|to|of|get)\b|[A-Za-z]:\s|\.\s+[A-Z]"
)
_WORDS = re.compile(r"[A-Za-zÀ-ÖØ-öø-ž]{2,}(?:[ '-][A-Za-zÀ-ÖØ-öø-ž]+){0,2}")
_OPTION = re.compile(r"\\text\{\s*\(?([A-Za-z])\)?\s*\}|\(([A-Z])\)")
_THOUSANDS = re.compile(
    r"-?[1-9]\d{0,2}(?:[, ]\d{3})+(?:\.\d+)?(?:\\%)?|-?\d*\.?\d+(?:e[-+]?\d+| ?[A-Za-z]+illion)?(?:\\%)?"
)
_SHORT_PHRASE = re.compile(r"(?!.* (?:because|since|is|as) )[\w.,%/-]+(?: [\w.,%/-]+){0,5}")
_CJK_SUFFIX = re.compile(rf"(?<=[\d}}]) ?([{CJK}]{{1,4}})$")
_VARIABLE = re.compile(r"(?<![\\A-Za-z])[A-Za-z]")
_WORD_OR_UNIT = re.compile(
    r"(?<![\\A-Za-z])[A-Za-z][A-Za-z.]|\d [A-Za-z]|\\(?:text|mbox|mathrm|circ|degree|\$)|'|\+$|^\$[^$]*$"
)
_MEMBERSHIP = re.compile(r"[a-zA-Z]\\in(?![a-z]) ?")


@lru_cache(maxsize=1 << 14)
def parse_exact(text: str) -> str | None:
    """Return `text` as canonical LaTeX, or None if it is prose of more than three words."""
    if text.isascii() and text.isdigit():
        return text.lstrip("0") or "0"
    if text.isascii() and not _WORD_OR_UNIT.search(text):
        return _normalize_formula(text)
    if " " in text or not text.isascii() or "\\" in text:  # 5'10" and 1h30min keep their spelling
        text = fold_number_words(text)
    if text.startswith("-") and text[1:2].isalpha() and (number := numeric.parse_exact(text)):  # from "minus five"
        return number
    plain = latex.unwrap_text(text).strip("$. ")
    if modifiers.has_modifier_words(plain):
        return rf"\text{{{plain}}}" if _SHORT_PHRASE.fullmatch(plain) else None
    unit = _CJK_SUFFIX.search(text)
    has_unit = unit and (unit[1] in units.SIZES or unit[1] in units.COUNTERS)
    formula = _normalize_formula(text[: unit.start()] if unit and has_unit else text)
    if formula is None or _has_variable(formula):
        return formula
    last_side = text.rpartition("=")[2]
    return units.attach_source(append_qualifier(formula, last_side), last_side)


def _normalize_formula(text: str) -> str | None:
    if _WORDS.fullmatch(words := text.strip("$.* ")) and not re.fullmatch(latex.FUNCTIONS, words):
        formula = rf"\text{{{words}}}" if len(words) > 2 else words
        is_canonical = _is_formula(formula) and _simplify_formula(formula) == formula
        return numeric.parse_exact(words) or (formula if is_canonical else None)
    for _ in range(4):
        if text != words and _WORDS.fullmatch(text.strip("$.* ")) and text.strip("$.* ") != words:
            return parse_exact(text)
        simplified = _simplify_formula(text)
        if _is_sentence(text) or _PROSE.search(_NOT_PROSE.sub(" ", simplified)):
            return None
        if simplified == text:
            return text if _is_formula(text) else None
        text = simplified
    return None


def parse_prefix(text: str) -> str | None:
    text = fold_number_words(_DISPLAY.sub(_inline_display_math, text).partition("\n")[0])
    formula = _FORMULA.match(text)
    if formula is None:
        if modifiers.starts_with_bound(text):
            return AMBIGUOUS
        sentence = get_first_sentence(text)
        return parse_exact(sentence) if sentence.isalpha() else None
    return AMBIGUOUS if modifiers.is_incomplete(text, formula.end()) else _parse_in_sentence(text, formula)


def parse_conclusion(text: str) -> str | None:
    for sentence in iterate_last_sentences(_DISPLAY.sub(_inline_display_math, text[-4 * MAX_ANSWER_LENGTH :])):
        if not _MATH_SYMBOL.search(sentence):
            continue
        sentence = fold_conclusion(sentence)
        formulas = [formula for formula in _FORMULA.finditer(sentence) if _MATH_SYMBOL.search(formula[0])]
        result = select_result(sentence, formulas)
        if result and (answer := _parse_in_sentence(sentence, result)) is not None:
            return answer
    return None


def are_equal(first: str, second: str) -> bool:
    formulas = remove_qualifiers(first, second)
    if formulas is None:
        return False
    formulas.sort()  # for symmetry, and one cache entry per pair
    is_equal = structure.compare_formulas(*formulas)
    return symbolic.are_equal(*formulas) if is_equal is None else is_equal


def _parse_in_sentence(sentence: str, formula: re.Match[str]) -> str | None:
    text = formula[0]
    if text.count("(") + text.count("[") < text.count(")") + text.count("]"):
        text = text.rstrip(")]")
    answer = parse_exact(text) if len(text) <= MAX_ANSWER_LENGTH else None
    if not answer:
        return None
    if modifiers.is_operand(sentence, *formula.span()):
        return AMBIGUOUS
    if _has_variable(answer):
        return answer
    context = formula[0].rpartition("=")[2] + sentence[formula.end() : formula.end() + 60]
    return units.attach_context(append_qualifier(answer, context), sentence, formula)


def _has_variable(formula: str) -> bool:
    """Return whether the value in `formula` has a variable, which the unit parser could mistake for a unit."""
    return _VARIABLE.search(formula.rpartition("=")[2].partition(r"\text")[0]) is not None


def _inline_display_math(display: re.Match[str]) -> str:
    line = " ".join(display[0].split())
    return f"$${line}$$" if display[1] else line


def _is_formula(text: str) -> bool:
    return len(text) <= MAX_ANSWER_LENGTH and "boxed" not in text and text[:1] != "." and any(map(str.isalnum, text))


def _is_sentence(text: str) -> bool:
    """Check before normalisation, which removes the spaces that distinguish "it is 5" from a product."""
    words = _NOT_PROSE.sub(" ", re.sub(r"\\(?:text\w*|mbox|mathrm)\s*\{[^{}]*\}", " ", text))
    prose = _PROSE.search(words)
    return prose is not None and bool(re.search(r"[\d$\\]", words[prose.end() :]))


def _simplify_formula(text: str) -> str:
    text = latex.normalize_latex(_ALIGNMENT.sub("", text))
    if option := _OPTION.fullmatch(text):
        return option[1] or option[2]
    if _THOUSANDS.fullmatch(text) and (number := numeric.parse_exact(re.sub(r"(?<=\d)([a-z]+illion)", r" \1", text))):
        return number.replace("%", r"\%")
    if "," in text and not re.search(r"[(\[]|\\\{|,(?!\d{3}(?!\d))|(?<!\d),|\d{4},", text):
        return text.replace(",", "")  # every comma separates thousands
    if membership := _MEMBERSHIP.match(text):
        return text[membership.end() :]
    value, separator, estimate = text.partition(r"\approx")
    if separator:
        return estimate if re.fullmatch(r"[a-zA-Z]*", value) else value
    sides = text.split("=")
    if len(sides) == 1 or re.search(r",(?!\d{3})|[;<>]|\\(?:le|ge|sum|prod)", text):
        return text
    # Intermediate steps are removed: 23+41=64 is 64, and x=5+6=11 is x=11.
    if not _VARIABLE.search(sides[0]) and not _VARIABLE.search(sides[-1]):
        return sides[-1]
    return f"{sides[0]}={sides[-1]}"
