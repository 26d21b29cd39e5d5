"""The threshold, its curve, the confidence measures and the logistic baseline."""

import pytest

from metamod.evaluation.results import Results
from metamod.runtime.executor import map_with_models
from support.debates import build_debate, write_debates
from support.jsonl import read_jsonl
from support.scoring import install_scoring_moderator

# The moderator stops on a unanimous round and not on a split one, with a confidence of 0.9 and 0.6.
DEBATES = [
    build_debate([["4", "4", "4"], ["4", "4", "4"]], id="easy"),
    build_debate([["5", "5", "5"], ["4", "4", "4"]], id="misled"),
    build_debate([["4", "5", "5"], ["4", "4", "5"]], id="late"),
    build_debate([["4", "5", "5"], ["4", "4", "4"]], id="converging"),
]


@pytest.fixture
def run_eval(metamod, monkeypatch, tmp_path):
    """Return the command's result and the number of states that the moderator was queried on."""
    model_directory, queries = install_scoring_moderator(monkeypatch, tmp_path / "moderator")
    test_path = write_debates(tmp_path / "debates.jsonl", DEBATES)
    base_overrides = [f"data.test={test_path}", f"moderator.path={model_directory}", "eval.policies=[vote,moderator]"]

    def run_command(*overrides, code=0):
        queries.clear()
        result = metamod("eval", *base_overrides, *overrides, code=code)
        return result, len(queries)

    return run_command


def test_curve_and_brier_scores_match_the_worked_example(run_eval):
    result, query_count = run_eval()
    vote, moderator = Results.load(result.directory).rows
    assert query_count == 7 and moderator["consultations"] == 6  # the curve needs a state that the policy skips
    assert (moderator["accuracy"], moderator["family"]) == (0.75, 1)
    curve = [(point["accuracy"], point["tokens"]) for point in moderator["curve"]]
    assert curve == [(0.25, 100), (0.75, 150), (1, 197.5)]
    assert moderator["brier"] == pytest.approx((0.1**2 + 0.9**2 + 0.4**2 + 0.1**2) / 4, abs=1e-4)
    assert moderator["brier_vote_share"] == pytest.approx((0 + 1 + (1 / 3) ** 2 + 0) / 4)
    assert moderator["brier_base_rate"] == pytest.approx((3 * 0.3**2 + 0.7**2) / 4)
    bins = [(row["accuracy"], row["debates"]) for row in moderator["reliability"]]
    assert bins == [(1, 1), (pytest.approx(2 / 3), 3)]
    assert not {"brier", "curve", "reliability"} & vote.keys()
    assert len(read_jsonl(result.directory / "outcomes.jsonl")) == 2 * len(DEBATES)


def test_threshold_changes_the_policy_without_new_queries(run_eval):
    run_eval()
    result, query_count = run_eval("moderator.threshold.token_budget=120", "moderator.threshold.min_confidence=0.7")
    moderator = Results.load(result.directory).rows[1]
    assert (query_count, moderator["rounds"], moderator["unsure"], moderator["accuracy_when_sure"]) == (0, 1, 0.5, 0.5)
    assert "threshold of moderator to -1, which gave 50.0% at 100 tokens on validation" in result.err
    outcomes = read_jsonl(result.directory / "outcomes.jsonl")
    assert [outcome["id"] for outcome in outcomes if outcome["unsure"]] == ["late", "converging"]
    result, _ = run_eval("moderator.threshold.token_budget=200")
    assert Results.load(result.directory).rows[1]["rounds"] == 2


def test_endpoint_has_no_confidence_and_rejects_a_threshold(run_eval, server):
    server.reply = lambda body: "STOP <answer>4</answer>"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("metamod.evaluation.decision_cache.map_with_models", map_with_models)
        result, _ = run_eval(*server.overrides("moderator"))
    assert not {"brier", "curve"} & Results.load(result.directory).rows[1].keys()
    result, _ = run_eval(*server.overrides("moderator"), "moderator.threshold.token_budget=120", code=1)
    assert "needs probabilities" in result.err


def test_logistic_policy_is_fitted_on_training_debates_and_not_tested_on_them(metamod, tmp_path):
    # The one debater whose answer does not change is correct.
    debates = [build_debate([["4", "5", "6"], ["4", "7", "7"]], id=f"q{index}") for index in range(50)]
    train_path = write_debates(tmp_path / "train.jsonl", debates[:40])
    test_path = write_debates(tmp_path / "test.jsonl", debates[30:])
    result = metamod("eval", f"data.train={train_path}", f"data.test={test_path}", "eval.policies=[vote,logistic]")
    results = Results.load(result.directory)
    vote, logistic = results.rows
    assert (vote["accuracy"], logistic["accuracy"], logistic["verdict"]) == (0, 1, "best baseline")
    assert (logistic["debates"], results.cells[0]["trained_on"]) == (10, 10)
    assert logistic["brier"] < logistic["brier_vote_share"]
    assert not (tmp_path / "runs" / "train").exists()
