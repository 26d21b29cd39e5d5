"""Detects words and symbols that make a value differ from its digits: ">5", "5 squared", "half of 10", "5π".

The parsers do not evaluate these, and must not drop them either.
"""

import re

from metamod.answers import numerals, units
from metamod.answers.lexicon import CJK, LANGUAGES, LETTER, build_alternation, collect_terms

_DECORATION = r"(?:[ $*]|\\[()])*+"
_OPERAND = rf"{_DECORATION}(?:[-(]?\.?\d|\\[a-z]|[√π]|{numerals.ENGLISH_WORD})"
_FUNCTION = r"sqrt|log|ln|sin|cos|tan|exp"
_SCALE_TERMS = [term for language in LANGUAGES for terms in language.scales.values() for term in terms]
_OPERATORS_BEFORE = tuple(collect_terms("operators_before"))
_BOUNDS_BEFORE = collect_terms("bounds_before")

_ENDS_WITH_OPERATOR = re.compile(rf"{build_alternation(_OPERATORS_BEFORE)}$")
_ENDS_WITH_MODIFIER = re.compile(rf"{build_alternation([*_OPERATORS_BEFORE, *_BOUNDS_BEFORE])}\W*$", re.I)
_BOUND_WORDS = re.compile(rf"{_DECORATION}{build_alternation(_BOUNDS_BEFORE)}{_OPERAND}", re.I)
_BOUND_SYMBOL = re.compile(rf"{_DECORATION}(?:[a-z] ?)?(?:[>≤≥≠]=?|<=?(?!\d+>)|\\[lgn]eq?(?![a-z])){_OPERAND}")
_VALUE = re.compile(r"-?\d[\d.})]*")
_WORD = re.compile(rf"(?<![\\{LETTER}])[{LETTER}]{{3}}|[{CJK}]")
_BOUND_AFTER = re.compile(
    rf"\+(?=\.?$| [a-z]{{3}})|%?{_DECORATION}(?-i:[{LETTER}]+ |[{CJK}]{{1,2}} ?)??"
    rf"{build_alternation(collect_terms('bounds_after'))}",
    re.I,
)
_OPERATOR_AFTER = re.compile(
    rf"{_DECORATION}(?:{build_alternation(collect_terms('operators_after'))}"
    rf"|{build_alternation(collect_terms('infix_operators'))}{_OPERAND}[\w.]*+(?! (?!is\b|equals\b)[a-z]))",
    re.I,
)
_SCALE_AFTER = re.compile(rf"{_DECORATION}{build_alternation(term for term in _SCALE_TERMS if term.isascii())}", re.I)
# `>` also ends an arrow, an HTML tag and GSM8K's calculator notes, and `<` opens a placeholder such as <5>.
_SYMBOL_BEFORE = re.compile(
    rf"""(?: [≤≥≠±∓√∛] | (?:[<>!]=|\+/-) | (?<![-=>])(?<!<\w)(?<!\w\w)> | (?<!<)<
           | \\(?:[lgn]eq?|[lg]t|pm|mp|times|cdot|div) | (?<![a-z])(?:{_FUNCTION})(?:_\w+|\[\d\])?
           | \\[dt]?frac | \}}(?=\{{) | [\d)]\ ?[+×÷/^] | \d\ [-x*] | \d\* (?!\*) | \b[a-z]\ ?[+/^] )
        [ ({{$]*$""",
    re.X,
)
_SYMBOL_BEFORE_HINT = frozenset("≤≥≠±∓√∛=-><+×÷/^*{(qetpmsvgn0123456789x")
_SYMBOL_AFTER = re.compile(
    r"""[²³¹⁰⁴-⁹⁻₀-₉½⅓⅔¼¾⅕-⅞‰\u0305α-κ] | _\{?\d | \.\d | :(?!00)\d | \.?\\(?:overline|bar|dot) | \^(?!\{?\\circ)
      | \ ?(?:[π√±]|pi\b|sqrt|\\(?:pi|sqrt|pm)(?![a-z])|\(?base\ \d|(?:mod|[Rr])\ ?\d|\\[pb]mod|[inxy]\.?$)
      | \ ?(?:[<>]=?|[≤≥]|\\[lg]eq?\b)\ ?[a-z]\b(?!>)
      | \ ?(?:[+×÷/]|\*(?!\*)|\\(?:times|cdot|div)|x\ |-\ )\ ?\$?[\d(\\]
      | (?<=\d)(?:[abefijnqrt-zB]|[a-d]{2}(?<!cc|ad|bc)|[w-z]{2,3})(?![A-Za-z.]\w|[A-Za-z])""",
    re.X,
)
_SECOND_QUANTITY = re.compile(rf" ?([{LETTER}]+|[{CJK}]{{1,2}}|['′°])( and)? ?\$?\d[\d,.]*+ ?([{LETTER}]*)")


def starts_with_bound(text: str) -> bool:
    return bool(_BOUND_WORDS.match(text) or _BOUND_SYMBOL.match(text))


def ends_with_modifier(text: str) -> bool:
    return _ENDS_WITH_MODIFIER.search(text) is not None


def has_modifier_words(text: str) -> bool:
    """Return whether the words around the value in `text` are a bound or an operator, and so cannot be a unit."""
    text = text.rpartition("=")[2].strip()
    if not _WORD.search(text):
        return False
    return bool(_BOUND_WORDS.match(text)) or any(
        _has_word_operator(text, *value.span()) or _BOUND_AFTER.match(text, value.end())
        for value in _VALUE.finditer(text)
    )


def _has_word_operator(text: str, start: int, end: int) -> bool:
    """Return whether words before or after the value `text[start:end]` apply an operation to it."""
    before = text[max(start - 24, 0) : start].rstrip(" $*(\\").lower()
    if before.endswith(_OPERATORS_BEFORE) and _ENDS_WITH_OPERATOR.search(before):
        return True
    return end < len(text) - 1 and bool(_OPERATOR_AFTER.match(text, end) or _SCALE_AFTER.match(text, end))


def is_operand(text: str, start: int, end: int) -> bool:
    """Return whether the value `text[start:end]` is only a part of an expression or an inequality."""
    before = text[max(start - 12, 0) : start]
    if before.rstrip(" $")[-1:] in _SYMBOL_BEFORE_HINT and _SYMBOL_BEFORE.search(before):
        return not (before.endswith("<") and text.startswith(">", end))
    return _SYMBOL_AFTER.match(text, end) is not None or _has_word_operator(text, start, end)


def is_incomplete(text: str, end: int) -> bool:
    """Return whether a stated answer continues after the value that ends at `end`: "5 or more", "3 h 20".

    These do not apply to a conclusion, where "she needs 5 or more buses" answers a question about a minimum.
    """
    if end == len(text):
        return False
    if _BOUND_AFTER.match(text, end):
        return True
    second = _SECOND_QUANTITY.match(text, end)
    if second is None or second[1] in units.STOP_WORDS or second[3] in units.STOP_WORDS:
        return False
    return bool(second[3]) if second[2] else second[1] in units.SIZES
