import json
import subprocess
import sys
from pathlib import Path

import openai
import pytest

from metamod.cli import main
from support.jsonl import read_jsonl
from support.prices import write_prices
from support.server import guess_sum

# Every reply has 20 input and 10 output tokens, so a turn costs $1, and a decision of `base` $0.03.
PRICES = {"scripted": (0, 100_000), "cheap": (0, 10_000), "base": (1000, 1000)}
QUESTION = "What is 2 + 2?"


@pytest.fixture
def overrides(panel_overrides, server, tmp_path):
    """The moderator stops after round 0, so a debate costs $3.03."""
    server.reply = lambda body: guess_sum(body) if body["model"] in ("scripted", "cheap") else "STOP <answer>4</answer>"
    return [*panel_overrides, "debaters.max_tokens=10", "moderator.max_tokens=10", write_prices(tmp_path, PRICES)]


@pytest.fixture
def question_file(tmp_path):
    (tmp_path / "questions.csv").write_text("question\n" + "".join(f"What is {n} + 7?\n" for n in range(4)))
    return f"--file={tmp_path / 'questions.csv'}"


def test_answer_shows_its_cost(overrides, capsys):
    assert main(["ask", QUESTION, *overrides]) == 0
    assert "Cost: $3.03 ($0.0300 for the moderator)" in capsys.readouterr().out
    assert main(["ask", "--json", QUESTION, *overrides[:-1]]) == 0
    assert "cost" not in capsys.readouterr().out


def test_cascade_pays_for_the_members_that_it_asks(overrides, capsys):
    cascade = ["debaters.model=[scripted,cheap]", "debate.protocol=cascade", "debate.order=[2,1,3]"]
    assert main(["ask", "--json", QUESTION, *overrides, *cascade]) == 0
    assert json.loads(capsys.readouterr().out)["cost"] == pytest.approx(0.13)


def test_each_decision_model_has_its_own_price(overrides, server, tmp_path, capsys):
    server.reply = lambda body: "STOP <answer>4</answer>"
    prices = write_prices(tmp_path, PRICES | {"moderator": (2000, 2000)})
    assert main(["ask", "--json", QUESTION, *overrides, prices, "policy=moderator+prompted"]) == 0
    assert json.loads(capsys.readouterr().out)["moderator_cost"] == pytest.approx(0.09)


def test_single_question_stops_at_the_limit(overrides, server, capsys):
    assert main(["ask", QUESTION, *overrides, "cost.limit=2.5"]) == 1
    assert "cost.limit=2.5 does not cover" in capsys.readouterr().err
    assert len(server.requests) == 2


def test_file_keeps_its_answers_at_the_limit(overrides, server, question_file, tmp_path, capsys):
    assert main(["ask", question_file, *overrides, "cost.limit=8.5"]) == 1
    (answers,) = tmp_path.glob("runs/ask/*/answers.jsonl")
    assert [answer["cost"] for answer in read_jsonl(answers)] == pytest.approx([3.03] * 2)
    assert main(["ask", question_file, *overrides, "cost.limit=8.5"]) == 0
    assert "all of them cost $12.12" in capsys.readouterr().err
    assert len(read_jsonl(answers)) == 4 and len(server.requests) == 16


def test_stored_answers_are_priced_without_new_requests(overrides, server, question_file, capsys):
    assert main(["ask", question_file, *overrides[:-1]]) == 0
    answers = Path(capsys.readouterr().out.strip(), "answers.jsonl")
    assert "cost" not in answers.read_text()
    assert main(["ask", question_file, *overrides]) == 0
    assert [answer["cost"] for answer in read_jsonl(answers)] == pytest.approx([3.03] * 4)
    assert len(server.requests) == 16


def test_dry_run_of_a_file_estimates_full_debates(overrides, question_file, capsys):
    assert main(["ask", question_file, *overrides, "dry_run=true"]) == 0
    rows = {fields[0]: fields[1:] for fields in map(str.split, capsys.readouterr().err.splitlines()) if fields}
    assert (rows["scripted"][0], rows["scripted"][-1], rows["base"][0]) == ("36", "$36.00", "12")


def test_server_reports_costs_and_exits_at_the_limit(overrides, server, monkeypatch):
    monkeypatch.delenv("METAMOD_API_KEY", raising=False)
    command = [sys.executable, "-m", "metamod", "serve", "serve.port=0", *overrides, "cost.limit=5.5"]
    request = {"model": "metamod", "messages": [{"role": "user", "content": QUESTION}]}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = process.stderr.readline().split(" at ")[1].partition(",")[0]
            with openai.OpenAI(base_url=url, api_key="unused") as client:
                assert client.chat.completions.create(**request).metamod["cost"] == pytest.approx(3.03)
                with pytest.raises(openai.APIStatusError) as error:
                    client.chat.completions.create(**request)
            assert (error.value.status_code, error.value.code) == (402, "insufficient_quota")
            assert process.wait(30) == 1
        finally:
            process.terminate()
        assert "cost: spent $5.03 on new requests\nerror: cost.limit=5.5" in process.stderr.read()
    assert len(server.requests) == 6
