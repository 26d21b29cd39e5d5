"""`metamod eval` on recorded debates, with moderators served on loopback."""

import csv
import json
import os
import subprocess
import sys
from unittest.mock import patch

import pytest
from aiohttp import web

from metamod.answers import GRADER_VERSION
from support.debates import build_debate, write_debates
from support.jsonl import read_jsonl
from support.moderators import is_final_round, save_metadata, stop_on_agreement
from support.panels import read_result_rows

# Gold is 4. `stop_on_agreement` stops after rounds 0, 1 and 2, and is correct each time; the last vote is correct once.
DEBATES = [
    build_debate([["4", "4", "4"], ["4", "4", "4"], ["4", "4", "4"]], id="easy"),
    build_debate([["4", "5", "5"], ["4", "4", "4"], ["5", "5", "4"]], id="drifts"),
    build_debate([["4", "4", "5"], ["4", "5", "5"], ["4", "5", "5"]], id="outvoted"),
]


@pytest.fixture
def recording_override(tmp_path):
    return f"data.test={write_debates(tmp_path / 'debates.jsonl', DEBATES)}"


@pytest.fixture
def moderator_overrides(server, tmp_path, recording_override):
    server.reply = stop_on_agreement
    return [
        recording_override,
        *server.overrides("moderator"),
        f"moderator.path={save_metadata(tmp_path / 'trained' / 'moderator')}",
    ]


def read_results(result):
    return json.loads((result.directory / "results.json").read_text())


def test_rows_have_the_manually_computed_measures(metamod, recording_override):
    result = metamod("eval", recording_override, "eval.policies=[vote@0,vote,consensus,oracle]")
    expected = {"task": "toy", "backbone": "scripted", "n": 3, "accuracy": 1 / 3, "rounds": 3, "tokens": 270}
    expected |= {"coverage": 1, "misaggregation": 2 / 3, "redundant_rounds": 2, "agrees_with_opening": 2 / 3}
    expected |= {"right_to_wrong": 1 / 3, "wrong_to_right": 0, "difference": -1 / 3, "stops": [0, 0, 3]}
    assert read_result_rows(result.directory)["vote"].items() >= expected.items()
    assert read_result_rows(result.directory)["consensus"]["stops"] == [1, 1, 1]
    verdicts = [row["verdict"] for row in read_result_rows(result.directory).values()]
    assert verdicts == ["best baseline", "within noise", "within noise", "uses the gold"]
    assert "The differences from the best baseline, vote@0, are not significant." in result.err
    outcomes = read_jsonl(result.directory / "outcomes.jsonl")
    assert {outcome["id"]: outcome["answer"] for outcome in outcomes if outcome["policy"] == "vote"} == {
        "easy": "4",
        "drifts": "5",
        "outvoted": "5",
    }


def test_difference_is_significant_only_over_distinct_questions(metamod, tmp_path):
    def evaluate_verdict(questions):
        debates = [
            build_debate([["4"], ["5"]], id=f"q{index}", question=f"{index % questions}?") for index in range(12)
        ]
        file = write_debates(tmp_path / f"{questions}.jsonl", debates)
        return read_result_rows(metamod("eval", f"data.test={file}", "eval.policies=[vote@0,vote]").directory)["vote"][
            "verdict"
        ]

    assert (evaluate_verdict(12), evaluate_verdict(1)) == ("worse", "within noise")


@pytest.mark.slow
def test_fixed_policies_import_nothing_heavy(recording_override, tmp_path):
    script = (
        "import sys; from metamod.cli import main; assert main(sys.argv[1:]) == 0; "
        "assert not {'ray', 'torch', 'transformers', 'verl', 'wandb'} & sys.modules.keys()"
    )
    subprocess.run(
        [sys.executable, "-c", script, "eval", recording_override, "eval.policies=fixed", f"out={tmp_path}"], check=True
    )
    assert [path.name for path in tmp_path.iterdir() if path.is_dir()] == ["eval"]


