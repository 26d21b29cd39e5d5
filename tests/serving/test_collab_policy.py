"""CollabEval's policy in a live debate, with `judge.model` as the final judge."""

import json
from collections import Counter
from urllib.request import Request, urlopen

import pytest

from metamod.cli import main
from support.jsonl import read_jsonl
from support.panels import build_panel_overrides, format_judgement
from support.server import get_prompt


@pytest.fixture
def overrides(server):
    """The debaters agree on 4, except that cy says 5 to a hard question. The final judge always says 7."""

    def generate_reply(body):
        if "you are the final judge" in get_prompt(body):
            return format_judgement(7, confidence=0.6)
        return format_judgement(5 if body["model"] == "cy" and "hard" in get_prompt(body) else 4)

    server.reply = generate_reply
    return [*build_panel_overrides(server), "policy=collab"]


@pytest.mark.parametrize("protocol", ["debate", "collab"])
@pytest.mark.parametrize(
    ("question", "expected", "final_judge_requests"),
    [("An easy sum?", ("4", 0.8, 1), 0), ("A hard sum?", ("7", 0.6, 2), 1)],
)
def test_final_judge_answers_only_without_consensus(
    server, overrides, capsys, protocol, question, expected, final_judge_requests
):
    assert main(["ask", question, "--json", *overrides, f"debate.protocol={protocol}"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["answer"], result["confidence"], result["rounds"]) == pytest.approx(expected)
    assert Counter(body["model"] for body in server.requests)["chief"] == final_judge_requests
    assert result["moderator_tokens"] == 30 * final_judge_requests


def test_final_judge_is_the_first_debater_by_default_and_follows_judge_closing(server, overrides):
    overrides.remove("judge.model=chief")
    assert main(["ask", "A hard sum?", *overrides, "judge.closing='Reply with {form}.'"]) == 0
    assert server.requests[-1]["model"] == "ann"
    assert server.prompts[-1].endswith("not the number of votes. Reply with the number.")


def test_stored_answers_are_reused_only_for_the_same_final_judge(metamod, server, overrides, tmp_path):
    (path := tmp_path / "questions.csv").write_text("question\nA hard sum?\n")
    stage_directory = metamod("ask", "--file", path, *overrides).directory
    assert [line["answer"] for line in read_jsonl(stage_directory / "answers.jsonl")] == ["7"]
    server.requests.clear()
    assert metamod("ask", "--file", path, *overrides).directory == stage_directory and not server.requests
    assert metamod("ask", "--file", path, *overrides, "judge.model=deputy").directory != stage_directory
    assert server.requests[-1]["model"] == "deputy"


@pytest.mark.slow
def test_served_debate_ends_with_the_final_judge(start_serve_process, overrides):
    body = {"model": "metamod", "messages": [{"role": "user", "content": "A hard sum?"}]}
    with start_serve_process(*overrides) as url:
        request = Request(f"{url}/chat/completions", json.dumps(body).encode(), {"Content-Type": "application/json"})
        with urlopen(request) as response:
            result = json.load(response)["metamod"]
    assert (result["answer"], result["rounds"], result["moderator_tokens"]) == ("7", 2, 30)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("policy=consensus", "judge.model has no effect"),
        ("policy=debate_panel", "set debate.protocol=debate_panel"),
        ("policy=collab@each", "several policies"),
    ],
)
def test_invalid_policy_is_rejected_before_any_request(server, overrides, capsys, override, message):
    assert main(["ask", "A hard sum?", *overrides, override]) == 1
    assert message in capsys.readouterr().err and not server.requests
