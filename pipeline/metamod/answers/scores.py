"""Parses a judge's score. "4/5" is 4; the scale and any confidence are ignored."""

import re
from fractions import Fraction

from metamod.answers import numerals, numeric
from metamod.answers.prose import AMBIGUOUS, get_first_sentence, iterate_last_sentences

_VALUE = r"-?\d{1,9}(?:\.\d{1,20})?"
_SCALE = r"\d{1,3} ?(?:-|–|to) ?\d{1,3}"
_OUT_OF = rf"\s*(?:/|out of)\s*{_VALUE}"
_SCORE = re.compile(rf"(?:[\s*\[($\"']|an? )*+({_VALUE})(?![\d%]|,\d)(?:\**{_OUT_OF})?", re.A)
_CRITERION = re.compile(r"^[A-Za-z]{3,20}: ")
_ALTERNATIVE = re.compile(
    rf"[\s*]*+(?:(?:[-–—,;~&/]|or|to|and|maybe|perhaps)\s*)*+(?:an? )?(?!0\.\d)({_VALUE})(?![\d%])", re.A
)
_NOT_THE_SCORE = re.compile(
    rf"<confidence>[^<]*|(?:confidence|certainty)[^\d\n.]{{0,24}}{_VALUE}(?:{_OUT_OF}| ?%)?|{_VALUE} ?%"
    rf"|scale (?:of|from) {_SCALE}|{_SCALE} scale|\({_SCALE}\)(?=:)",
    re.I | re.A,
)
_SCORE_CUE = re.compile(
    rf"(?:\[\[|\b(?:rate|rated|give|gave|given|award|assign|scores?|deserves|earns)\b[^\d\n.]{{0,40}}?)(?={_VALUE})"
    rf"|(?<![\d.])(?={_VALUE}(?:(?: or |-| to ){_VALUE})?(?:{_OUT_OF}| stars?\b))",
    re.I | re.A,
)


def remove_confidence(text: str) -> str:
    return _NOT_THE_SCORE.sub(" ", text).strip()


def parse_exact(text: str) -> str | None:
    if score := _SCORE.fullmatch(_CRITERION.sub("", text).rstrip(" .*])$\"'")):
        return numerals.format_number(Fraction(score[1]))
    return parse_exact(numeric.parse_exact(text) or "") if text.isalpha() else None


def parse_prefix(text: str) -> str | None:
    score = _SCORE.match(text)
    if score is None:
        return None
    alternative = _ALTERNATIVE.match(get_first_sentence(text), score.end())
    return AMBIGUOUS if alternative and alternative[1] != score[1] else numerals.format_number(Fraction(score[1]))


def parse_conclusion(text: str) -> str | None:
    """Return only a number that is stated as a score, since other numbers come from the judged text."""
    for sentence in iterate_last_sentences(text):
        if cue := _SCORE_CUE.search(sentence):
            return parse_prefix(sentence[cue.end() :])
        if ":" not in sentence and (score := parse_exact(sentence)):
            return score
    return None
