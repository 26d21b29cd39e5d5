"""The agreement measures, checked against SciPy, worked examples and LLMBar's published counts."""

import gzip
import random

import numpy as np
import pytest
from msgspec.structs import asdict
from scipy import stats

from metamod.answers.verdicts import mirror_verdict
from metamod.evaluation.agreement import AgreementMeasure, bootstrap_measures, measure_scores
from metamod.evaluation.replay import Replay
from metamod.moderator.base import PolicySpec
from metamod.moderator.policies import decide_by_vote
from metamod.records import Debate, Item, Turn
from metamod.rollout import open_sources
from metamod.settings.load import load_settings
from support.debates import build_debate, write_debates
from support.jsonl import read_jsonl, write_jsonl
from support.panels import read_result_rows

VOTE_SPEC = PolicySpec("vote", lambda context: lambda state: decide_by_vote(state, 0))


def measure_agreement(cases):
    """Each case is a verdict, a gold answer, a cluster and further fields of its `Item`."""
    items, outcomes = {}, []
    for index, (verdict, gold, group, fields) in enumerate(cases):
        items["toy", str(index)] = Item(**{"id": str(index), "row": index, "subject": group} | fields)
        debate = build_debate([[verdict]], gold, str(index), kind="text", group=group)
        outcomes.append(Replay(debate, 0).run_policy(VOTE_SPEC, {})[0])
    return AgreementMeasure(items, 0)(outcomes)


def measure_score_agreement(verdicts, ratings, groups=None):
    return measure_agreement(
        (None if verdict is None else str(verdict), str(round(rating)), str(group), {"scale": (1, 5), "rating": rating})
        for verdict, rating, group in zip(verdicts, ratings, groups or range(len(verdicts)), strict=True)
    )


def sample_scores(size, seed=0):
    rng = random.Random(seed)
    ratings = [rng.randint(3, 15) / 3 for _ in range(size)]
    return [min(max(round(rating + rng.gauss(0, 1)), 1), 5) for rating in ratings], ratings


@pytest.mark.parametrize(("size", "seed"), [(200, 0), (200, 1), (7, 2)])
def test_correlations_and_kappa_match_scipy(size, seed):
    verdicts, ratings = sample_scores(size, seed)
    row = measure_score_agreement(verdicts, ratings)
    assert row["spearman"] == pytest.approx(stats.spearmanr(verdicts, ratings).statistic)
    assert row["kendall"] == pytest.approx(stats.kendalltau(verdicts, ratings).statistic)
    (verdict_values, labels), table = stats.contingency.crosstab(verdicts, np.round(ratings))
    weights = np.subtract.outer(verdict_values, labels) ** 2
    expected_disagreement = (weights * stats.contingency.expected_freq(table)).sum()
    assert row["kappa"] == pytest.approx(1 - (weights * table).sum() / expected_disagreement)


def test_mean_absolute_error_and_its_interval_match_scipy():
    verdicts, ratings = sample_scores(200)
    row, errors = measure_score_agreement(verdicts, ratings), np.abs(np.subtract(verdicts, ratings))
    interval = stats.bootstrap([errors], np.mean, method="percentile", rng=0).confidence_interval
    assert [row["mae"], row["mae_low"], row["mae_high"]] == pytest.approx([errors.mean(), *interval], abs=0.01)


@pytest.mark.parametrize(("name", "correlate"), [("spearman", stats.spearmanr), ("kendall", stats.kendalltau)])
def test_cluster_bootstrap_matches_scipy_on_the_same_resamples(name, correlate):
    cluster_count, cluster_size = 20, 3
    verdicts, ratings = sample_scores(cluster_count * cluster_size)
    clusters = [f"{index // cluster_size:02}" for index in range(len(verdicts))]
    row = bootstrap_measures(list(zip(clusters, verdicts, ratings, strict=True)), measure_scores, seed=0)

    scores = np.reshape([verdicts, ratings], (2, cluster_count, cluster_size))

    def correlate_clusters(indices):
        return correlate(*scores[:, indices].reshape(2, -1)).statistic

    expected = stats.bootstrap([range(cluster_count)], correlate_clusters, n_resamples=1000, method="percentile", rng=0)
    assert (row[f"{name}_low"], row[f"{name}_high"]) == pytest.approx(expected.confidence_interval, abs=1e-9)


def test_duplicates_within_a_cluster_do_not_narrow_an_interval():
    verdicts, ratings = sample_scores(30)
    expected = measure_score_agreement(verdicts, ratings)
    row = measure_score_agreement(verdicts * 16, ratings * 16, [*range(30)] * 16)
    for key in ("spearman_low", "kendall_high", "kappa_low", "mae_high"):
        assert row[key] == pytest.approx(expected[key])


def test_error_types_exclude_abstentions():
    row = measure_score_agreement([3, 4, 2, 5, 1, None], [3, 3, 3, 1, 3, 3])
    keys = ("off_by_1", "off_by_2", "off_by_3", "off_by_4", "too_high", "too_low", "abstained")
    assert [row[key] for key in keys] == pytest.approx([0.5, 0.25, 0, 0.25, 0.5, 0.5, 1 / 6])


def test_undefined_measures_are_none_or_absent():
    row = measure_score_agreement([3, 3, 3], [1, 3, 5])
    assert (row["spearman"], row["kendall"], row["kappa"]) == (None, None, 0)
    assert measure_score_agreement([None], [3]) == {"items": 1, "abstained": 1}


def test_error_types_of_pairs():
    pairs = ["CA", "CB", "AC", "AB", "BB"]
    row = measure_agreement((verdict, gold, str(index), {}) for index, (verdict, gold) in enumerate(pairs))
    assert [row[key] for key in ("wins_called_ties", "ties_called_wins", "wrong_side")] == [0.5, 0.25, 0.25]


@pytest.mark.slow
def test_llmbar_recorded_verdicts_give_its_published_counts(metamod, shared_data, tmp_path):
    items = [item for item in read_jsonl(shared_data / "judging/llmbar.jsonl") if item["split"] == "Natural"]
    items_path, verdicts_path = write_jsonl(tmp_path / "natural.jsonl", items), tmp_path / "verdicts.jsonl"
    verdicts_path.write_bytes(gzip.decompress((shared_data / "judging/llmbar_verdicts.jsonl.gz").read_bytes()))
    verdicts = {line["index"]: line["verdicts"] for line in read_jsonl(verdicts_path) if line["split"] == "Natural"}
    judges, debates = ("GPT-4", "LLaMA2"), []
    for question in open_sources(load_settings([f"data.test=[{items_path}]"]), "test")[0].questions:
        item = question.item
        replies = [verdicts[item.row - 1][judge]["swapped" if item.swapped else "as_listed"] for judge in judges]
        turns = [
            Turn(reply["text"], mirror_verdict({1: "A", 2: "B"}.get(reply["winner"]), item.swapped))
            for reply in replies
        ]
        debates.append(Debate(**asdict(question), debaters=judges, rounds=[turns]))
    debates_path = write_debates(tmp_path / "recorded.jsonl", debates)
    rows = read_result_rows(metamod("judge", f"data.test=[{debates_path}]", "judge.policies=[alone]").directory)
    counts = [
        [round(100 * row[key]) for key in ("accuracy_as_listed", "accuracy_swapped", "consistent")]
        for row in rows.values()
    ]
    assert counts == [[94, 95, 91], [72, 79, 67]]
    assert rows["alone1"]["accuracy"] == 0.945
