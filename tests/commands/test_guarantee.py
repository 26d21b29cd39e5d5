"""`moderator.threshold.target_accuracy` in `certify`, `eval`, `ask` and `judge`."""

import asyncio
import re
from contextlib import nullcontext

import pytest
from msgspec.structs import replace

from metamod import Moderator, UserError
from metamod.commands import train
from metamod.commands.live_setup import build_live_debate
from metamod.evaluation.results import Results
from metamod.models.tokenizer import estimate_tokens
from metamod.moderator.metadata import ModeratorMetadata
from metamod.records import State
from metamod.serving.live_debate import decide_round
from metamod.settings.load import load_settings
from support.debates import build_debate, write_debates
from support.jsonl import read_jsonl, write_jsonl
from support.moderators import save_metadata
from support.panels import build_panel_overrides, format_judgement, read_result_rows, read_verdicts
from support.scoring import CALIBRATION, ScriptedScoringModel, install_scoring_moderator

TARGET = "moderator.threshold.target_accuracy=0.8"
# The scripted moderator has the confidence 0.9 in a unanimous round, and 0.6 in a split one.
ROUNDS = {"easy": ["444", "444"], "converging": ["455", "444"], "split": ["455", "455"]}


def build_debates(prefix, count):
    return [build_debate(ROUNDS[name], id=f"{prefix} {name} {index}") for name in ROUNDS for index in range(count)]


@pytest.fixture
def model_directory(monkeypatch, tmp_path):
    directory, _ = install_scoring_moderator(monkeypatch, tmp_path / "moderator")
    return save_metadata(directory, build_debates("fitted", 20), calibration=CALIBRATION, rounds=2)


@pytest.fixture
def run_certify(metamod, model_directory, tmp_path):
    def run_command(debates, *overrides, code=0):
        path = write_debates(tmp_path / "train.jsonl", debates)
        return metamod("certify", f"moderator.path={model_directory}", f"data.train={path}", *overrides, code=code)

    return run_command


@pytest.fixture
def eval_overrides(model_directory, tmp_path):
    path = write_debates(tmp_path / "test.jsonl", build_debates("test", 1) + build_debates("new", 1))
    return [f"data.test={path}", f"moderator.path={model_directory}", "eval.policies=[vote,moderator]"]


def test_moderator_without_records_rejects_only_the_target(metamod, eval_overrides):
    assert "unsure" not in read_result_rows(metamod("eval", *eval_overrides).directory)["moderator"]
    assert "run metamod certify moderator.path=" in metamod("eval", *eval_overrides, TARGET, code=1).err


def test_certified_moderator_continues_until_confident_and_flags_the_rest(metamod, run_certify, eval_overrides):
    metamod("eval", *eval_overrides)
    result = run_certify(build_debates("fitted", 20) + build_debates("new", 20), TARGET)
    assert "on 60 questions that fitted nothing, its coverage was 66.7%" in result.err
    result = metamod("eval", *eval_overrides, TARGET)
    assert "asked for 0 new decisions" in result.err and "With probability 95%, at least 80%" in result.err
    assert "does not cover" not in result.err
    outcomes = [row for row in read_jsonl(result.directory / "outcomes.jsonl") if row["policy"] == "moderator"]
    assert {row["id"]: (row["rounds"], row["correct"], row["unsure"]) for row in outcomes} == {
        "test easy 0": (1, True, False),
        "test converging 0": (2, True, False),
        "test split 0": (2, False, True),
    }
    row = read_result_rows(result.directory)["moderator"]
    assert (row["unsure"], row["accuracy_when_sure"], row["min_confidence"]) == pytest.approx(
        (1 / 3, 1, 0.605), abs=0.006
    )
    stricter = metamod("eval", *eval_overrides, TARGET, "moderator.threshold.failure_probability=0.01")
    assert "With probability 99%" in stricter.err


