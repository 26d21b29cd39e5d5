"""`metamod judge` from end to end, against a scripted server."""

import csv
import re
import shutil

import pytest
from aiohttp import web

from support.debates import read_rollout
from support.jsonl import write_jsonl
from support.panels import ScriptedPanel, build_panel_overrides, format_judgement, read_result_rows, read_verdicts

VERDICTS = {
    "at once": ["444"],
    "persuaded": ["443", "444"],
    "stuck": ["443"],
    "restless": ["123", "231", "312", "123"],
}
LABELS = {"at once": 4, "persuaded": 3, "stuck": 1, "restless": 1}


@pytest.fixture
def items_path(tmp_path):
    items = [{"id": text, "text": text, "quality": label} for text, label in LABELS.items()]
    return write_jsonl(tmp_path / "texts.jsonl", items)


@pytest.fixture
def script(server):
    server.reply = ScriptedPanel(VERDICTS)
    return server.reply


def test_requests_stop_at_termination(metamod, server, script, items_path):
    result = metamod("judge", f"data.test=[{items_path}]", *build_panel_overrides(server), "judge.policies=[collab]")
    assert {text: len(calls) for text, calls in script.calls.items()} == dict(zip(VERDICTS, (3, 6, 7, 13), strict=True))
    keys = ("verdict", "exit", "decided_by", "confidence", "justification", "rounds", "tokens")
    assert [tuple(line[key] for key in keys) for line in read_verdicts(result.directory).values()] == [
        ("4", "consensus", "panel", 0.8, "ann's reason 0.", 1, 90),
        ("4", "consensus", "panel", 0.8, "ann's reason 1.", 2, 180),
        ("1", "stalled", "final_judge", 0.6, "The chief's reason.", 2, 210),
        ("1", "limit", "final_judge", 0.6, "The chief's reason.", 4, 390),
    ]
    collab = read_result_rows(result.directory)["collab"]
    assert (collab["accuracy"], collab["rounds"], collab["off_by_1"], collab["too_high"]) == (0.75, 2.25, 1, 1)
    assert "coverage_full" not in collab and (result.directory / "report.html").exists()
    assert (
        metamod(
            "judge", f"data.test=[{items_path}]", *build_panel_overrides(server), "judge.policies=[collab]"
        ).directory
        == result.directory
    )
    assert len(server.requests) == 29


def test_early_terminated_debate_is_not_a_full_recording(metamod, server, script, items_path, tmp_path):
    overrides = f"data.test=[{items_path}]", *build_panel_overrides(server), "judge.policies=[collab]"
    judged = read_verdicts(metamod("judge", *overrides).directory)
    (early,) = (tmp_path / "runs" / "rollout").iterdir()
    assert {(line["ended"], line.get("unplayed")) for line in read_rollout(early).values()} == {
        ("consensus", 3),
        ("consensus", 2),
        ("stalled", 2),
        ("limit", None),
    }
    assert "ended early" in metamod("eval", f"data.test=[{early}]", "eval.policies=[vote@0]", code=1).err
    renamed_path = shutil.copy(next(early.glob("*.jsonl")), tmp_path / "early.jsonl")
    assert "ended early" in metamod("dataset", f"data.train={renamed_path}", *server.overrides("moderator"), code=1).err

    request_count = len(server.requests)
    full = metamod("rollout", *overrides).directory
    assert len(server.requests) - request_count == 3 * (3 + 2 + 2)  # only the rounds that early termination skipped
    assert {(line["ended"], len(line["rounds"])) for line in read_rollout(full).values()} == {("full", 4)}
    request_count = len(server.requests)
    replayed = metamod(
        "judge", f"data.test=[{full}]", *build_panel_overrides(server), "judge.policies=[collab,vote]"
    ).directory
    assert read_verdicts(replayed) == judged and len(server.requests) == request_count
    assert read_result_rows(replayed)["vote"]["rounds"] == 4


def test_full_recording_is_reused_and_feeds_the_dataset(metamod, server, script, items_path):
    import pyarrow.parquet as parquet

    data = metamod(
        "dataset", f"data.train=[{items_path}]", *build_panel_overrides(server), *server.overrides("moderator")
    ).directory
    states = [
        row["extra_info"]
        for name in ("train", "val")
        for row in parquet.read_table(data / f"{name}.parquet").to_pylist()
    ]
    assert len(states) == 16 and len(server.requests) == 48
    assert [state["eta_round"] for state in states if state["debate_id"] == "persuaded"] == [1, 0, 0, 0]
    metamod("judge", f"data.test=[{items_path}]", *build_panel_overrides(server), "judge.policies=[collab]")
    assert [body["model"] for body in server.requests[48:]] == ["chief", "chief"]


