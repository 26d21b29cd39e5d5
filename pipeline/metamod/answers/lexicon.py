"""Loads the words of each language from `languages/*.yaml`, and matches them in text."""

import re
from collections.abc import Container, Iterable
from importlib.resources import files

import msgspec

# Latin and Cyrillic letters. Terms in other scripts match without a word boundary.
LETTER = "A-Za-zÀ-ÖØ-öø-ɏḀ-ỿμµЀ-ӿ"
CJK = "ぁ-ヿ一-鿿가-힣"

_WORD = re.compile(rf"[{LETTER}]+")
_MAX_PREFIX_LENGTH = 6


class Language(msgspec.Struct, kw_only=True, eq=False, forbid_unknown_fields=True):
    """One file of `languages/`."""

    # Detection: a reply is translated if it contains a character of `script` or a word of `markers` or
    # `answer_nouns`. Only the latter count in English prose, which has words such as "et" and "non" too.
    script: str = ""
    markers: list[str] = []
    answer_nouns: list[str] = []
    decimal_comma: bool = False  # whether 70.000 is seventy thousand

    # Translation, in this order. `cues` and `glossary` map English to case-insensitive regular expressions, with the
    # placeholders of translation.py. Text answers use only `cues`; only boolean ones use `affirmative` and `negative`.
    cues: dict[str, list[str]] = {}
    affirmative: list[str] = []
    negative: list[str] = []
    glossary: dict[str, list[str]] = {}

    # Literal terms next to a number. They apply to every reply, because an answer tag is too short for detection.
    numerals: list[str] = []  # the index is the value
    negative_before: list[str] = []
    negative_after: list[str] = []
    half: list[str] = []
    conjunctions: list[str] = []  # between the parts of "3 hours and 20 minutes"
    scales: dict[str, list[str]] = {}  # by factor
    how_many: list[str] = []  # before a scale word, makes it the question's unit
    bounds_before: list[str] = []
    bounds_after: list[str] = []
    operators_before: list[str] = []
    operators_after: list[str] = []
    infix_operators: list[str] = []

    # Literal terms in a unit. Those with an upper-case letter are case-sensitive.
    units: dict[str, list[str]] = {}  # by the name in units.yaml
    abbreviations: dict[str, str] = {}
    per: list[str] = []
    powers_before: dict[int, list[str]] = {}
    powers_after: dict[int, list[str]] = {}
    qualifiers: dict[str, dict[str, list[str]]] = {}  # groups of mutually exclusive values, each with its terms
    counters: list[str] = []  # nouns that are compatible with any other
    stop_words: list[str] = []  # end the unit


LANGUAGES = [
    msgspec.yaml.decode(path.read_bytes(), type=Language)
    for path in sorted((files("metamod.answers") / "languages").iterdir(), key=lambda path: path.name)
    if path.name.endswith(".yaml")
]


def collect_terms(field: str) -> list[str]:
    """Return the terms in the list `field` of all languages."""
    return [term for language in LANGUAGES for term in getattr(language, field)]


def index_terms[Key](tables: Iterable[dict[Key, list[str]]]) -> dict[str, Key]:
    """Return the key under which each term of `tables` is listed."""
    return {term: key for table in tables for key, terms in table.items() for term in terms}


def build_alternation(terms: Iterable[str]) -> str:
    """Return a regular expression for the longest of the literal `terms` that ends at a word boundary."""
    ordered = sorted(set(terms), key=lambda term: (-len(term), term))
    return add_word_boundaries("|".join(map(re.escape, ordered)))


def add_word_boundaries(pattern: str) -> str:
    boundary = rf"(?-i:(?!(?<=[{LETTER}])[{LETTER}]))"  # case-folding a large class makes compilation slow
    return f"{boundary}(?:{pattern}){boundary}"


def match_term(text: str, start: int, terms: Container[str]) -> str | None:
    """Return the member of `terms` at `text[start]`: a complete word, or the longest prefix in other scripts."""
    if word := _WORD.match(text, start):
        candidates = [word[0], word[0].lower()]
    else:
        candidates = [text[start : start + length] for length in range(_MAX_PREFIX_LENGTH, 0, -1)]
    return next((candidate for candidate in candidates if candidate in terms), None)