def test_eval_reports_test_questions_that_miss_the_target(metamod, run_certify, eval_overrides, tmp_path):
    run_certify(build_debates("new", 20))
    path = write_debates(tmp_path / "other.jsonl", [build_debate(ROUNDS["easy"], gold="5", debaters=("other",) * 3)])
    result = metamod("eval", *eval_overrides, f"data.test={path}", TARGET)
    assert "0.0% of the unflagged answers" in result.err and "does not cover other" in result.err


def test_api_applies_the_guarantee(run_certify, model_directory, monkeypatch):
    monkeypatch.setattr("metamod.api.open_model", lambda spec: nullcontext(ScriptedScoringModel()))
    with pytest.raises(UserError, match="run metamod certify"):
        Moderator.load(model_directory, target_accuracy=0.8)
    run_certify(build_debates("new", 20))
    with Moderator.load(model_directory, target_accuracy=0.8) as moderator:
        assert moderator.guarantee.coverage == pytest.approx(2 / 3)
        decisions = [
            moderator.decide("Why?", [list(answers) for answers in rounds])
            for rounds in (["444"], ["455"], ["455"] * 2)
        ]
        assert [(decision.stop, decision.unsure) for decision in decisions] == [
            (True, False),
            (False, False),
            (True, True),
        ]
        with pytest.raises(UserError, match="not on debates of 3 debaters and 1 round"):
            moderator.decide("Why?", [list("444")], max_rounds=1)


def test_training_withholds_reserved_questions_and_certifies_on_them(metamod, model_directory, monkeypatch, tmp_path):
    def export_scripted_moderator(settings, dataset, stage):
        (directory := stage.path / "moderator").mkdir()
        replace(ModeratorMetadata.load(dataset.path), calibration=CALIBRATION).save(directory)
        for name in ("config.json", "model.safetensors"):
            (directory / name).write_text("{}")
        return {}

    monkeypatch.setattr(train, "_train_model", export_scripted_moderator)
    for name in ("plan_training", "uses_spare_device", "print_training_summary"):
        monkeypatch.setattr(train, name, lambda *_: None)
    monkeypatch.setattr("metamod.training.dataset.TokenCounter", lambda spec: estimate_tokens)
    debates = build_debates("train", 20)
    path = write_debates(tmp_path / "train.jsonl", debates)
    overrides = f"data.train={path}", f"moderator.model={model_directory}", "train.calibrate=true"
    directory = metamod("train", *overrides, "data.reserved=0.5").directory / "moderator"
    reserved_keys = {record["question"] for record in read_jsonl(directory / "guarantee.jsonl")}
    assert 20 < len(reserved_keys) < 40
    assert reserved_keys == {debate.cluster for debate in debates} - set(ModeratorMetadata.load(directory).fingerprints)
    assert not (metamod("train", *overrides).directory / "moderator" / "guarantee.jsonl").exists()


def test_certify_keeps_its_records_if_no_question_is_new(run_certify, model_directory):
    assert (
        "needs at least 17 that fitted nothing, and has 6" in run_certify(build_debates("new", 2), TARGET, code=1).err
    )
    assert "fitted on every question" in run_certify(build_debates("fitted", 20), code=1).err
    run_certify(build_debates("new", 20), "dry_run=true")
    assert len(read_jsonl(model_directory / "guarantee.jsonl")) == 6
    assert ModeratorMetadata.load(model_directory).calibration == CALIBRATION


def test_fallback_for_a_state_that_is_too_long_is_flagged(metamod, run_certify, eval_overrides, tmp_path):
    run_certify(build_debates("new", 20))
    path = write_debates(tmp_path / "long.jsonl", [build_debate(["445", "445"], question="Why? " * 9000)])
    row = read_result_rows(metamod("eval", *eval_overrides, f"data.test={path}", TARGET).directory)["moderator"]
    assert (row["accuracy"], row["unsure"], row["accuracy_when_sure"]) == (1, 1, None)