def test_all_policies_have_the_expected_accuracy_and_cost(metamod, server, script, items_path):
    rows = read_result_rows(
        metamod("judge", f"data.test=[{items_path}]", *build_panel_overrides(server), "judge.policies=[all]").directory
    )
    assert {name: row["accuracy"] for name, row in rows.items() if name not in ("vote@0", "round_table")} == {
        "collab": 0.75,
        "collab@0": 0.75,
        "collab@1": 0.75,
        "collab@2": 0.75,
        "alone1": 0.5,
        "alone2": 0.25,
        "alone3": 0.5,
        "constant": 0.5,
        "final_judge": 0.5,
        "debate_panel": 0.75,
    }
    assert [rows[name]["rounds"] for name in ("collab@0", "collab@1", "collab@2", "constant")] == [1, 1.75, 2, 0]
    assert (rows["constant"]["tokens"], rows["final_judge"]["tokens"], rows["vote@0"]["tokens"]) == (0, 30, 90)
    assert rows["round_table"]["consultations"] == 0 and rows["round_table"]["rounds"] == 2.75
    assert len(script.calls["at once"]) == 4  # three protocols share one opening, and the final judge answers alone


def test_default_final_judge_is_the_first_member_and_reuses_its_opening(metamod, server, script, items_path):
    rows = read_result_rows(
        metamod("judge", f"data.test=[{items_path}]", *build_panel_overrides(server, final=None)).directory
    )
    assert script.calls["stuck"][-1][0] == "ann" and len(server.requests) == 29
    assert rows["final_judge"]["accuracy"] == rows["alone1"]["accuracy"]


def test_vote_answers_if_the_final_judge_gives_no_verdict(metamod, server, tmp_path):
    server.reply = ScriptedPanel({"split": ["443"], "silent": ["---"]}, final=None)
    path = write_jsonl(tmp_path / "own.jsonl", [{"id": text, "text": text} for text in server.reply.verdicts])
    stage_directory = metamod("judge", f"data.test=[{path}]", *build_panel_overrides(server)).directory
    actual = [(line["verdict"], line["decided_by"]) for line in read_verdicts(stage_directory).values()]
    assert actual == [("4", "vote"), (None, None)]
    assert len(server.requests) == 14 and not (stage_directory / "results.json").exists()


def test_pairs_are_judged_in_both_orders(metamod, server, tmp_path):
    def generate_reply(body):
        first, second = re.findall(r"<response_[ab]>\n(.*)", body["messages"][0]["content"])
        if first == "mute":
            return "No idea."
        return format_judgement("tie" if first == second else "B" if second == "good" else "A", "=1+1")

    server.reply = generate_reply
    pairs = {
        "clear": ("bad", "good", "B"),
        "biased": ("x", "y", "B"),
        "even": ("x", "x", "tie"),
        "half": ("y", "mute", "A"),
    }
    items = [
        dict(zip(("id", "response_a", "response_b", "label"), (name, *pair), strict=True))
        for name, pair in pairs.items()
    ]
    stage_directory = metamod(
        "judge", f"data.test=[{write_jsonl(tmp_path / 'p.jsonl', items)}]", *build_panel_overrides(server)
    ).directory
    lines = read_verdicts(stage_directory).values()
    assert [(line["verdict"], line["verdict_as_listed"], line["verdict_swapped"], line["label"]) for line in lines] == [
        ("B", "B", "B", "B"),
        ("inconsistent", "A", "B", "B"),
        ("tie", "tie", "tie", "tie"),
        (None, "A", None, "A"),
    ]
    collab, constant = (read_result_rows(stage_directory)[name] for name in ("collab", "constant"))
    assert (collab["accuracy"], collab["inconsistent"], collab["abstained"], collab["questions"]) == (
        0.75,
        0.25,
        1 / 8,
        4,
    )
    assert (constant["accuracy"], constant["inconsistent"]) == (0.5, 0)
    with (stage_directory / "verdicts.csv").open(newline="") as file:
        assert next(csv.DictReader(file))["justification"] == "'=1+1"


def test_item_above_a_judges_context_is_reported_as_failed(metamod, server, script, items_path):
    def generate_reply(body):
        if body["model"] == "bob" and "stuck" in body["messages"][0]["content"]:
            return web.json_response({"error": "maximum context length exceeded"}, status=400)
        return script(body)

    server.reply = generate_reply
    result = metamod("judge", f"data.test=[{items_path}]", *build_panel_overrides(server), code=1)
    assert "1 debate failed" in result.err and "context length" in result.err
    assert read_verdicts(result.directory)["stuck"]["exit"] == "failed"
    assert {row["debates"] for row in read_result_rows(result.directory).values()} == {3}


