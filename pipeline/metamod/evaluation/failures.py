"""Failed debates have no outcome. Failure may correlate with difficulty, so every result carries their count."""

from collections import Counter
from collections.abc import Container, Iterator, Sequence

from metamod.evaluation.replay import Cell, Outcome
from metamod.evaluation.results import ResultRow
from metamod.records import UNKNOWN_NAME, Question
from metamod.utils.text import format_count

FAILURE_MEASURES = ("failed", "accuracy_with_failed")
_MAIN_ROLLOUT = "debate"


class FailureCounts:
    """Counts by cell and rollout name, since a single-agent rollout has its own failures."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[Cell, str]] = Counter()
        self._placeholder_count = 0

    @property
    def cells(self) -> set[Cell]:
        return {cell for cell, _ in self._counts}

    @property
    def total(self) -> int:
        return sum(map(self.get_count, self.cells))

    def add(self, cell: Cell, question: Question, rollout_name: str = _MAIN_ROLLOUT) -> None:
        self._counts[cell, rollout_name] += 1
        self._placeholder_count += question.id == UNKNOWN_NAME

    def get_count(self, cell: Cell, rollout_name: str = _MAIN_ROLLOUT) -> int:
        return self._counts[cell, rollout_name]

    def build_notes(self, scored_cells: Container[Cell]) -> Iterator[str]:
        if self.total:
            empty_titles = [cell.title for cell in sorted(self.cells) if cell not in scored_cells]
            yield (
                f"Left out of accuracy, intervals and tests: {format_count(self.total, 'debate')} that failed"
                f"{', including all of ' + ', '.join(empty_titles) if empty_titles else ''}. "
                "Rerunning the command that recorded them retries them."
            )
        if self._placeholder_count:
            yield (
                f"The count of {format_count(self._placeholder_count, 'failed debate')} is an upper bound: "
                "it comes from a rollout's manifest.json, which covers all of its sources and splits."
            )
        for (cell, rollout_name), count in sorted(self._counts.items()):
            if rollout_name != _MAIN_ROLLOUT:
                yield f"In {cell.title}, the {rollout_name} rollout failed on {format_count(count, 'question')}."


def compute_failure_measures(outcomes: Sequence[Outcome], failed_count: int) -> ResultRow:
    """Return `failed_count`, and the accuracy if all failed debates count as wrong."""
    accuracy = sum(outcome.correct for outcome in outcomes) / (len(outcomes) + failed_count)
    return dict(zip(FAILURE_MEASURES, (failed_count, accuracy), strict=True))
