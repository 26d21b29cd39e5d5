"""The replay groups of test sets: their debates, then each single-agent rollout."""

from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from functools import partial
from statistics import fmean

from msgspec.structs import replace

from metamod.debate.pricing import compute_dollar_cost, count_turn_tokens
from metamod.evaluation.evaluator import ReplayGroup
from metamod.evaluation.outcome_collector import OutcomeCollector
from metamod.evaluation.replay import Cell, ReplayCase
from metamod.evaluation.test_sets import TestSet
from metamod.moderator.base import PolicySpec
from metamod.moderator.builtin_policies import SELF_CONSISTENCY
from metamod.moderator.registry import PolicySet, limit_spec_rounds
from metamod.records import Debate


def iterate_test_groups(
    policy_set: PolicySet, test_sets: Sequence[TestSet], excluded_keys: Set[str], collector: OutcomeCollector, seed: int
) -> Iterator[ReplayGroup]:
    """Yield the groups, and add their failed debates to `collector`. Questions in `excluded_keys` are not scored."""
    specs_by_cell: dict[Cell, list[PolicySpec]] = {}
    task_cells: list[dict[str, Cell]] = [{} for _ in test_sets]  # filled while the debates are replayed

    def is_trained_on(debate: Debate) -> bool:
        return bool(excluded_keys) and not excluded_keys.isdisjoint(debate.exclusion_keys)

    def iterate_cases() -> Iterator[ReplayCase]:
        for test_set, cells in zip(test_sets, task_cells, strict=True):
            for debate in test_set.debates:
                cell = Cell.from_debate(debate)
                if is_trained_on(debate):
                    yield ReplayCase(debate, cell, (), is_trained_on=True)
                    continue
                if cell not in specs_by_cell:
                    specs = policy_set.expand_specs(_get_max_round_count(debate, test_sets), debate.debaters)
                    specs_by_cell[cell] = [spec for spec in specs if spec.recording == "debate"]
                cells[debate.task] = cell
                yield ReplayCase(debate, cell, specs_by_cell[cell])

    size = sum(test_set.debates.size for test_set in test_sets)
    yield ReplayGroup(iterate_cases, size, policy_set.list_query_order(), is_primary=True)

    for test_set, cells in zip(test_sets, task_cells, strict=True):
        for debate in test_set.debates.failed:
            if not is_trained_on(debate):
                collector.failures.add(Cell.from_debate(debate), debate)
        for rollout_name, recording in test_set.single_agent_rollouts.items():
            for debate in recording.failed:
                if debate.task in cells and not is_trained_on(debate):
                    collector.failures.add(cells[debate.task], debate, rollout_name)

    for spec in policy_set.specs_with_own_rollout:
        debates_by_cell = defaultdict(list)
        for test_set, cells in zip(test_sets, task_cells, strict=True):
            for debate in test_set.single_agent_rollouts.get(spec.recording, ()):
                if debate.task in cells and not is_trained_on(debate):
                    debates_by_cell[cells[debate.task]].append(_remove_reply_texts(debate))
        for cell, debates in debates_by_cell.items():
            specs = [_match_cost(spec, cell, debates, collector, seed) if spec.name == SELF_CONSISTENCY else spec]
            yield ReplayGroup(partial(iter, [ReplayCase(debate, cell, specs) for debate in debates]), len(debates))

    if policy_set.specs_with_own_rollout and not all(test_set.single_agent_rollouts for test_set in test_sets):
        names = ", ".join(spec.name for spec in policy_set.specs_with_own_rollout)
        collector.notes.append(f"Recorded debates come without single-agent rollouts, so they have no {names}.")


def _get_max_round_count(debate: Debate, test_sets: Sequence[TestSet]) -> int:
    """Return the length of the cell's longest debate, so that `@each` expands alike for all of its debates."""
    counts = (test_set.debates.max_round_counts.get((debate.task, debate.debaters), 0) for test_set in test_sets)
    return max(len(debate.rounds), *counts)


def _match_cost(
    spec: PolicySpec, cell: Cell, debates: Sequence[Debate], collector: OutcomeCollector, seed: int
) -> PolicySpec:
    """Limit `spec` to the samples that cost as much as the moderator, or without one the full debate, in `cell`."""
    counts, outcomes = collector.counts[cell], collector.outcomes[cell].get("moderator")
    samples = [turn for debate in debates for turn in debate.rounds[0]]
    if samples_cost := compute_dollar_cost(samples):
        budget = collector.debate_costs[cell] / counts["debates"]
        budget = fmean(outcome.cost or 0 for outcome in outcomes) if outcomes else budget
        sample_cost = samples_cost / len(samples)
    else:  # without prices, or with a free model, tokens are matched
        budget = (counts["input_tokens"] + counts["output_tokens"]) / counts["debates"]
        budget = fmean(outcome.input_tokens + outcome.output_tokens for outcome in outcomes) if outcomes else budget
        sample_cost = max(count_turn_tokens(samples) / len(samples), 1)
    sample_count = max(round(budget / sample_cost), 1)
    if sample_count > len(debates[0].rounds[0]):
        collector.notes.append(f"In {cell.title}, {spec.name} is below equal cost: set eval.samples={sample_count}.")
    return limit_spec_rounds(spec, sample_count - 1, seed)


def _remove_reply_texts(debate: Debate) -> Debate:
    """Save memory: single-agent policies read only the answers, and all of their debates are loaded at once."""
    return replace(debate, rounds=[[replace(turn, text="") for turn in turns] for turns in debate.rounds])
