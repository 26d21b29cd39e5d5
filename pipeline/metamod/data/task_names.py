"""Distinguishes declared task names from those that are derived from a file name."""

from collections.abc import Iterable, Sequence

from metamod.data.judging_sets import PUBLIC_DATASETS
from metamod.records import Recording
from metamod.settings.data import DataSettings


def select_declared_tasks(tasks: Iterable[str], recordings: Sequence[Recording], settings: DataSettings) -> set[str]:
    """Return those of `tasks` that name a benchmark, or come from a task column or a recorded debate's `task`."""
    if settings.columns.task and all(recording.rollout_directory for recording in recordings):
        return set(tasks)
    benchmarks = {*settings.benchmarks, *PUBLIC_DATASETS, "sums"}
    declared_tasks = {task for recording in recordings for task in recording.declared_tasks}
    return {task for task in tasks if task in declared_tasks or task.partition("/")[0] in benchmarks}
