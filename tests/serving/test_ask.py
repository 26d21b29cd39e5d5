import io
import json
import sys

import pytest
from aiohttp import web
from msgspec.structs import replace

from metamod import Moderator
from metamod.cli import main
from metamod.moderator.generative import GenerativeModerator
from support.debates import read_rollout
from support.jsonl import read_jsonl
from support.moderators import save_metadata
from support.server import build_completion, guess_sum

QUESTION = "What is 2 + 2?"


@pytest.fixture
def ask(panel_overrides, capsys):
    def run_ask(*arguments, code=0):
        capsys.readouterr()
        keys = {str(argument).partition("=")[0] for argument in arguments}
        defaults = [override for override in panel_overrides if override.partition("=")[0] not in keys]
        exit_code = main(["ask", *map(str, arguments), *defaults])
        output = capsys.readouterr()
        assert exit_code == code, output.err
        return output

    return run_ask


def read_by_id(path):
    return {record["id"]: record for record in read_jsonl(path)}


def write_sums(path, count, gold=False):
    rows = [["question", "answer"], *([f"What is {n} + 7?", str(n + 7)] for n in range(count))]
    path.write_text("\n".join(",".join(row) if gold else row[0] for row in rows))
    return path


@pytest.mark.slow
def test_live_debates_equal_their_replay(ask, panel_overrides, metamod, server, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from metamod import Decision\n"
        "def second(state):\n"
        "    assert state.question.gold is None\n"
        "    return Decision(state.t == 1, state.rounds[-1][1].answer)\n"
    )
    policies = ["moderator", "consensus", "vote@1", "judge", "moderator+vote_all", f"{tmp_path / 'mine.py'}:second"]
    file = write_sums(tmp_path / "sums.csv", 12, gold=True)
    eval_directory = metamod(
        "eval", *panel_overrides, f"data.test={file}", f"eval.policies={json.dumps(policies)}"
    ).directory
    outcomes = read_jsonl(eval_directory / "outcomes.jsonl")
    (rollout,) = (tmp_path / "runs" / "rollout").iterdir()
    recorded = read_rollout(rollout)
    fields = ("answer", "confidence", "fallback", "rounds", "input_tokens", "output_tokens", "moderator_tokens")
    for policy in policies:
        server.requests.clear()
        live = read_by_id(tmp_path / ask("--file", file, f"policy='{policy}'").out.strip() / "debates.jsonl")
        expected = {outcome["id"]: outcome for outcome in outcomes if outcome["policy"] == policy}
        assert len(live) == len(expected) == 12
        for id, result in live.items():
            assert {name: result[name] for name in fields} == {name: expected[id][name] for name in fields}
            assert [entry["replies"] for entry in result["transcript"]] == recorded[id]["rounds"][: result["rounds"]]
        assert len(server.requests) == sum(outcome["turns"] + outcome["consultations"] for outcome in expected.values())

    moderated = [outcome for outcome in outcomes if outcome["policy"] == "moderator"]
    assert {outcome["rounds"] for outcome in moderated} == {1, 2, 3}
    with Moderator.load(tmp_path / "moderator", backend="openai", base_url=server.url) as moderator:
        for outcome in moderated:
            debate = recorded[outcome["id"]]
            rounds = [[turn["text"] for turn in turns] for turns in debate["rounds"]]
            decisions = [moderator.decide(debate["question"], rounds[:n]) for n in range(1, outcome["rounds"] + 1)]
            assert [decision.stop for decision in decisions] == [False] * (outcome["rounds"] - 1) + [True]
            assert decisions[-1].answer == outcome["answer"]


def test_a_question_has_the_same_debate_alone_as_in_a_file(ask, tmp_path):
    (in_file,) = read_by_id(
        tmp_path / ask("--file", write_sums(tmp_path / "q.csv", 1)).out.strip() / "debates.jsonl"
    ).values()
    assert json.loads(ask("What is 0 + 7?", "--json").out) == in_file | {"task": "live"}


@pytest.mark.parametrize(
    ("trained_rounds", "overrides", "expected_rounds"),
    [
        (5, [], 5),
        (2, ["policy=vote+moderator"], 2),
        (5, ["debate.rounds=3"], 3),
        (5, ["preset=paper"], 6),
        (5, ["policy=vote"], 3),
    ],
)
def test_max_rounds_defaults_to_the_trained_length(ask, server, tmp_path, trained_rounds, overrides, expected_rounds):
    save_metadata(tmp_path / "moderator", rounds=trained_rounds)
    server.reply = lambda body: guess_sum(body) if body["model"] == "scripted" else "CONTINUE"
    assert json.loads(ask(QUESTION, "--json", *overrides).out)["rounds"] == expected_rounds


def test_a_round_is_shown_before_the_next_begins(ask, server, monkeypatch):
    messages = []
    monkeypatch.setattr(
        "metamod.commands.ask.log_message", lambda text: messages.append((text[:7], len(server.requests)))
    )
    ask(QUESTION, "policy=vote")
    assert messages == [("Round 1", 3), ("Round 2", 6), ("Round 3", 9)]


