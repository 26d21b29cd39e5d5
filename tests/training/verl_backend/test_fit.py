"""The step and the exact objective in real verl runs of a tiny model."""

import os
from pathlib import Path

import pytest

from metamod.runtime.ray_session import count_cores
from support.debates import build_debate, write_debates
from support.jsonl import read_jsonl

pytestmark = pytest.mark.slow


@pytest.fixture
def run_training(metamod, tmp_path, tiny_model):
    """Gold appears in the second round only, so the best policy continues once, and then stops on it."""
    debates = [build_debate([["3", "5"], ["4", "5"]], id=f"q{i}") for i in range(10)]
    write_debates(tmp_path / "train.jsonl", debates)

    def run_command(*overrides):
        stage_directory = metamod(
            "train",
            f"data.train=[{tmp_path / 'train.jsonl'}]",
            "data.test=[]",
            "data.validation=0.2",
            f"moderator.model={tiny_model}",
            "moderator={view: digest, max_prompt_tokens: 256, max_tokens: 12}",
            "train={batch: 4, precision: fp32, warm: {enabled: false}}",
            *overrides,
        ).directory
        return read_jsonl(stage_directory / "metrics.jsonl")

    return run_command


@pytest.mark.skipif(count_cores() < 2, reason="two ranks need two cores")
def test_zero_3_on_two_ranks_skips_groups_without_advantage(run_training, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)
    reward = "reward.function=support.engine_options:compute_sparse_reward"
    steps = run_training(reward, "train={engine: deepspeed, zero_stage: 3, ranks: 2, steps: 4}")[1:]
    assert 0 < sum(row["groups/uniform"] for row in steps) < len(steps)
    for row in steps:
        groups_with_advantage = 4 * (1 - row["groups/uniform"])
        shortest, longest = row["prompt_length/min"], row["prompt_length/max"] + 8 * 12
        assert groups_with_advantage * shortest <= row["actor/computed_tokens"] <= groups_with_advantage * longest
        assert (row["actor/grad_norm"] > 0) == (groups_with_advantage > 0)
        assert "actor/entropy" not in row  # it comes from the pass for old log-probabilities


def test_exact_objective_learns_optimal_policy_and_format(run_training):
    rows = run_training("train={objective: exact, steps: 60, checkpoint_every: 30, learning_rate: 1e-2}")
    assert rows[0]["val/valid"] < 0.01
    assert rows[-1]["val/valid"] > 0.8
    assert rows[-1]["val/reward"] == pytest.approx(2)  # format and control, then format and answer
    assert not any("timing_s/gen" in row or "timing_s/update_weights" in row for row in rows)
