"""The unit of a gold answer reaches rollouts and recordings, and changes no stored name."""

import json

import pytest

from metamod.data import decode_debate
from support.debates import read_rollout


@pytest.fixture
def run_with_gold(metamod, server, tmp_path):
    server.reply = lambda body: "<answer>5 cents</answer>"
    path = tmp_path / "questions.csv"

    def run_command(gold, command, *overrides):
        path.write_text(f"id,question,answer\na,What does it cost?,{gold}\n")
        server.requests.clear()
        return metamod(command, *(override.format(path) for override in overrides), *server.overrides())

    return run_command


def get_answers(result):
    (debate,) = read_rollout(result.directory).values()
    return {turn["answer"] for turns in debate["rounds"] for turn in turns}


def test_rollout_converts_answers_and_a_corrected_unit_needs_no_request(run_with_gold, server):
    assert get_answers(run_with_gold("$5", "rollout", "data.train=[{}]")) == {"0.05"}
    assert get_answers(run_with_gold("6", "rollout", "data.train=[{}]")) == {"5"}
    assert not server.requests


def test_debates_stored_without_the_unit_are_reused_and_converted(run_with_gold, server):
    first = run_with_gold("5", "rollout", "data.train=[{}]")
    names = sorted(path.name for path in first.directory.glob("*.jsonl"))
    result = run_with_gold("$5", "eval", "data.test=[{}]", "eval.policies=[vote]")
    assert not server.requests
    assert [row["accuracy"] for row in json.loads((result.directory / "results.json").read_text())["rows"]] == [0]
    second = run_with_gold("$5", "rollout", "data.train=[{}]")
    assert sorted(path.name for path in second.directory.glob("train-*.jsonl")) == names


@pytest.mark.parametrize("fields", [{"gold": "$5"}, {"gold": "5", "unit": "$"}])
def test_imported_debate_is_read_in_the_gold_unit(fields):
    debate = decode_debate(json.dumps({"question": "Cost?", "rounds": [["5 cents", "$5"]], **fields}).encode())
    assert (debate.gold, [turn.answer for turn in debate.rounds[0]]) == ("5", ["0.05", "5"])
