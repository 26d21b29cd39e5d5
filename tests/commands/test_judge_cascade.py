"""`metamod judge` with `debate.protocol=cascade`, against a scripted server."""

from functools import partial

import pytest

from support.jsonl import write_jsonl
from support.panels import ScriptedPanel, build_panel_overrides, read_result_rows, read_verdicts

VERDICTS = {"early": ["443", "444"], "late": ["233"]}
FIELDS = ("verdict", "justification", "tokens")


@pytest.fixture
def judge(metamod, server, tmp_path):
    server.reply = ScriptedPanel(VERDICTS)

    def run_judge(*overrides, labelled=VERDICTS):
        items = [{"id": text, "text": text, "label": 4 if text in labelled else None} for text in VERDICTS]
        path = write_jsonl(tmp_path / "texts.jsonl", items)
        overrides = [*build_panel_overrides(server, final=None), "debate.protocol=cascade", *overrides]
        directory = metamod("judge", f"data.test={path}", *overrides).directory
        return directory, [tuple(line[field] for field in FIELDS) for line in read_verdicts(directory).values()]

    return run_judge


def test_verdict_counts_only_the_judges_before_the_stop(judge):
    directory, verdicts = judge("judge.policies=[agree2@0,vote@0,collab,alone]")
    assert verdicts == [("4", "ann's reason 0.", 60), ("3", "bob's reason 0.", 90)]
    rows = read_result_rows(directory)
    assert [rows[name]["turns"] for name in ("agree2@0", "vote@0", "collab", "alone3")] == [2.5, 3, 6, 1]


def test_order_applies_to_the_judges_and_needs_no_new_request(judge, server):
    judge("judge.policies=[agree2@0]")
    server.requests.clear()
    assert judge("judge.policies=[agree1@0]", "debate.order=[3,1]")[1] == [("3", "cy's reason 0.", 30)] * 2
    assert judge("judge.policies=[alone2]", "debate.order=[3,1]")[1][0] == ("4", "ann's reason 0.", 30)
    assert server.requests == []


def test_final_judge_gives_the_justification_of_collab(judge):
    assert judge("judge.policies=[collab]")[1][1] == ("1", "The chief's reason.", 210)


@pytest.mark.parametrize("order", ["[]", "[3,1,2]"])
@pytest.mark.parametrize("policy", ["agree2@0", "vote@1"])
def test_unlabelled_items_get_the_replayed_verdicts_without_the_later_judges(judge, server, policy, order):
    judge = partial(judge, f"debate.order={order}")
    directory, verdicts = judge(f"judge.policies=[{policy}]", labelled=())
    assert 30 * len(server.requests) == sum(tokens for *_, tokens in verdicts)
    live_prompts, server.reply = set(server.prompts), ScriptedPanel(VERDICTS)
    server.requests.clear()
    assert judge(f"judge.policies=[{policy}]", labelled=())[0] == directory
    assert server.requests == []
    assert judge(f"judge.policies=[{policy}]")[1] == verdicts
    assert live_prompts <= set(server.prompts)


def test_dry_run_on_unlabelled_items_sends_no_request(metamod, server, tmp_path):
    overrides = [*build_panel_overrides(server), "debate.protocol=cascade", "judge.policies=[agree2]", "dry_run=true"]
    result = metamod("judge", f"data.test={write_jsonl(tmp_path / 'texts.jsonl', [{'text': 'early'}])}", *overrides)
    assert ("1 of 1 debates" in result.err, server.requests) == (True, [])
