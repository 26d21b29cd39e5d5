"""Scores a checkpoint on the test cells during training. The scores are for monitoring, never for model selection."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from metamod.evaluation.decision_cache import DecisionCache
from metamod.evaluation.eval_replay import iterate_test_groups
from metamod.evaluation.evaluator import evaluate_policies
from metamod.evaluation.failures import FAILURE_MEASURES
from metamod.evaluation.outcome_collector import OutcomeCollector
from metamod.evaluation.replay import Cell
from metamod.evaluation.test_sets import TestSet, collect_test_sets, open_test_sources
from metamod.models.base import Model
from metamod.moderator.loading import load_trained_moderator
from metamod.moderator.registry import PolicySet
from metamod.records import Debate, Recording
from metamod.settings import Settings
from metamod.utils.hashing import compute_digest

_MEASURES = ("accuracy", "rounds", "tokens", "valid")


def collect_heldout_cells(settings: Settings) -> dict[str, Recording]:
    """Return the test debates by cell name, after generating any that are missing."""
    recordings_by_cell: dict[Cell, list[Recording]] = {}
    debate_counts: Counter[Cell] = Counter()
    failed_debates: list[Debate] = []
    for test_set in collect_test_sets(settings, open_test_sources(settings)):
        cell_counts = Counter(map(Cell.from_debate, test_set.debates))
        debate_counts += cell_counts
        failed_debates += test_set.debates.failed
        for cell in cell_counts:
            recordings_by_cell.setdefault(cell, []).append(test_set.debates)
    return {
        _format_cell_name(cell): Recording(
            _format_cell_name(cell),
            compute_digest(cell, [recording.digest for recording in recordings]),
            debate_counts[cell],
            partial(_read_cell_debates, cell, recordings),
            failed=[debate for debate in failed_debates if Cell.from_debate(debate) == cell],
        )
        for cell, recordings in sorted(recordings_by_cell.items())
    }


def score_checkpoint(
    settings: Settings, model_directory: Path, cells: Mapping[str, Recording], model: Model | None = None
) -> dict[str, float]:
    """Return `CELL/accuracy`, `/rounds`, `/tokens` and `/valid`, and the accuracy of `vote@0` as `/vote_accuracy`.

    A cell with failed debates also has `/failed` and `/accuracy_with_failed`. `model` is queried in this process;
    without it, Ray workers load `model_directory`. Nothing is printed.
    """
    moderator = load_trained_moderator("moderator", model_directory, settings.moderator)
    assert moderator.metadata is not None
    cache = DecisionCache(settings, {"moderator": moderator}, is_persistent=False, open_model=model)
    policy_set, collector = PolicySet(["moderator", "vote@0"], settings.seed), OutcomeCollector()
    test_sets = [TestSet(recording, {}) for recording in cells.values()]
    groups = iterate_test_groups(policy_set, test_sets, set(moderator.metadata.fingerprints), collector, settings.seed)
    evaluate_policies(groups, cache, collector, settings.seed, quiet=True)
    scores: dict[str, float] = {}
    for row in collector.build_results({}).rows if collector.outcomes else ():
        cell_name = _format_cell_name(Cell(row["task"], row["backbone"], row["n"]))
        if row["policy"] == "moderator":
            measures = (*_MEASURES, *FAILURE_MEASURES) if row["failed"] else _MEASURES
            scores |= {f"{cell_name}/{measure}": row[measure] for measure in measures}
        else:
            scores[f"{cell_name}/vote_accuracy"] = row["accuracy"]
    return scores


def _format_cell_name(cell: Cell) -> str:
    return f"{cell.task}.{cell.backbone}.n{cell.n}".replace("/", "-")


def _read_cell_debates(cell: Cell, recordings: list[Recording]) -> Iterator[Debate]:
    return (debate for recording in recordings for debate in recording if Cell.from_debate(debate) == cell)
