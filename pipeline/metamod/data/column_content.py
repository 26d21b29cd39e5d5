"""Heuristics on the sampled values of a column."""

import re
from collections.abc import Iterable, Sequence
from statistics import mean

from metamod.data.cells import SourceRow, convert_to_text, get_column_key
from metamod.data.columns import Header, Spellings

CONTEXT_NAMES = frozenset(
    {"context", "passage", "body", "story", "paragraph", "article", "scenario", "premise", "stimulus", "vignette"}
)
_MAX_INSPECTED_CHARACTERS = 10_000
_WORD = re.compile(r"[\u3040-\u30ff\u4e00-\u9fff]{1,2}|[^\s\u3040-\u30ff\u4e00-\u9fff]+")  # CJK has no spaces
_SENTENCE_END = re.compile(r"[。！？]|[.!?:][\"'”’)]?$|\w{3} ?[.!?]\s+\w")


def get_text(row: SourceRow, name: str) -> str:
    """Return the start of a scalar cell as text, and an empty string for any other. Never raise."""
    value = row.cells.get(name)
    if isinstance(value, str):
        return value[:_MAX_INSPECTED_CHARACTERS].strip()
    return convert_to_text(value) if isinstance(value, int | float) else ""


def is_majority(flags: Iterable[object]) -> bool:
    """Return whether at least half of `flags` are true, and False if there are none."""
    values = list(map(bool, flags))
    return bool(values) and mean(values) >= 0.5


def is_phrase(value: str) -> bool:
    return len(_WORD.findall(value)) >= 3


def contains_sentences(header: Header, name: str) -> bool:
    values = (get_text(row, name) for row in header.get_sample(name))
    return is_majority(is_phrase(value) and _SENTENCE_END.search(value) for value in values)


def is_context_column(header: Header, name: str) -> bool:
    return get_column_key(name) in CONTEXT_NAMES and contains_sentences(header, name)


def repeats_columns(header: Header, name: str, question: Spellings, contexts: Sequence[Spellings]) -> bool:
    """Return whether the column `name` adds nothing: it is a copy of these columns, or a template around them."""

    def is_repeated(row: SourceRow) -> bool:
        value, question_text, *context_texts = (
            " ".join(get_text(row, column).split()) for column in (name, question[0], *(names[0] for names in contexts))
        )
        if any(value in shown_text for shown_text in (question_text, *context_texts)):
            return bool(value)
        return all(shown_text in value for shown_text in (question_text, *context_texts))

    return all(map(is_repeated, header.get_sample(name)))