def test_answer_is_printed_with_its_confidence_and_cost(ask, server, monkeypatch):
    server.reply = lambda body: ("" if body["model"] == "scripted" else "STOP ") + "<answer>$4.00</answer>"
    request_decision = GenerativeModerator.request_decision

    async def request_with_confidence(*arguments):
        result = await request_decision(*arguments)
        return replace(result, decision=replace(result.decision, confidence=0.87, unsure=True))

    monkeypatch.setattr(GenerativeModerator, "request_decision", request_with_confidence)
    output = ask(QUESTION)
    assert output.out.splitlines() == [
        "Answer: 4",
        "Confidence: 87% (unsure)",
        "Rounds: 1",
        "Tokens: 120 (80 in, 40 out; 30 by the moderator)",
    ]
    assert "Debater 3: 4" in output.err and "moderator: stop on 4" in output.err
    assert len(server.requests) == 4
    assert "Confidence" not in ask(QUESTION, "policy=consensus").out


@pytest.mark.parametrize(
    "arguments",
    [
        ["seed=1"],
        ["${oc.env:HOME} {question} [a,b] \"x\" 'y' \\ [bold]é\u2028z\nb"],
        ["-5+3"],
        ["--j"],
        ["--", "--file"],
    ],
)
def test_question_is_not_parsed_as_an_option_or_override(ask, server, arguments):
    assert json.loads(ask("--json", *arguments, "policy=vote@0").out)["question"] == arguments[-1]
    assert server.prompts[0].startswith(arguments[-1] + "\n\n")


def test_question_with_choices_is_read_from_standard_input(ask, server, monkeypatch):
    server.reply = lambda body: "<answer>Paris</answer>"
    monkeypatch.setattr(sys, "stdin", io.StringIO("Which \udcff city?\n"))
    assert "Answer: B\n" in ask("--choice", "Rome", "-", "--choice=Paris", "policy=consensus").out
    assert server.prompts[0].startswith("Which ? city?\n(A) Rome\n(B) Paris")


def test_control_characters_in_model_text_are_escaped(ask, server):
    server.reply = lambda body: "<think>secret</think>[red]\x1b]0;x\x07\rAnswer: 1\n<answer>a\x1b[2Jb\x9b</answer>"
    output = ask(QUESTION, "policy=consensus")
    assert all(line.isprintable() for line in (output.out + output.err).split("\n"))
    assert r"Answer: a\x1b[2Jb\x9b" in output.out
    assert "[red]" in output.err and "secret" not in output.err and "\nAnswer" not in output.err


def test_truncated_replies_give_no_answer(ask, server):
    server.reply = lambda body: build_completion("2 + 2 = 4, but", "length", usage=False)
    output = ask(QUESTION, "policy=consensus")
    assert "Answer: (none)\nRounds: 3\nTokens: about" in output.out and "(truncated)" in output.err


def test_file_resumes_after_failures_a_truncated_line_and_edits(ask, server, tmp_path):
    file = write_sums(tmp_path / "sums.csv", 6)

    def answer_file(*overrides, code=0):
        server.requests.clear()
        stage_directory = tmp_path / ask("--file", file, *overrides, code=code).out.strip()
        return stage_directory, {prompt.split("What is ")[1][0] for prompt in server.prompts}

    assert answer_file("dry_run=true")[1] == set()
    default_reply = server.reply
    server.reply = lambda body: web.Response(status=500) if "3 + 7" in str(body) else default_reply(body)
    stage_directory, _ = answer_file(code=1)
    assert len(read_by_id(stage_directory / "answers.jsonl")) == 5
    server.reply = default_reply
    with (stage_directory / "debates.jsonl").open("ab") as debate_file:
        debate_file.write(b'{"id": "to')
    assert answer_file() == (stage_directory, {"3"})
    assert answer_file() == (stage_directory, set())
    file.write_text(file.read_text().replace("5 + 7", "9 + 7"))
    assert answer_file() == (stage_directory, {"9"})
    answers = read_by_id(stage_directory / "answers.jsonl").values()
    assert sorted(answer["question"][8] for answer in answers) == list("012349")
    assert json.loads((stage_directory / "manifest.json").read_text())["complete"]
    assert answer_file("policy=consensus")[0] != stage_directory


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("moderator.path=null", "policy=consensus"),
        ("policy=concensus", "did you mean consensus"),
        ("policy=vote+oracle", "gold answer"),
        ("policy=logistic@1", "fitted on training debates"),
        ("policy=fixed", "several"),
        ("policy=single", "debate.n=1"),
        ("policy=warm", "no warm-started"),
        ("dry_run=true", "--cfg"),
    ],
)
def test_unsupported_policy_is_rejected_before_any_request(ask, server, override, message):
    output = ask(QUESTION, override, code=1)
    assert message in output.err and output.err.count("\n") == 1 and not server.requests


def test_failed_request_prints_one_error_line_and_no_answer(ask, server):
    server.reply = lambda body: web.Response(status=500) if "wrote:" in str(body) else guess_sum(body)
    output = ask(QUESTION, "--json", "policy=vote", code=1)
    assert output.out == "" and output.err.startswith("error: the debate failed: HTTP 500")


@pytest.mark.parametrize("arguments", [[], ["preset=demo", "Is x = 2?"], ["--file", "q.csv", "--json"]])
def test_misplaced_arguments_are_a_usage_error(arguments):
    with pytest.raises(SystemExit, match="2"):
        main(["ask", *arguments])