def test_dry_run_writes_nothing_and_rerun_prints_the_table_again(metamod, moderator_overrides, server, tmp_path):
    planned = metamod("eval", *moderator_overrides, "dry_run=true")
    assert "eval: would run" in planned.err
    assert not server.requests and not (tmp_path / "runs").exists()
    first, second = metamod("eval", *moderator_overrides), metamod("eval", *moderator_overrides)
    assert planned.directory == first.directory == second.directory
    assert "eval: reusing" in second.err
    assert first.err.partition("report:")[2] == second.err.partition("report:")[2] != ""
    assert "warm is left out" in first.err


def test_model_is_queried_once_and_only_for_reached_states(metamod, moderator_overrides, server):
    def evaluate_and_count_requests(policies):
        server.requests.clear()
        return metamod("eval", *moderator_overrides, f"eval.policies=[{policies}]"), len(server.requests)

    result, request_count = evaluate_and_count_requests("moderator,vote")
    assert request_count == 1 + 2 + 3
    expected = {"accuracy": 1, "rounds": 2, "tokens": 2 * (90 + 30), "valid": 1, "seen_task": True}
    assert read_result_rows(result.directory)["moderator"].items() >= expected.items()
    assert evaluate_and_count_requests("moderator,moderator+vote,consensus")[1] == 0
    assert evaluate_and_count_requests("vote+moderator")[1] == 2  # one debate had reached its last round already
    assert evaluate_and_count_requests("moderator+judge")[1] == 3
    assert {(body["model"], is_final_round(body)) for body in server.requests} == {("base", True)}


def test_invalid_decisions_and_constant_stopping_round_are_reported(metamod, moderator_overrides, server):
    server.reply = lambda body: "Let me see."
    result = metamod("eval", *moderator_overrides, "eval.policies=[moderator,vote]")
    assert (
        read_result_rows(result.directory)["moderator"].items()
        >= {"invalid": 6, "fallbacks": 3, "valid": 0, "accuracy": 1 / 3}.items()
    )
    assert "always stops after round 2; invalid decisions: 6 continued, 3 fell back to the vote" in result.err


def test_failed_request_is_an_error_and_rerun_retries_only_it(metamod, moderator_overrides, server):
    server.reply = lambda body: web.Response(status=503) if "drifts" in str(body) else stop_on_agreement(body)
    overrides = [*moderator_overrides, "eval.policies=moderator", "moderator.retries=0"]
    assert "asking moderator: 1 debate failed," in metamod("eval", *overrides, code=1).err
    server.reply = stop_on_agreement
    server.requests.clear()
    assert read_result_rows(metamod("eval", *overrides).directory)["moderator"]["accuracy"] == 1
    assert len(server.requests) == 2


def test_state_above_the_prompt_limit_is_counted(metamod, moderator_overrides, server, tmp_path):
    save_metadata(tmp_path / "trained" / "moderator", max_prompt_tokens=5)
    assert "9 states did not fit" in metamod("eval", *moderator_overrides, "eval.policies=moderator").err
    assert not server.requests


def test_transfer_marks_cells_and_excludes_every_moderators_training_questions(metamod, moderator_overrides, tmp_path):
    other = [build_debate([["4", "4"]], id=id, task="new", debaters=("x", "x")) for id in ("easy", "b")]
    both = f"data.test={write_debates(tmp_path / 'both.jsonl', DEBATES + other)}"
    second = save_metadata(tmp_path / "second", trained_on=DEBATES[:1], tasks=("new",))
    result = metamod(
        "eval", *moderator_overrides, both, f"eval.moderators=[{second}]", "eval.policies=[vote,moderator]"
    )
    actual = [
        (row["task"], row["policy"], row["debates"], row.get("seen_task"), row.get("seen_backbone"))
        for row in read_results(result)["rows"]
    ]
    assert actual == [
        ("new", "vote", 1, None, None),
        ("new", "moderator", 1, False, False),
        ("new", "moderator2", 1, True, False),
        ("toy", "vote", 2, None, None),
        ("toy", "moderator", 2, True, True),
        ("toy", "moderator2", 2, False, True),
    ]
    assert [cell["trained_on"] for cell in read_results(result)["cells"]] == [1, 1]
    assert [row["debates"] for row in read_results(result)["overall"]] == [3, 3, 3]
    assert "Left out for every policy: 2 debates" in result.err


