"""Selects a confidence threshold above which the accuracy reaches a target, with a stated probability.

Each candidate threshold has an exact binomial test of the hypothesis that its accuracy is below the target. The tests
run in a fixed sequence, from the highest threshold to the lowest. A plain sequence would end at its first test, which
has too few answers to pass, so each test has its own share of `failure_probability`, and a test that passes adds its
level to the next one's. This fallback procedure bounds the probability of any false pass, whether or not the
confidence is calibrated or the accuracy monotone in it.
"""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec import Struct

from metamod.errors import UserError
from metamod.records import State
from metamod.settings.models import ThresholdSettings
from metamod.utils.hashing import derive_seed
from metamod.utils.text import format_count

_GRID = tuple(percent / 100 for percent in range(101))
_TARGET_SHARE = 0.5  # of `failure_probability`, for the threshold at the target, which a calibrated confidence passes
_GRID_SHARE = (1 - _TARGET_SHARE) / len(_GRID)
_SCALES = tuple(1.1**power for power in range(1, 73))  # sample-size factors for the estimate, up to about 1,000


class DebateShape(Struct, frozen=True):
    """The properties of a debate that determine its decision points."""

    debater_count: int
    round_count: int
    is_cascade: bool

    @classmethod
    def from_state(cls, state: State) -> DebateShape:
        return cls(len(state.rounds[0]) + state.pending_count, state.total, state.is_cascade)

    def format_description(self) -> str:
        protocol = "cascades" if self.is_cascade else "debates"
        return (
            f"{protocol} of {format_count(self.debater_count, 'debater')} and {format_count(self.round_count, 'round')}"
        )


class GuaranteeRecord(Struct, frozen=True):
    """One debate on a question that fitted nothing. A threshold selects the first step that reaches it."""

    question: str  # `Question.cluster`
    steps: tuple[tuple[float, bool], ...]  # the best answer's confidence and correctness, at each decision with one
    shape: DebateShape | None = None
    exclusion_keys: tuple[str, ...] = ()
    backbone: str = ""


class Guarantee(NamedTuple):
    threshold: float
    target_accuracy: float
    failure_probability: float
    question_count: int
    coverage: float  # the fraction of those questions whose answer is not flagged
    accuracy: float  # of their unflagged answers

    def format_statement(self, subject: str) -> str:
        return (
            f"With probability {100 * (1 - self.failure_probability):g}%, at least {100 * self.target_accuracy:g}% of "
            f"the unflagged answers of {subject} are correct. The confidence threshold is {self.threshold:g}: on "
            f"{format_count(self.question_count, 'question')} that fitted nothing, its coverage was "
            f"{self.coverage:.1%} and its accuracy {self.accuracy:.1%}."
        )


class UnprovenTargetError(UserError):
    """No threshold passed its test."""


class _Counts(NamedTuple):
    threshold: float
    share: float  # of `failure_probability`
    answers: int  # unflagged ones
    errors: int


def select_guarantee(records: Iterable[GuaranteeRecord], settings: ThresholdSettings, hint: str) -> Guarantee:
    """Return the lowest threshold that passes. `hint` tells the user how to add questions if none does."""
    assert settings.target_accuracy is not None
    target, probability = settings.target_accuracy, settings.failure_probability
    sample = _sample_one_per_question(records)
    require_question_count(len(sample), settings, hint)
    sequence = _count_answers(sample, target, settings.min_confidence or 0)
    if selected := _run_tests(sequence, target, probability):
        accuracy = 1 - selected.errors / selected.answers
        return Guarantee(selected.threshold, target, probability, len(sample), selected.answers / len(sample), accuracy)
    prefix = f"moderator.threshold.target_accuracy={target:g}"
    if scale := next((scale for scale in _SCALES if _run_tests(sequence, target, probability, scale)), None):
        raise UnprovenTargetError(
            f"{len(sample):,} questions are too few to guarantee {prefix}, which needs about "
            f"{math.ceil(scale * len(sample)):,} at the observed accuracy: {hint}, or lower the target"
        )
    best_accuracy = max((1 - counts.errors / counts.answers for counts in sequence if counts.answers), default=None)
    cause = "no answer has a usable confidence" if best_accuracy is None else f"the best gives {best_accuracy:.1%}"
    raise UnprovenTargetError(f"no threshold exceeds {prefix} on {len(sample):,} questions ({cause}): lower the target")


def require_question_count(question_count: int, settings: ThresholdSettings, hint: str) -> None:
    """Raise `UnprovenTargetError` if no test could pass even with every answer unflagged and correct."""
    assert settings.target_accuracy is not None
    level = settings.failure_probability * (_TARGET_SHARE + _GRID_SHARE)
    if question_count < (minimum := math.ceil(math.log(level, settings.target_accuracy))):
        raise UnprovenTargetError(
            f"too few questions to guarantee moderator.threshold.target_accuracy={settings.target_accuracy:g}: it "
            f"needs at least {minimum:,} that fitted nothing, and has {question_count:,}: {hint}, or lower the target"
        )


def _sample_one_per_question(records: Iterable[GuaranteeRecord]) -> list[GuaranteeRecord]:
    """Debates on one question are correlated, and the binomial test needs independent trials."""
    records_by_question = defaultdict(list)
    for record in records:
        records_by_question[record.question].append(record)
    return [group[derive_seed("guarantee", question) % len(group)] for question, group in records_by_question.items()]


def _count_answers(sample: Sequence[GuaranteeRecord], target: float, min_confidence: float) -> list[_Counts]:
    """Return the counts at each threshold, in the order of the tests."""
    shares = dict.fromkeys(_GRID, _GRID_SHARE)
    shares[target] = shares.get(target, 0) + _TARGET_SHARE
    grid = sorted(shares)
    thresholds = [max(threshold, min_confidence) for threshold in grid]
    labels: list[list[bool]] = [[] for _ in thresholds]
    for record in sample:
        start = 0  # the lower thresholds have selected an earlier step
        for confidence, is_correct in record.steps:
            end = bisect_right(thresholds, confidence, start)
            for threshold_labels in labels[start:end]:
                threshold_labels.append(is_correct)
            start = end
    return [
        _Counts(thresholds[index], shares[grid[index]], len(labels[index]), labels[index].count(False))
        for index in reversed(range(len(grid)))
    ]


def _run_tests(sequence: Sequence[_Counts], target: float, probability: float, scale: float = 1) -> _Counts | None:
    """Return the last entry of `sequence` that passes, with all counts multiplied by `scale`."""
    from scipy.special import betainc  # SciPy is slow to import

    selected, level = None, 0.0
    for counts in sequence:
        level += probability * counts.share
        correct_count = counts.answers - counts.errors
        # The p-value P(Binomial(answers, target) >= correct_count), in a form that takes fractional counts.
        if correct_count and betainc(scale * correct_count, scale * counts.errors + 1, target) <= level:
            selected = counts
        else:
            level = 0.0
    return selected
