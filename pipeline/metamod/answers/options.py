"""Finds a question's options by their text."""

import re
from collections.abc import Sequence
from functools import cached_property
from string import ascii_uppercase

from metamod.answers import modifiers, numerals, numeric
from metamod.answers.number_words import fold_number_words

_INSIDE_TOKEN = re.compile(r"(?<=[\w-])|(?<=\d[.,/])")
_TOKEN_SUFFIX = re.compile(r"\w|[.,/]\d")


def _normalize_text(text: str) -> str:
    plain = text.casefold().replace("*", "").replace("$", "").replace('"', "")
    if not plain.isascii() or "  " in plain or "\n" in plain:
        plain = " ".join(plain.replace("“", "").replace("”", "").split())
    return plain.strip().rstrip(".").removeprefix("the ").removeprefix("a ")


def _is_operand(text: str, start: int, option: str) -> bool:
    """Return whether the integer `option`, found at `text[start]`, is only a part of an expression such as >5."""
    return option.isdigit() and modifiers.is_operand(text, start, start + len(option))


class Options:
    def __init__(self, choices: Sequence[str] | None) -> None:
        self.texts = dict(zip(ascii_uppercase, choices or (), strict=False))
        self.letters = frozenset(self.texts or ascii_uppercase)

    @cached_property
    def normalized_texts(self) -> dict[str, str]:
        """By letter, longest first, so that "Vitamin B12" matches before "Vitamin B"."""
        normalized = ((letter, _normalize_text(text)) for letter, text in self.texts.items())
        return dict(sorted((item for item in normalized if item[1]), key=lambda item: -len(item[1])))

    @cached_property
    def has_integer(self) -> bool:
        return any(option.lstrip("-").isdigit() for option in self.texts.values())

    def _normalize_sentence(self, sentence: str) -> str:
        """Return the normalised `sentence`, with "negative 5" as -5 if that could be mistaken for an option."""
        normalized = _normalize_text(sentence)
        has_sign_word = self.has_integer and ("negative " in normalized or "minus " in normalized)
        return fold_number_words(normalized) if has_sign_word else normalized

    def match_similar_text(self, text: str) -> str | None:
        """Return the only option that equals `text` apart from case and decoration, or that has its numeric value."""
        normalized = _normalize_text(text)
        letters = [letter for letter, option in self.normalized_texts.items() if option == normalized]
        if not letters and numerals.NUMBER.fullmatch(text) and (value := numeric.parse_exact(text)):
            short_options = ((letter, option) for letter, option in self.texts.items() if len(option) < 40)
            letters = [letter for letter, option in short_options if numeric.parse_exact(option) == value]
        return letters[0] if len(letters) == 1 else None

    def match_prefix(self, sentence: str) -> tuple[str, str] | None:
        """Return the letter of the option that `sentence` starts with, and the remaining text."""
        normalized = self._normalize_sentence(sentence)
        for letter, option in self.normalized_texts.items():
            if normalized.startswith(option) and not _TOKEN_SUFFIX.match(normalized, len(option)):
                return None if _is_operand(normalized, 0, option) else (letter, normalized[len(option) :])
        return None

    def find_mentions(self, sentence: str) -> set[str]:
        """Return the letters of the options in `sentence`, other than inside a longer word, number or option."""
        text = self._normalize_sentence(sentence)
        letters, has_operand = set(), False
        for letter, option in self.normalized_texts.items():
            start = text.find(option)
            if start >= 0 and not (_INSIDE_TOKEN.match(text, start) or _TOKEN_SUFFIX.match(text, start + len(option))):
                has_operand = has_operand or _is_operand(text, start, option)
                letters.add(letter)
                text = text.replace(option, "|")
        # Among several options an operand stays, so that a calculation does not appear to name just one of them.
        return set() if has_operand and len(letters) == 1 else letters

    def mask_options(self, sentence: str, letters: set[str]) -> str:
        normalized = _normalize_text(sentence)
        for letter, option in self.normalized_texts.items():
            if letter in letters and len(option) > 2:
                normalized = normalized.replace(option, "|")
        return normalized
