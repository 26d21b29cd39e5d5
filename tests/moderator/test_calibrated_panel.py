"""A calibrated moderator starts from the probabilities of `logistic`, also on a mixed panel and in a cascade."""

import asyncio
from contextlib import nullcontext
from functools import partial

import pytest
from msgspec.structs import replace

from metamod import Moderator
from metamod.debate.cascade import convert_to_cascade
from metamod.models.base import ReplyScores
from metamod.models.tokenizer import estimate_tokens
from metamod.moderator.loading import load_trained_moderator
from metamod.moderator.logistic import LogisticPolicy
from metamod.records import list_states
from metamod.runtime.executor import map_with_models
from metamod.settings.load import load_settings
from metamod.training import calibrate
from support.debates import build_debate, build_panel_debates, write_debates
from support.jsonl import read_jsonl
from support.moderators import save_metadata
from support.scoring import ScriptedScoringModel, install_scoring_moderator

ACCURACIES = {"a": 0.4, "b": 0.4, "large": 0.9}


class UninformativeModel(ScriptedScoringModel):
    async def score_replies(self, prompt, replies):
        return ReplyScores([0.0] * len(replies), 8, 2)


@pytest.fixture
def calibrate_moderator(monkeypatch, tmp_path):
    def run_calibration(is_cascade):
        directory, _ = install_scoring_moderator(monkeypatch, tmp_path / "moderator")
        save_metadata(directory, backbones=("a+b+large",), rounds=1)
        monkeypatch.setattr(calibrate, "TokenCounter", lambda spec: estimate_tokens)
        monkeypatch.setattr(calibrate, "map_with_models", partial(map_with_models, models=[UninformativeModel()]))
        debates = [replace(debate, is_cascade=is_cascade) for debate in build_panel_debates(ACCURACIES, 240)]
        (policy := LogisticPolicy.fit(debates[:200], 0.01)).save(tmp_path)
        write_debates(tmp_path / "val.jsonl", debates[200:])
        settings = load_settings(["debate.protocol=cascade"] if is_cascade else [])
        calibrate.calibrate_moderator(settings, directory, tmp_path)
        return directory, policy

    return run_calibration


def test_uninformative_model_has_the_confidence_of_logistic_at_each_step(calibrate_moderator):
    directory, policy = calibrate_moderator(is_cascade=True)
    moderator = load_trained_moderator("moderator", directory, load_settings().moderator)
    for state in list_states(convert_to_cascade(build_debate(["554"], debaters=tuple(ACCURACIES)))):
        decision = asyncio.run(moderator.request_decision(UninformativeModel(), state))
        expected = policy.select_best_answer(state)
        assert decision.answer == expected.answer
        assert decision.decision.confidence == pytest.approx(expected.confidence, abs=0.05)


def test_cached_decision_is_not_reused_for_other_members(calibrate_moderator, metamod, tmp_path):
    directory, _ = calibrate_moderator(is_cascade=False)
    answers = []
    for debaters in (("a", "b", "large"), ("large", "a", "b")):
        path = write_debates(tmp_path / "test.jsonl", [build_debate(["554"], debaters=debaters)])
        result = metamod("eval", f"data.test={path}", f"moderator.path={directory}", "eval.policies=[moderator]")
        answers += [outcome["answer"] for outcome in read_jsonl(result.directory / "outcomes.jsonl")]
    assert answers == ["4", "5"]


def test_api_defaults_to_the_calibrated_panel(calibrate_moderator, monkeypatch):
    monkeypatch.setattr("metamod.api.open_model", lambda spec: nullcontext(UninformativeModel()))
    with Moderator.load(calibrate_moderator(is_cascade=False)[0]) as moderator:
        assert moderator.decide("Why?", [list("554")], kind="number").answer == "4"