def test_test_set_of_only_training_questions_is_rejected(metamod, moderator_overrides, tmp_path):
    save_metadata(tmp_path / "trained" / "moderator", trained_on=DEBATES)
    assert "trained on every test question" in metamod("eval", *moderator_overrides, code=1).err


def test_editing_a_user_policy_gives_new_results(metamod, recording_override, tmp_path):
    def evaluate_accuracy(answer):
        (file := tmp_path / "mine.py").write_text(
            f"from metamod.records import *\nf = lambda s: Decision(True, '{answer}')"
        )
        return read_results(metamod("eval", recording_override, f"eval.policies=[{file}:f]"))["rows"][0]["accuracy"]

    assert (evaluate_accuracy(4), evaluate_accuracy(5)) == (1, 0)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["eval.policies=[moderator,vot]"], "did you mean vote?"),
        (["eval.policies=[]"], "eval.policies"),
        (["eval.policies=[vote,collab@0]"], "judge.policies=[collab]"),
        (["data.test=[sums,missing.jsonl]"], "missing.jsonl"),
        (["data.train=[]", "eval.policies=logistic@0"], "fitted on training debates"),
        (["moderator.threshold.token_budget=500"], "train.calibrate=true"),
        (["data.test=[]"], "nothing to test on"),
        (
            ["data.train=[]", "moderator.backend=transformers", "moderator.base_url=null", "moderator.model=/none"],
            "nothing to train on",
        ),
        (["moderator.path=nowhere"], "has no moderator.json"),
        (["eval.moderators=[nowhere]"], "has no moderator.json"),
        (["eval.moderators=[nowhere]", "eval.policies=vote"], "would not be queried"),
        (["eval.backbones=[{model: other, colour: red}]"], "colour"),
        (["debaters.model=[a,b]", "eval.n=[1]"], "eval.n"),
        (["RECORDED", "eval.policies=direct"], "only recorded debates"),
        (["RECORDED", "eval.n=[5]"], "only recorded debates"),
    ],
)
def test_invalid_settings_fail_before_any_work(metamod, server, recording_override, tmp_path, overrides, message):
    valid = [*server.overrides(), *server.overrides("moderator"), "data.train=sums", "data.test=sums"]
    result = metamod(
        "eval", *valid, *(recording_override if override == "RECORDED" else override for override in overrides), code=1
    )
    assert message in result.err and len(result.err.splitlines()) == 1
    assert not server.requests and not (tmp_path / "runs").exists()


def test_exports_keep_text_as_text(metamod, tmp_path):
    answers = [["=SUM(A1)"], ["-5"]]
    debates = [
        build_debate(
            answers, grader=GRADER_VERSION, kind="text", task="@a|b_c & 5%\x1b[31m", id="+id", debaters=("<b>m</b>",)
        )
    ]
    result = metamod(
        "eval", f"data.test={write_debates(tmp_path / 'odd.jsonl', debates)}", "eval.policies=[vote@0,vote]"
    )
    with (result.directory / "outcomes.csv").open(newline="") as file:
        lines = [(line["id"], line["answer"]) for line in csv.DictReader(file)]
    assert lines == [("'+id", "'=SUM(A1)"), ("'+id", "-5")]
    assert r"@a\|b_c &amp; 5%" in (markdown := (result.directory / "results.md").read_text()) and "<b>" not in markdown
    assert r"@a\textbar{}b\_c \& 5\%" in (result.directory / "results.tex").read_text()
    assert "\x1b" not in result.err


@pytest.mark.slow
def test_wandb_gets_the_tables_offline(metamod, recording_override, tmp_path):
    with patch.dict(os.environ):  # the tracker points W&B's directories at this test's `out`
        result = metamod("eval", recording_override, "eval.policies=fixed", "wandb.mode=offline")
    assert "W&B failed" not in result.err
    files = (tmp_path / "runs" / "wandb").glob("offline-run-*/files/media/table/*.json")
    tables = {file.name.partition("_")[0]: json.loads(file.read_text()) for file in files}
    assert [row[0] for row in tables["results"]["data"]] == list(read_result_rows(result.directory))
    assert sorted(row[0] for row in tables["debates"]["data"]) == ["drifts", "easy", "outvoted"]