def test_live_policy_is_the_guaranteed_one(run_certify, model_directory, server):
    run_certify(build_debates("new", 20))
    live_debate = build_live_debate(load_settings([*server.overrides(), f"moderator.path={model_directory}", TARGET]))
    models, state = (
        [(live_debate.decision_models["moderator"], ScriptedScoringModel())],
        State.from_debate(build_debate(ROUNDS["split"]), 1),
    )
    assert asyncio.run(decide_round(live_debate.policy, models, state, 0, False)).decision.unsure


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("policy=moderator@0", "does not hold for policy=moderator@0"),
        ("debate.rounds=4", "tested on debates of 3 debaters and 2 rounds, not on debates of 3 debaters and 4 rounds"),
        ("debate.n=2", "not on debates of 2 debaters"),
    ],
)
def test_ask_rejects_a_debate_that_was_not_tested(metamod, run_certify, model_directory, server, override, message):
    run_certify(build_debates("new", 20))
    overrides = ["--file", "sums", *server.overrides(), f"moderator.path={model_directory}", TARGET, override]
    assert message in metamod("ask", *overrides, code=1).err and not server.requests


@pytest.mark.parametrize(
    ("override", "message"),
    [
        (TARGET, "set data.reserved=0.2"),
        ("moderator.threshold.target_accuracy=1", "target_accuracy"),
        ("moderator.threshold.failure_probability=0.1", "has no effect without"),
    ],
)
def test_invalid_target_is_rejected_before_any_request(metamod, server, endpoint_job, override, message):
    result = metamod("eval", *endpoint_job, "data.train=[sums]", "train.calibrate=true", override, code=1)
    assert message in result.err and not server.requests


def test_logistic_is_tested_on_reserved_training_questions(metamod, tmp_path):
    train_path = write_debates(tmp_path / "train.jsonl", build_debates("train", 40))
    test_path = write_debates(tmp_path / "test.jsonl", build_debates("test", 1) + build_debates("train", 40))
    overrides = f"data.train={train_path}", f"data.test={test_path}", "eval.policies=[logistic]", TARGET
    question_counts = []
    for reserved in ("null", 0.8):
        results = Results.load(metamod("eval", *overrides, f"data.reserved={reserved}").directory)
        assert (results.rows[0]["debates"], results.rows[0]["accuracy_when_sure"]) == (3, 1)
        question_counts.append(int(re.search(r"on (\d+) questions that fitted nothing", results.notes[-1])[1]))
    assert question_counts == pytest.approx([60, 96], abs=12)
    assert "raise data.reserved" in metamod("eval", *overrides, "data.reserved=0.05", code=1).err


@pytest.fixture
def run_judge(metamod, server, tmp_path):
    """The judges score every text 4, with the confidence that the text states."""
    server.reply = lambda body: format_judgement(
        4, confidence=re.search(r"<text>\n(\S+)", body["messages"][0]["content"])[1]
    )

    def run_command(labelled_items, code=0):
        items = [
            {"text": f"{confidence} {index}", "quality": label}
            for index, (confidence, label) in enumerate(labelled_items)
        ]
        items += [{"text": f"{confidence} unlabelled", "quality": None} for confidence in (0.9, 0.6)]
        path = write_jsonl(tmp_path / "texts.jsonl", [item | {"id": item["text"]} for item in items])
        overrides = f"data.test={path}", *build_panel_overrides(server), "judge.policies=[collab]", TARGET
        return metamod("judge", *overrides, code=code)

    return run_command


def test_labelled_items_select_the_threshold_that_flags_verdicts(run_judge):
    result = run_judge([(0.9, 4)] * 20 + [(0.6, 2)] * 10)
    verdicts = read_verdicts(result.directory)
    assert (verdicts["0.9 unlabelled"]["unsure"], verdicts["0.6 unlabelled"]["unsure"]) == (False, True)
    assert "11 of 32 verdicts are unsure. With probability 95%" in result.err


def test_judge_flags_every_verdict_if_no_threshold_passes(run_judge):
    result = run_judge([(0.9, 4)] * 18 + [(0.9, 2)] * 2)
    assert all(row["unsure"] and row["verdict"] == "4" for row in read_verdicts(result.directory).values())
    assert "20 questions are too few" in result.err


def test_judge_rejects_too_few_labels_before_any_request(run_judge, server):
    assert "at least 17" in run_judge([(0.9, 4)] * 5, code=1).err and not server.requests
