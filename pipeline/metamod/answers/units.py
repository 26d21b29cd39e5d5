"""The unit next to a value, and its conversion to the unit of the gold answer.

Canonical answers have no unit, so that "$18" and "18" are one answer. Where the gold answer has a unit, an answer in
another one is converted before its unit is dropped.
"""

import re
from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache
from importlib.resources import files
from typing import NamedTuple

import msgspec

from metamod.answers import latex, numerals
from metamod.answers.arithmetic import evaluate_latex
from metamod.answers.lexicon import CJK, LANGUAGES, LETTER, collect_terms, index_terms, match_term

Sizes = dict[str, Fraction]  # a unit's size in each dimension that its name may refer to


class Quantity(str):
    """A canonical value, with the text that it was read from. The unit is parsed only if the gold answer has one."""

    source: str
    is_prose: bool


class Unit(NamedTuple):
    numerator: list[tuple[Sizes, int]]  # units with their exponents
    denominator: list[tuple[Sizes, int]]  # the exponents are negative
    qualifiers: dict[str, str]  # by group, as in {"time of day": "p.m."}
    nouns: list[str]  # the words that are in no table


def _load_sizes() -> dict[str, Sizes]:
    source = (files("metamod.answers") / "units.yaml").read_bytes()
    sizes_by_unit: dict[str, Sizes] = {}
    for dimension, sizes in msgspec.yaml.decode(source, type=dict[str, dict[str, int | str]]).items():
        for unit, size in sizes.items():
            sizes_by_unit.setdefault(unit, {})[dimension] = Fraction(size)
    sizes_by_term: dict[str, Sizes] = {}
    for language in LANGUAGES:
        for unit, terms in language.units.items():
            for term in terms:
                sizes_by_term[term] = sizes_by_unit[unit] | sizes_by_term.get(term, {})
    return sizes_by_term


SIZES = _load_sizes()
COUNTERS = frozenset(collect_terms("counters"))
STOP_WORDS = frozenset(collect_terms("stop_words"))
QUALIFIERS = {
    term.replace(".", ""): (group, value)
    for language in LANGUAGES
    for group, values in language.qualifiers.items()
    for term, value in index_terms([values]).items()
}
_PER = frozenset(["/", *collect_terms("per")])
_POWERS_BEFORE = index_terms(language.powers_before for language in LANGUAGES)
_POWERS_AFTER = index_terms(language.powers_after for language in LANGUAGES) | {"²": 2, "³": 3, "^2": 2, "^3": 3}
_ABBREVIATIONS = {term: expansion for language in LANGUAGES for term, expansion in language.abbreviations.items()}
_TERMS = frozenset([*SIZES, *COUNTERS, *QUALIFIERS, *_PER, *_POWERS_BEFORE, *_POWERS_AFTER, *_ABBREVIATIONS])

_DEGREE = re.compile(r"\^\s*\{?\s*\\circ\s*\}?|\\degree")
_TYPESETTING = re.compile(r"\\[a-zA-Z]+|\\[,;:! ()\[\]]|[*~]|(?<=\^)\{(\d)\}")
_CURRENCY_SYMBOLS = tuple("$€£¥₹₩")
_CURRENCY = re.compile(r"(\\\$|[€£¥₹₩])\s*-?[\d.\\]|(\$)-?\d[\d,.]*+(?![^$]*\$(?!\d))")
_INITIALS = re.compile(r"\b([abpABP])\.([mcdMCD])\b\.?")
_SUFFIX = re.compile(
    rf"(?<=[\d}})%])[\s$}})%-]*+(?!\^)"
    rf"((?:[{LETTER}{CJK}°¢€£¥℃℉²³' ]|/(?! ?\d)|\^[23](?!\d)|(?<=\bsq)\.|(?<=[a-z])[-$])++)"
)
_TOKEN = re.compile(rf"[{LETTER}]+|\^\d|\S")


def attach_source(value: str | None, source: str, is_prose: bool = False) -> str | None:
    """Return `value` as a `Quantity`. None and `AMBIGUOUS` are returned unchanged."""
    if not value:
        return value
    quantity = Quantity(value)
    quantity.source, quantity.is_prose = source, is_prose
    return quantity


def attach_context(value: str | None, sentence: str, match: re.Match[str]) -> str | None:
    """Return `value`, which was read from `match` in `sentence`, as a `Quantity`."""
    start = match.start() - sentence.endswith(_CURRENCY_SYMBOLS, 0, match.start())
    return attach_source(value, sentence[start : match.end() + 60], is_prose=True)


