"""A local, calibrated moderator scores its actions, and so has a confidence and a threshold."""

import json
import shutil

import pytest

from metamod import Moderator
from metamod.cli import main
from metamod.moderator.calibration import Calibration, OperatingPoint
from metamod.runtime.ray_session import open_ray_session
from metamod.settings.load import load_settings
from support.jsonl import read_jsonl
from support.moderators import save_metadata

pytestmark = pytest.mark.slow

CURVE = (OperatingPoint(-1, 0.5, 100, 1), OperatingPoint(0, 0.6, 200, 2), OperatingPoint(1, 0.7, 300, 3))
SPLIT_REPLIES = ["<answer>4</answer>", "<answer>5</answer>", "<answer>4</answer>"]


@pytest.fixture
def model_directory(tiny_model, tmp_path):
    calibration = Calibration(
        logistic_weights=(-1, 1, 1, 0, 0, 0),
        weights=(0, 1, 0.5, 0),
        threshold=0,
        base_rate=0.6,
        curve=CURVE,
        debate_count=10,
    )
    return save_metadata(
        shutil.copytree(tiny_model, tmp_path / "local"), max_prompt_tokens=512, calibration=calibration
    )


def test_threshold_changes_the_stopping_round_of_the_api(model_directory):
    with Moderator.load(model_directory, token_budget=100, min_confidence=1.0) as moderator:
        decision = moderator.decide("What is 2 + 2?", [SPLIT_REPLIES])
    assert decision.stop and decision.unsure and decision.answer in ("4", "5") and 0 < decision.confidence < 1
    with Moderator.load(model_directory, token_budget=300) as moderator:
        assert [moderator.decide("What is 2 + 2?", [SPLIT_REPLIES] * n).stop for n in (1, 2, 3)] == [False, False, True]


def test_ask_in_process_ask_on_ray_and_replay_agree(model_directory, server, metamod, tmp_path, capsys):
    (file := tmp_path / "sums.csv").write_text(
        "question,answer\n" + "".join(f"What is {n} + 7?,{n + 7}\n" for n in range(4))
    )
    threshold = ["moderator.threshold.token_budget=100", "moderator.threshold.min_confidence=0.7"]
    overrides = [*server.overrides(), f"moderator.path={model_directory}", "data.kind=number", *threshold]

    def read_lines_by_id(path):
        return {line["id"]: line for line in read_jsonl(path)}

    with open_ray_session(load_settings().ray):
        live = read_lines_by_id(
            metamod("ask", "--file", file, *overrides, "policy=moderator@2").directory / "answers.jsonl"
        )
        replay = read_lines_by_id(
            metamod("eval", *overrides, f"data.test={file}", "eval.policies=moderator").directory / "outcomes.jsonl"
        )
    assert main(["ask", "What is 0 + 7?", "--json", *overrides]) == 0
    in_process = json.loads(capsys.readouterr().out)
    assert live.keys() == replay.keys() and len(live) == 4
    for result in (*live.values(), in_process):
        outcome = replay[result["id"]]
        assert (result["answer"], result["rounds"]) == (outcome["answer"], outcome["rounds"])
        assert result["confidence"] == pytest.approx(outcome["confidence"], abs=1e-3)
        assert result["rounds"] == 1 and result["unsure"] == (result["confidence"] < 0.7)
