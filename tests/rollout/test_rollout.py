import asyncio
import json

import pytest
from aiohttp import web

from support.debates import read_rollout
from support.server import LoopbackServer, build_completion, get_prompt, guess_sum


@pytest.fixture
def rollout(metamod, server):
    def run_rollout(*overrides, code=0):
        server.requests.clear()
        return metamod("rollout", "data.train=[sums]", "data.limit=4", *server.overrides(), *overrides, code=code)

    return run_rollout


def read_counts(result):
    return json.loads((result.directory / "manifest.json").read_text())["counts"]


def test_each_turn_has_its_own_seed_and_quotes_the_previous_round(rollout, server):
    server.reply = lambda body: f"<think>private</think>{guess_sum(body)}"
    (debate,) = read_rollout(rollout("data.limit=1").directory).values()
    assert len({body["seed"] for body in server.requests}) == 9
    texts = [[turn["text"].partition("</think>")[2] for turn in turns] for turns in debate["rounds"]]
    for prompt in server.prompts[6:]:
        assert prompt.startswith(debate["question"])
        assert all(text in prompt for text in texts[1])
        assert not any(text in prompt for text in [*texts[0], "private"])
    assert len({prompt.partition("You are Debater")[0] for prompt in server.prompts[6:]}) == 1


def test_reflection_shows_a_debater_only_its_own_reply(rollout, server):
    (debate,) = read_rollout(rollout("data.limit=1", "debate.protocol=reflection").directory).values()
    assert all(sum(turn["text"] in prompt for turn in debate["rounds"][0]) == 1 for prompt in server.prompts[3:6])


def test_slow_debate_does_not_block_other_debates(rollout, server):
    async def reply(body):
        while body is server.requests[0] and len(server.requests) < 3 * 9 + 3:
            await asyncio.sleep(0.01)
        return guess_sum(body)

    server.reply = reply
    assert len(read_rollout(rollout("debaters.timeout=60", "debaters.retries=0").directory)) == 4


def test_only_new_questions_and_new_rounds_are_generated(rollout, server):
    first = read_rollout(rollout().directory)
    with LoopbackServer() as other_server:
        overrides = [*other_server.overrides(), f"debaters.original_url={server.url}"]
        assert read_rollout(rollout(*overrides, "debaters.concurrency=2").directory) == first
        assert not other_server.requests
    assert read_rollout(rollout("data.limit=6").directory).items() >= first.items()
    assert len(server.requests) == 2 * 9
    shorter = read_rollout(rollout("debate.rounds=2").directory)
    assert not server.requests
    longer = read_rollout(rollout("debate.rounds=4").directory)
    assert len(server.requests) == 4 * 3
    assert all(shorter[id]["rounds"] == first[id]["rounds"][:2] == longer[id]["rounds"][:2] for id in first)


@pytest.mark.parametrize("change", ["seed=1", "debaters.temperature=1", "debate.opening_prompt='{question}!'"])
def test_setting_that_changes_replies_changes_the_directory(rollout, server, change):
    assert rollout().directory != rollout(change).directory
    assert len(server.requests) == 4 * 9


def test_an_edited_file_redoes_only_edited_questions(rollout, server, tmp_path):
    file = tmp_path / "mes données=1.csv"
    file.write_text("id,question,answer\na,What is 1 + 1?,2\nb,What is 2 + 2?,5\nc,What is 3 + 3?,6\n")
    rollout(f"data.train=[{file}]")
    file.write_text("id,question,answer\na,What is 1 + 1?,2\nb,What is 2 + 2?,4\nc,What is 3 + 4?,7\n")
    debates = read_rollout(rollout(f"data.train=[{file}]").directory)
    assert {prompt.splitlines()[0] for prompt in server.prompts} == {"What is 3 + 4?"}
    assert {id: debate["gold"] for id, debate in debates.items()} == {"a": "2", "b": "4", "c": "7"}


def test_truncated_unparsed_and_identical_replies_are_counted(rollout, server):
    replies = iter([build_completion("So far 12", "length"), "No idea.", "No idea."])
    server.reply = lambda body: next(replies)
    result = rollout("data.limit=1", "debate.rounds=1")
    (debate,) = read_rollout(result.directory).values()
    assert [turn["answer"] for turn in debate["rounds"][0]] == [None] * 3
    assert "1 truncated, 2 unparsed, 1 identical" in result.err


def test_quoted_replies_are_truncated_until_the_prompt_fits(rollout, server):
    def reply(body):
        if len(get_prompt(body)) > 3000:
            return web.Response(status=400, text="maximum context length exceeded")
        return "Hm. " * 600 + guess_sum(body)

    server.reply = reply
    assert read_counts(rollout("data.limit=1", "debate.rounds=2"))["debates"] == 1
    assert server.prompts[-1].count("[…]") == 3 == server.prompts[-1].count("I make it")


def test_failed_debate_is_counted_and_retried_by_a_rerun(rollout, server):
    def reply(body):
        is_flagged = get_prompt(body).startswith(server.prompts[0].splitlines()[0])
        return web.Response(status=400, text="flagged") if is_flagged else guess_sum(body)

    server.reply = reply
    result = rollout(code=1)
    assert (len(read_rollout(result.directory)), read_counts(result)["failed"]) == (3, 1)
    assert "flagged" in result.err
    server.reply = guess_sum
    assert len(read_rollout(rollout().directory)) == 4
    assert len(server.requests) == 9


def test_run_ends_early_if_every_request_fails(rollout, server):
    server.reply = lambda body: web.Response(status=400, text="unsupported parameter")
    assert "unsupported parameter" in rollout("data.limit=900", "debaters.concurrency=4", code=1).err
    assert len(server.requests) < 300


def test_dry_run_sends_no_request_and_writes_no_file(rollout, server, tmp_path):
    assert "4 debates, 36 new turns" in rollout("dry_run=true").err
    assert not server.requests
    assert not (tmp_path / "runs").exists()


def test_the_key_reaches_the_server_and_no_file(rollout, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    stage_directory = rollout().directory
    assert server.headers[0]["Authorization"] == "Bearer sk-secret"
    assert not any(b"sk-secret" in file.read_bytes() for file in stage_directory.iterdir())
