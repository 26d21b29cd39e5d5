import pytest

from metamod.errors import UserError
from metamod.settings.load import load_settings
from metamod.training.reward import compute_reward_info, compute_step_metrics, compute_validation_metrics


def build_row(eta=1, last=False):
    state = {"kind": "number", "choices": [], "eta": eta, "last": last, "worth": None}
    return {"data_source": "toy", "reward_model": {"ground_truth": "4"}, "extra_info": state}


def score_decision(text, *overrides, **state):
    return compute_reward_info(text, build_row(**state), load_settings(overrides).reward)


def test_score_is_weighted_and_parts_are_unweighted():
    reward_info = score_decision("STOP <answer>4</answer>", "reward.format=0.5", "reward.control=2", "reward.answer=4")
    assert reward_info == {
        "score": 6.5,
        "format": 1,
        "control": 1,
        "answer": 1,
        "valid": 1,
        "stop": 1,
        "eta": 1,
        "last": 0,
    }
    assert score_decision("<think>").keys() == reward_info.keys()


def test_step_metrics_match_expected_values():
    weights = load_settings([]).reward
    samples = [
        ("a", "STOP <answer>4</answer>", build_row(eta=1)),  # 3
        ("a", "CONTINUE", build_row(eta=1)),  # 1
        ("b", "CONTINUE", build_row(eta=0)),  # 2
        ("b", "CONTINUE", build_row(eta=0)),  # 2
        ("c", "<answer>4</answer>", build_row(last=True)),  # 2, and no choice to stop
        ("c", "perhaps", build_row(last=True)),  # 0
    ]
    metrics = compute_step_metrics(
        [compute_reward_info(text, state, weights) for _, text, state in samples], [group for group, _, _ in samples]
    )
    assert metrics == pytest.approx(
        {
            "reward/total": 10 / 6,
            "reward/format": 5 / 6,
            "reward/control": 3 / 6,
            "reward/answer": 2 / 6,
            "decisions/valid": 5 / 6,
            "decisions/stop_when_eta_0": 0,
            "decisions/stop_when_eta_1": 1 / 2,
            "groups/uniform": 1 / 3,
        }
    )


def test_validation_metrics_separate_greedy_and_sampled_decisions():
    texts = {"STOP <answer>4</answer>": 0, "CONTINUE": 1, "perhaps": 1}
    metrics = compute_validation_metrics(
        [score_decision(text) | {"sampled": sampled} for text, sampled in texts.items()]
    )
    assert (metrics["val/reward"], metrics["val/valid"]) == (3, 1)
    assert (metrics["val/sampled_reward"], metrics["val/sampled_valid"]) == (0.5, 0.5)


def test_custom_function_sets_score_and_parts_are_still_logged(tmp_path):
    (file := tmp_path / "mine.py").write_text(
        "def short(data_source, solution_str, ground_truth, extra_info): return -len(solution_str)\n"
        "def broken(**_): return float('nan')\n"
    )
    reward_info = score_decision("CONTINUE", f"reward.function={file}:short")
    assert (reward_info["score"], reward_info["format"]) == (-8, 1)
    with pytest.raises(UserError, match="returned nan: return a finite number"):
        score_decision("CONTINUE", f"reward.function={file}:broken")