def test_failed_order_of_a_pair_is_counted_from_items_and_from_their_rollout(metamod, server, tmp_path):
    def generate_reply(body):
        first, _ = re.findall(r"<response_[ab]>\n(.*)", body["messages"][0]["content"])
        return web.Response(status=400) if first == "rejected" else format_judgement("A" if first == "good" else "B")

    server.reply = generate_reply
    pairs = [{"id": text, "response_a": "good", "response_b": text, "label": "A"} for text in ("bad", "rejected")]
    overrides = [
        f"data.test={write_jsonl(tmp_path / 'pairs.jsonl', pairs)}",
        *build_panel_overrides(server),
        "judge.policies=[collab]",
    ]
    from_items = metamod("judge", *overrides, code=1)
    rollout_directory = metamod("rollout", *overrides, code=1).directory
    from_rollout = metamod("judge", *overrides, f"data.test={rollout_directory}")
    for result in (from_items, from_rollout):
        row = read_result_rows(result.directory)["collab"]
        assert (row["debates"], row["accuracy"], row["failed"], row["accuracy_with_failed"]) == (2, 1, 2, 0.5)
        assert read_verdicts(result.directory)["rejected"]["exit_swapped"] == "failed"
        assert "| 2 | 50.0% |" in (result.directory / "results.md").read_text()
        assert "2 debates that failed" in result.err and "no label" not in result.err


def test_rollouts_by_two_revisions_are_rejected(metamod, server, script, tmp_path):
    directories = []
    for revision, text in enumerate(("at once", "stuck")):
        path = write_jsonl(tmp_path / "texts.jsonl", [{"id": text, "text": text, "quality": 4}])
        overrides = [
            f"data.test={path}",
            *build_panel_overrides(server),
            "judge.criteria=[quality]",
            f"debaters.revision=v{revision}",
        ]
        directories.append(metamod("rollout", *overrides).directory)
    result = metamod("judge", "data.test=[{},{}]".format(*directories), *build_panel_overrides(server), code=1)
    assert "different revisions" in result.err


def test_dry_run_sends_no_request(metamod, server, items_path, tmp_path):
    result = metamod(
        "judge", f"data.test=[{items_path}]", *build_panel_overrides(server), "judge.policies=[all]", "dry_run=true"
    )
    assert "judge: would run" in result.err and not server.requests and not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("judge.policies=[colab]", "there is no policy 'colab': did you mean collab?"),
        ("judge.policies=[round_table+collab]", "name them apart"),
        ("judge.policies=[reflection]", "is for metamod eval"),
        ("eval.policies=[collab]", "write judge.policies"),
        ("debate.protocol=round_table", "set judge.policies"),
        ("judge.scale=[5,1]", "write it like [1,5]"),
        ("judge.closing=Go", "must contain {form}"),
        ("data.test=[sums]", "holds no items to judge"),
        ("data.test=[]", "nothing to judge"),
    ],
)
def test_invalid_settings_are_rejected_before_any_request(metamod, server, items_path, override, message):
    assert (
        message in metamod("judge", f"data.test=[{items_path}]", *build_panel_overrides(server), override, code=1).err
    )
    assert not server.requests


@pytest.mark.slow
def test_constant_accuracy_on_all_of_summeval(metamod, server, shared_data):
    server.reply = lambda body: format_judgement(3)
    source = f"data.test=[summeval:{shared_data}/judging/summeval_test.jsonl.gz]"
    stage_directory = metamod("judge", source, *server.overrides(), "debate.n=1", "judge.policies=[constant]").directory
    actual = {
        row["task"]: round(100 * row["accuracy"], 1) for row in read_result_rows(stage_directory, "task").values()
    }
    assert actual == {
        "summeval/relevance": 52.3,
        "summeval/coherence": 36.2,
        "summeval/fluency": 80.7,
        "summeval/consistency": 86.7,
    }


def test_moderator_is_scored_only_on_unseen_articles(metamod, server, script, items_path):
    overrides = *build_panel_overrides(server), *server.overrides("moderator"), f"data.train=[{items_path}]"
    model_directory = metamod(
        "dataset", *overrides, "data.limit=2"
    ).directory  # its moderator.json is a trained moderator's
    server.reply = lambda body: script(body) if body["model"] != str(model_directory) else "STOP <answer>9</answer>"
    result = metamod(
        "judge",
        *overrides,
        "data.train=[]",
        f"data.test=[{items_path}]",
        f"moderator.path={model_directory}",
        "judge.policies=[moderator,collab]",
    )
    moderator, collab = read_result_rows(result.directory).values()
    assert (moderator["debates"], collab["debates"], moderator["rounds"], moderator["seen_task"]) == (2, 2, 1, True)
    assert moderator["abstained"] == 1  # 9 is off the scale
    assert [line["exit"] for line in read_verdicts(result.directory).values()] == ["policy"] * 4


def test_baseline_rollouts_skip_unlabelled_items(metamod, server, tmp_path):
    server.reply = script = ScriptedPanel({"labelled": ["444"], "bare": ["444"]})
    file = write_jsonl(tmp_path / "texts.jsonl", [{"text": "labelled", "quality": 4}, {"text": "bare"}])
    result = metamod(
        "judge", f"data.test={file}", *build_panel_overrides(server), "judge.policies=[collab,final_judge,round_table]"
    )
    assert {text: len(calls) for text, calls in script.calls.items()} == {"labelled": 4, "bare": 3}
    assert [line["verdict"] for line in read_verdicts(result.directory).values()] == ["4", "4"]
    assert [row["debates"] for row in read_result_rows(result.directory).values()] == [1, 1, 1]
