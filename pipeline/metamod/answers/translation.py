"""Translates the cues and function words of other languages into English, so that one grammar reads all replies."""

import re
from functools import cache, lru_cache
from typing import Literal, NamedTuple

from metamod.answers import lexicon
from metamod.answers.lexicon import CJK, LANGUAGES, LETTER, Language, build_alternation, collect_terms

Section = Literal["cues", "boolean", "glossary"]

_PLACEHOLDERS = {
    "{letter}": r"[(*]*(?-i:[A-Z])(?![A-Za-z])",
    "{value}": r"[(*]*(?:(?-i:[A-Z])(?![A-Za-z])|[-$]?\d)",
    "{after_letter}": r"(?-i:(?<=[A-Z)])|(?<=[A-Z)] ))",
    "{after_value}": r"(?-i:(?<=[A-Z\d)])|(?<=[A-Z\d)] ))",
    "{short_line}": r"(?:(?-i:[A-Z])[).]|[^\s=]{1,12}(?: \w+)?[.*]*(?:\n|$)|\d+\. )",
}
_FULL_WIDTH = {code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)} | str.maketrans(
    {"。": ". ", "，": ", ", "、": ", ", "：": ": ", "；": "; ", "！": ". ", "？": "? ", "\u3000": " "}
)
_NON_LATIN = re.compile(f"[{''.join(language.script for language in LANGUAGES)}。！-～]")
_NO_LANGUAGE = Language()
_ANSWER_NOUNS = collect_terms("answer_nouns")
_ASCII_ANSWER_NOUNS = [noun for noun in _ANSWER_NOUNS if noun.isascii()]
_ANSWER_NOUN = re.compile("|".join(_ANSWER_NOUNS))
_MARKERS = frozenset(collect_terms("markers") + _ANSWER_NOUNS)
_WORD = re.compile(rf"[{LETTER}-]+")
_LATEX_TEXT = r"\\(?:text\w*|mbox)\{[^{}]*\}|\\boxed\{[^{}]*\}"
_SCRIPT_BOUNDARY = re.compile(rf"(?<=[A-Za-z])(?=[{CJK}])|(?<=[{CJK}])(?=[A-Za-z])")
_REDUNDANT_SPACE = re.compile(r"(?<! ) ++(?=[,:)\n]|\.(?!\d)|'s |$)|(?<=[ \n]) +")
_DOTTED_THOUSANDS = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:(?:\.\d{3}){2,}|\.\d{3}(?=,\d)|\.\d\d0)(?!\.?\d)")
_FULL_WIDTH_THOUSANDS = re.compile(r"(?<=\d)，(?=\d{3}(?!\d))")
_CLAUSE_END = r"(?=\s*(?:[^\w\s'’-]|\n|$|because|(?:o|ou|oder|или)\b|或|또는))"
_SAMPLE_LENGTH = 400  # characters searched for markers at each end
_ENDING_LENGTH = 40  # an English cue or box in these last characters makes translation unnecessary


class Rules(NamedTuple):
    sections: tuple[Section, ...]
    skip_latex: bool
    convert_thousands: bool  # 70.000 becomes 70000 in a language with a decimal comma
    separate_scripts: bool  # a space is inserted between an option's letter and CJK text


def contains_answer_noun(text: str) -> bool:
    return _ANSWER_NOUN.search(text.lower()) is not None


def detect_languages(text: str, lowered: str) -> tuple[Language, ...]:
    """Return the languages other than English that `text` uses. `lowered` is `lower_ascii(text)`."""
    is_ascii = text.isascii()
    ending = lowered[-_ENDING_LENGTH:]
    if is_ascii and ("answer" in ending or ("boxed" in ending and " the " in lowered)):
        return ()
    if " the " in lowered or " is " in lowered or " of " in lowered or " to " in lowered or " and " in lowered:
        # English prose, unless it is only quoted or the last line changes language.
        nouns, haystack = (_ASCII_ANSWER_NOUNS, lowered) if is_ascii else (_ANSWER_NOUNS, text.lower())
        if not any(map(haystack.__contains__, nouns)):
            return ()
    sample = text if len(text) < 2 * _SAMPLE_LENGTH else f"{text[:_SAMPLE_LENGTH]} {text[-_SAMPLE_LENGTH:]}"
    words = _MARKERS.intersection(_WORD.findall(sample.lower()))
    if not words and (is_ascii or not _NON_LATIN.search(text)):
        return ()
    languages = tuple(language for language in LANGUAGES if _is_used(language, text, words))
    return languages or (_NO_LANGUAGE,)  # full-width characters are converted in any language


@lru_cache(maxsize=1024)
def translate_cues(text: str, languages: tuple[Language, ...], rules: Rules) -> str:
    """Return `text` with the terms of `languages` in English."""
    text = _FULL_WIDTH_THOUSANDS.sub(",", text).translate(_FULL_WIDTH)
    for section in rules.sections:
        for language in languages:
            text = _translate_section(text, language, section, rules.skip_latex)
    if rules.convert_thousands and any(language.decimal_comma for language in languages):
        text = _DOTTED_THOUSANDS.sub(lambda number: number[0].replace(".", ""), text)
    return _SCRIPT_BOUNDARY.sub(" ", text) if rules.separate_scripts else text


def _is_used(language: Language, text: str, words: frozenset[str]) -> bool:
    if language.script:
        return re.search(f"[{language.script}]", text) is not None
    return not words.isdisjoint(language.markers + language.answer_nouns)


def _translate_section(text: str, language: Language, section: Section, skip_latex: bool) -> str:
    pattern, translations = _compile_section(language, section, skip_latex)
    text = pattern.sub(lambda term: f" {translations[term.lastindex - 1]} " if term.lastindex else term[0], text)
    return _REDUNDANT_SPACE.sub("", text).strip()


@cache
def _compile_section(language: Language, section: Section, skip_latex: bool) -> tuple[re.Pattern[str], list[str]]:
    """Return a pattern with one capturing group for each English translation, and those translations."""
    if section == "boolean":
        # Only a word that ends a clause is a verdict: 是 is also the copula, and "si" also means "if".
        verdicts = {"yes": language.affirmative, "no": language.negative}
        entries = {
            english: [rf"(?:(?-i:(?<![{CJK}]))|(?<=是)){build_alternation(terms)}{_CLAUSE_END}"]
            for english, terms in verdicts.items()
            if terms
        }
    else:
        entries = getattr(language, section)
    groups = "|".join(f"({'|'.join(patterns)})" for patterns in entries.values()) or "(?!)"
    for placeholder, expansion in _PLACEHOLDERS.items():
        groups = groups.replace(placeholder, expansion)
    pattern = lexicon.add_word_boundaries(groups)
    return re.compile(f"{_LATEX_TEXT}|{pattern}" if skip_latex else pattern, re.I), list(entries)
