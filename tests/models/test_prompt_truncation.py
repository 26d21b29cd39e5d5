"""Servers that truncate a prompt without an error, and servers whose token counts only look like it."""

import pytest
from aiohttp import web

from metamod.models import Completion
from metamod.models.base import PromptTruncatedError
from support.debates import read_rollout
from support.endpoints import generate_completions
from support.server import build_error_response, get_prompt, guess_sum


def count_tokens(prompt):
    return 30 + len(prompt) // 4


def build_reply(count_prompt_tokens, generate_text=lambda body: "Hi"):
    def reply(body):
        usage = {"prompt_tokens": count_prompt_tokens(get_prompt(body)), "completion_tokens": 1}
        return web.json_response({"choices": [{"message": {"content": generate_text(body)}}], "usage": usage})

    return reply


def build_prompts(*token_counts):
    return ["abc " * (token_count - 30) for token_count in token_counts]


@pytest.mark.parametrize(
    ("limit", "truncated_count", "token_counts"),
    [
        (2048, 2048, [2100, 500, 9000]),  # the first prompt exceeds the limit by 3%
        (4096, 2050, [3000, 4200, 4000, 2500, 20_000]),  # Ollama keeps half of its context
        (1500, 1500, [3000, 1400, 1600]),
        (300, 300, [100, 900, 310]),
    ],
)
def test_exactly_the_truncated_prompts_fail(server, caplog, limit, truncated_count, token_counts):
    server.reply = build_reply(lambda prompt: truncated_count if count_tokens(prompt) > limit else count_tokens(prompt))
    results = generate_completions(server, build_prompts(*token_counts))
    assert [type(result) for result in results] == [
        PromptTruncatedError if token_count > limit else Completion for token_count in token_counts
    ]
    assert len(caplog.messages) == 1 and f"to {truncated_count:,} tokens" in caplog.text
    assert len(server.requests) == len(token_counts) + 2


def test_repeated_maximum_reveals_an_unusual_limit(server):
    server.reply = build_reply(lambda prompt: min(count_tokens(prompt), 1500))
    assert isinstance(generate_completions(server, build_prompts(1600, 1700))[1], PromptTruncatedError)


def test_verified_count_is_verified_again_for_a_longer_prompt(server):
    server.reply = build_reply(lambda prompt: 2050 if count_tokens(prompt) > 4096 else count_tokens(prompt))
    assert list(map(type, generate_completions(server, build_prompts(2050, 5000)))) == [
        Completion,
        PromptTruncatedError,
    ]


@pytest.mark.parametrize(
    ("count_prompt_tokens", "max_extra_requests"),
    [
        (count_tokens, 3),
        (lambda prompt: len(prompt.replace("abc " * 4, "token ").split()), 4),
        (lambda prompt: 20, 0),
        (lambda prompt: 500, 2),
    ],
    ids=["exact", "efficient_tokenizer", "placeholder", "constant"],
)
def test_unusual_counts_are_not_detected_as_truncation(server, count_prompt_tokens, max_extra_requests):
    server.reply = build_reply(count_prompt_tokens)
    prompts = build_prompts(1024, 2048, 2048, *range(100, 8000, 200))
    assert set(map(type, generate_completions(server, prompts))) == {Completion}
    assert len(server.requests) <= len(prompts) + max_extra_requests


def test_prefix_cache_is_not_detected_as_truncation(server):
    def count_uncached_tokens(prompt):
        cached_length = max((len(other) for other in server.prompts[:-1] if prompt.startswith(other)), default=0)
        return count_tokens(prompt[cached_length:])

    server.reply = build_reply(count_uncached_tokens)
    prompts = build_prompts(*range(200, 8000, 200))
    assert set(map(type, generate_completions(server, prompts))) == {Completion}
    assert len(server.requests) < 1.3 * len(prompts)


def test_server_that_rejects_the_padded_prompt_does_not_truncate(server):
    reply = build_reply(count_tokens)
    server.reply = lambda body: build_error_response(400, "too long") if len(get_prompt(body)) > 8100 else reply(body)
    assert list(map(type, generate_completions(server, build_prompts(2048)))) == [Completion]


def test_truncated_question_gives_no_result(metamod, server, tmp_path):
    question_path = tmp_path / "questions.csv"
    question_path.write_text(f"question,answer\nWhat is 1 + 2? {'Context. ' * 2000},3\n")
    server.reply = build_reply(lambda prompt: min(count_tokens(prompt), 2048), guess_sum)
    result = metamod("eval", *server.overrides(), f"data.test=[{question_path}]", "eval.policies=[vote]", code=1)
    assert "truncates long prompts to 2,048 tokens" in result.err
    assert not (tmp_path / "runs" / "eval").exists()


def test_quoted_replies_are_truncated_until_the_prompt_fits(metamod, server):
    server.reply = build_reply(
        lambda prompt: min(count_tokens(prompt), 2048), lambda body: "Hm. " * 900 + guess_sum(body)
    )
    result = metamod("rollout", *server.overrides(), "data.train=[sums]", "data.limit=2")
    turns = [turn for debate in read_rollout(result.directory).values() for turns in debate["rounds"] for turn in turns]
    assert len(turns) == 18 and 1000 < max(turn["input_tokens"] for turn in turns) < 2048


def test_truncated_moderator_prompt_is_not_cached(metamod, server):
    overrides = [*server.overrides(), *server.overrides("moderator", "chair"), "data.test=[sums]", "data.limit=2"]

    def serve_moderator(limit):
        reply = build_reply(lambda prompt: min(count_tokens(prompt), limit), lambda body: "STOP <answer>1</answer>")
        server.reply = lambda body: reply(body) if body["model"] == "chair" else "Hm. " * 900 + guess_sum(body)

    serve_moderator(2048)
    assert "moderator.max_prompt_tokens" in metamod("eval", *overrides, "eval.policies=[prompted]", code=1).err
    serve_moderator(8192)
    assert "2 new decisions" in metamod("eval", *overrides, "eval.policies=[prompted]").err