@lru_cache(maxsize=1 << 12)
def find_unit(source: str) -> str:
    """Return the unit of the first value in `source` as plain text, such as "$ per hour", or "" if it has none."""
    plain = _TYPESETTING.sub(lambda command: command[1] or " ", _DEGREE.sub("°", latex.unwrap_text(source)))
    suffix = _SUFFIX.search(_INITIALS.sub(r"\1\2", plain.replace("\\%", "%")))
    words = suffix[1].replace("-", " ").replace("$", " ").split() if suffix else []
    # "5 in" ends in a unit, and "5 in total" does not.
    end = next((index for index, word in enumerate(words) if word in STOP_WORDS), len(words))
    unit = " ".join(words if words[end:] == ["in"] else words[:end])
    currency = _CURRENCY.search(source)
    if currency and not (suffix and suffix.start() < currency.start()) and not match_term(unit, 0, SIZES):
        return f"{(currency[1] or currency[2])[-1]} {unit}".strip()
    return unit


@lru_cache(maxsize=1 << 12)
def parse_unit(text: str) -> Unit:
    unit = Unit([], [], {}, [])
    factors, sign, power, previous = unit.numerator, 1, 1, ""
    for term in _split_terms(text):
        if term in _PER:
            factors, sign = unit.denominator, -1
        elif term in _POWERS_BEFORE:
            power = _POWERS_BEFORE[term]
        elif term in _POWERS_AFTER and factors:
            sizes, exponent = factors.pop()
            factors.append((sizes, exponent * _POWERS_AFTER[term]))
        elif term in SIZES:
            if "angle" in SIZES.get(previous, ()):  # "degrees Celsius" is one unit
                factors.pop()
            factors.append((SIZES[term], sign * power))
            power = 1
        elif term in QUALIFIERS:
            unit.qualifiers.update([QUALIFIERS[term]])
        elif term not in COUNTERS and len(term) > 2:
            unit.nouns.append(term.lower())
        previous = term
    return unit


def get_unit(answer: str | None) -> str | None:
    return (find_unit(answer.source) or None) if isinstance(answer, Quantity) else None


def convert_to_unit(answer: str | None, unit: str | None) -> str | None:
    """Return the canonical form of `answer` in `unit`, or None if its own unit does not convert to `unit`."""
    if not unit or not isinstance(answer, Quantity) or (factor := _compute_conversion_factor(answer, unit)) == 1:
        return answer
    formula = answer.rpartition("=")[2]
    value = evaluate_latex(formula, None)
    if factor is None or value is None:
        return None
    return numerals.format_number(value * factor) if isinstance(value, Fraction) else rf"({formula})\cdot{factor}"


def _compute_conversion_factor(answer: Quantity, gold_unit: str) -> Fraction | None:
    """Return the factor that converts `answer` to `gold_unit`, or None if its unit contradicts `gold_unit`."""
    actual, expected = parse_unit(find_unit(answer.source)), parse_unit(gold_unit)
    if any(expected.qualifiers.get(group, value) != value for group, value in actual.qualifiers.items()):
        return None
    if actual.nouns and expected.nouns and not (answer.is_prose or actual.numerator or expected.numerator):
        stems = {noun[:3] for noun in expected.nouns}
        return Fraction(1) if any(noun[:3] in stems for noun in actual.nouns) else None
    factor = Fraction(1)
    # Only the factors that both name are compared: "$5 per hour" matches "$5".
    pairs = (
        *zip(actual.numerator, expected.numerator, strict=False),
        *zip(actual.denominator, expected.denominator, strict=False),
    )
    for (sizes, exponent), (gold_sizes, gold_exponent) in pairs:
        ratio = compute_ratio(sizes, gold_sizes)
        if ratio is None or exponent != gold_exponent:
            return None
        factor *= ratio**exponent
    return factor


def compute_ratio(first: Sizes, second: Sizes) -> Fraction | None:
    """Return the size of `first` in units of `second`, or None if they share no dimension."""
    return next((size / second[dimension] for dimension, size in first.items() if dimension in second), None)


def _split_terms(text: str) -> Iterator[str]:
    position = 0
    while token := _TOKEN.search(text, position):
        term = match_term(text, token.start(), _TERMS) or token[0]
        position = token.start() + len(term)
        yield from _split_terms(_ABBREVIATIONS[term]) if term in _ABBREVIATIONS else [term]
