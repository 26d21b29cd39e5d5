"""Extracts and grades answers with the grader of their kind, in the unit of the gold answer."""

from collections.abc import Sequence

from metamod.answers.equivalence import split_accepted_answers
from metamod.answers.registry import get_grader
from metamod.answers.thinking import strip_reasoning
from metamod.answers.units import convert_to_unit, get_unit
from metamod.records import AnswerKind

MAX_REPLY_LENGTH = 1 << 24  # characters parsed, from the end: about four million tokens


def extract_answer(
    reply: str, kind: AnswerKind, choices: Sequence[str] | None = None, *, unit: str | None = None
) -> str | None:
    """Return the reply's own last answer in canonical form, or None if it states none or several.

    With `unit`, an answer in another unit is converted to it, and is None if that is impossible.
    """
    answer = get_grader(kind).extract_answer(strip_reasoning(reply[-MAX_REPLY_LENGTH:]), choices)
    answer = convert_to_unit(answer, unit)
    return str(answer) if answer else None


def read_gold(value: str, kind: AnswerKind, choices: Sequence[str] | None = None) -> str | None:
    """Return the canonical form of a gold answer or a worked solution, or None if `value` is not of this `kind`."""
    gold = get_grader(kind).normalize_gold(value, choices)
    return str(gold) if gold else None


def read_gold_unit(value: str, kind: AnswerKind) -> str | None:
    """Return the unit that `read_gold` drops from `value`, for the `unit` parameter of `extract_answer`."""
    grader = get_grader(kind)
    return get_unit(grader.normalize_gold(value, None)) if grader.has_units else None


def grade(reply: str, gold: str | Sequence[str], kind: AnswerKind, choices: Sequence[str] | None = None) -> bool:
    """Return whether `reply` gives `gold`, or any of its accepted answers if it lists several."""
    grader = get_grader(kind)
    answer = grader.extract_answer(strip_reasoning(reply[-MAX_REPLY_LENGTH:]), choices)
    for accepted in split_accepted_answers(gold) if isinstance(gold, str) else gold:
        expected = grader.normalize_gold(accepted, choices)
        actual = convert_to_unit(answer, get_unit(expected))
        if actual and expected and grader.is_correct(actual, expected):
            return True
    return False
