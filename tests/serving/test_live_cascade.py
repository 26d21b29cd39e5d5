import json
import re

import pytest

from metamod import Moderator, UserError
from metamod.cli import main
from support.jsonl import read_jsonl, write_jsonl
from support.moderators import save_metadata

CASCADE = "debate.protocol=cascade"


@pytest.mark.parametrize(
    ("overrides", "expected_models", "expected_reply_counts"),
    [
        (["policy=agree2"], ["a", "b", "c"], [3]),
        (["policy=agree2", "debate.order=[3,1,2]"], ["c", "a"], [2]),
        (["policy=agree2", "debate.order=[2,3]"], ["b", "c"], [2]),
        (["policy=vote@0"], ["a", "b", "c"], [3]),
        (["policy=vote@1"], ["a", "b", "c"] * 2, [3, 3]),
    ],
)
def test_ask_requests_only_the_replies_before_the_stop(
    server, capsys, overrides, expected_models, expected_reply_counts
):
    server.reply = lambda body: f"<answer>{5 if body['model'] == 'b' else 4}</answer>"
    assert main(["ask", "What is 2 + 2?", "--json", *server.overrides(model="[a,b,c]"), CASCADE, *overrides]) == 0
    result, models = json.loads(capsys.readouterr().out), [body["model"] for body in server.requests]
    assert (models[:3], len(models)) == (expected_models[:3], len(expected_models))
    assert [len(entry["replies"]) for entry in result["transcript"]] == expected_reply_counts
    assert (result["rounds"], result["input_tokens"]) == (len(expected_reply_counts), 20 * len(models))


@pytest.mark.parametrize("order", ["[]", "[3,1,2]", "[3,2]"])
def test_live_cascade_equals_its_replay(metamod, panel_overrides, server, tmp_path, order):
    server.reply = lambda body, reply=server.reply: "CONTINUE" if re.search("2 of 3|1 of 2", str(body)) else reply(body)
    rows = [{"question": f"What is {number} + 7?", "answer": number + 7} for number in range(12)]
    path, overrides = write_jsonl(tmp_path / "sums.jsonl", rows), [*panel_overrides[:-1], CASCADE]
    metamod("ask", "--file", path, *overrides, "debate.order=[2,3,1]")  # its answers must not be reused
    server.requests.clear()
    overrides.append(f"debate.order={order}")
    live = read_jsonl(metamod("ask", "--file", path, *overrides).directory / "answers.jsonl")
    live_requests = {json.dumps(body) for body in server.requests}
    server.requests.clear()
    directory = metamod("eval", f"data.test={path}", "eval.policies=[moderator]", *overrides).directory
    fields = ("id", "answer", "rounds", "input_tokens", "moderator_tokens")
    live, replayed = (
        {tuple(record[field] for field in fields) for record in records}
        for records in (live, read_jsonl(directory / "outcomes.jsonl"))
    )
    assert live == replayed
    assert live_requests and live_requests <= {json.dumps(body) for body in server.requests}
    assert len({record[1:] for record in live}) > 1


@pytest.mark.parametrize(("trained", "keywords"), [({"cascade_panels": [["a", "a"]]}, {}), ({}, {"cascade_length": 2})])
def test_api_continues_until_the_last_debater_of_a_cascade(server, tmp_path, trained, keywords):
    server.reply = lambda body: "CONTINUE"
    with Moderator.load(save_metadata(tmp_path, rounds=1, **trained), backend="openai", base_url=server.url) as loaded:
        decisions = [loaded.decide("Why?", [["<answer>4</answer>"] * count], **keywords) for count in (1, 2)]
        with pytest.raises(UserError, match="has 3 replies but cascade_length=2"):
            loaded.decide("Why?", [["a", "b", "c"]], cascade_length=2)
    assert [decision.stop for decision in decisions] == [False, True]
    assert "1 of 2 not asked yet" in server.prompts[0]
