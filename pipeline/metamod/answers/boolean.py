"""Parses boolean answers. The canonical forms are `yes` and `no`."""

import re

from metamod.answers.lexicon import collect_terms
from metamod.answers.markup import MAX_ANSWER_LENGTH
from metamod.answers.prose import AMBIGUOUS, get_first_sentence, iterate_last_sentences

_VALUES = {"yes": "yes", "true": "yes", "no": "no", "false": "no"}
_ALIASES = _VALUES | {"y": "yes", "t": "yes", "1": "yes", "1.0": "yes", "n": "no", "f": "no", "0": "no", "0.0": "no"}
_ALIASES |= dict.fromkeys(collect_terms("affirmative"), "yes") | dict.fromkeys(collect_terms("negative"), "no")
_OPPOSITE = {"yes": "no", "no": "yes"}
# "No" is also a determiner ("no evidence", "no one"), and "true" and "false" are adjectives ("false teeth").
_WORD = (
    r"(not\s+)?\b(yes\b|(?:no|true|false)\b(?![-']\w| +(?!(?:because|since|as|and|or|but|it|the|they|he|she"
    r"|for|in|given|based|if|i|yes|no|true|false)\b|(?-i:[A-Z]))\w))"
)
_VALUE_IN_SENTENCE = re.compile(rf"(?:^|[,:]|\b(?:is|are|be|say|so|thus|with))[\s*\"']*+(?:\w+ly )?(?={_WORD})", re.I)
_PREFIX = re.compile(rf"(?:[\W_]|text\w*\{{|an? |definite |resounding )*+{_WORD}", re.I)
_ALTERNATIVE = re.compile(
    r"(?:[\W_]*+|.{0,40}\b(?:or|and|but|maybe|perhaps)\b\W*+)"
    r"(yes|no|true|false)\b(?! +(?!yes|no\b|or\b|if\b|depend)\w)",
    re.I,
)


def parse_exact(text: str) -> str | None:
    return _ALIASES.get(text.strip(" .!*\"'()").lower())


def parse_prefix(text: str) -> str | None:
    word = _PREFIX.match(text)
    if word is None:
        return None
    alternative = _ALTERNATIVE.match(text, word.end())
    return AMBIGUOUS if alternative and _VALUES[alternative[1].casefold()] != _get_value(word) else _get_value(word)


def parse_conclusion(text: str) -> str | None:
    """Return the value that starts the last line, else `text`, else the one in the last sentence that has any."""
    for candidate in (get_first_sentence(text.rpartition("\n")[2]), text):
        if (answer := parse_prefix(candidate)) is not None:
            return answer
    for sentence in iterate_last_sentences(text):
        sentence = sentence[-MAX_ANSWER_LENGTH:]
        values = {parse_prefix(sentence[match.end() :]) or AMBIGUOUS for match in _VALUE_IN_SENTENCE.finditer(sentence)}
        if values:
            return values.pop() if len(values) == 1 else AMBIGUOUS
    return None


def _get_value(word: re.Match[str]) -> str:
    value = _VALUES[word[2].casefold()]
    return _OPPOSITE[value] if word[1] else value
