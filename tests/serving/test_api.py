import asyncio
import gc
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiohttp import web

import metamod
from metamod import Decision, Moderator, UserError
from metamod.moderator.prompt import PromptTemplates
from support.moderators import save_metadata

QUESTION = "What is 2 + 2?"
SPLIT_REPLIES = ["<answer>4</answer>", "<answer>5</answer>", "So <answer>$4.00</answer>"]


@pytest.fixture
def load_moderator(server, tmp_path):
    server.reply = lambda body: "STOP <answer>4</answer>"
    return lambda **keywords: Moderator.load(
        save_metadata(tmp_path), **{"backend": "openai", "base_url": server.url} | keywords
    )


@pytest.fixture
def moderator(load_moderator):
    with load_moderator() as loaded:
        yield loaded


@pytest.mark.slow
def test_decision_needs_no_heavy_import_and_no_close(server, tmp_path):
    server.reply = lambda body: "CONTINUE"
    script = f"""
import sys, metamod
assert [name for name in sys.modules if name.startswith("metamod.")] == []
moderator = metamod.Moderator.load({str(save_metadata(tmp_path))!r}, backend="openai", base_url={server.url!r})
print(metamod.grade("It is 1,000.", "1000", "number"), moderator.decide("Why?", [["a", "b"]]).stop)
print({{"torch", "ray", "hydra", "omegaconf", "transformers"}} & sys.modules.keys())
"""
    result = subprocess.run([sys.executable, "-Walways", "-c", script], capture_output=True, text=True, timeout=60)
    assert (result.stdout, result.stderr) == ("True False\nset()\n", "")


def test_every_public_name_exists():
    assert all(getattr(metamod, name) for name in metamod.__all__)
    assert not hasattr(metamod, "nothing")


def test_request_has_the_debate_and_the_default_settings(moderator, server):
    decision = moderator.decide(QUESTION, [SPLIT_REPLIES])
    assert (decision.stop, decision.answer, decision.valid) == (True, "4", True)
    assert all(part in server.prompts[0] for part in (QUESTION, "Round 1 of 3", *SPLIT_REPLIES))
    assert server.requests[0]["temperature"] == 0


def test_invalid_decision_continues_until_the_vote_answers(moderator, server):
    server.reply = lambda body: "Hm."
    assert moderator.decide(QUESTION, [SPLIT_REPLIES] * 2) == Decision(False, valid=False)
    for rounds, limit in ((3, None), (5, None), (1, 1)):
        assert moderator.decide(QUESTION, [SPLIT_REPLIES] * rounds, max_rounds=limit) == Decision(
            True, "4", valid=False
        )
        assert server.prompts[-1].endswith(PromptTemplates().conclude)


def test_question_above_the_prompt_limit_falls_back_to_the_vote(moderator, server):
    assert moderator.decide("Why? " * 5000, [SPLIT_REPLIES] * 3) == Decision(True, "4", valid=False)
    assert not server.requests


@pytest.mark.parametrize(
    ("answers", "keywords", "expected"),
    [
        (["7", "$1,800.00", "$1800"], {}, "1800"),
        (["no", "True", "Yes."], {}, "yes"),
        (["3", r"\dfrac{1}{2}", r"\frac12"], {}, r"\frac{1}{2}"),
        (["Rome", "Paris", "Paris"], {}, "Paris"),
        (["3.9", "3.10", "3.10"], {}, "3.10"),
        (["007"], {}, "007"),
        (["print(a + b)"], {}, "print(a + b)"),
        (["$5"], {"kind": "text"}, "$5"),
        (["A", "Paris", "(B)"], {"choices": ["Rome", "Paris"]}, "B"),
    ],
)
def test_kind_is_stated_or_inferred_from_the_answers(moderator, server, answers, keywords, expected):
    server.reply = lambda body: "Hm."
    replies = [f"<answer>{answer}</answer>" for answer in answers]
    assert moderator.decide("Which?", [replies], max_rounds=1, **keywords).answer == expected


def test_one_moderator_serves_threads_and_event_loops_at_once(moderator, server):
    caller_count, barrier = 7, asyncio.Barrier(7)

    async def generate_reply(body):
        await barrier.wait()
        return f"STOP <answer>{body['messages'][0]['content'].split('Number ')[1][0]}</answer>"

    async def decide_inside_event_loop():
        return [moderator.decide("Number 0?", [SPLIT_REPLIES])]

    async def decide_concurrently(numbers):
        return await asyncio.gather(*(moderator.adecide(f"Number {number}?", [SPLIT_REPLIES]) for number in numbers))

    server.reply = generate_reply
    with ThreadPoolExecutor() as pool:
        batches = pool.map(
            asyncio.run, [decide_inside_event_loop(), decide_concurrently([1, 2, 3]), decide_concurrently([4, 5, 6])]
        )
        assert [int(decision.answer) for batch in batches for decision in batch] == list(range(caller_count))


def test_close_cancels_a_pending_decision(moderator, server):
    arrived = threading.Event()

    async def block_forever(body):
        arrived.set()
        await asyncio.Event().wait()

    server.reply = block_forever
    with ThreadPoolExecutor() as pool:
        pending_decision = pool.submit(moderator.decide, QUESTION, [SPLIT_REPLIES])
        arrived.wait(20)
        moderator.close()
        assert type(pending_decision.exception(20)).__name__ == "CancelledError"
    with pytest.raises(UserError, match="closed"):
        moderator.decide(QUESTION, [SPLIT_REPLIES])


def test_garbage_collection_stops_the_thread(load_moderator):
    load_moderator().decide(QUESTION, [SPLIT_REPLIES])
    gc.collect()
    assert "metamod-moderator" not in [thread.name for thread in threading.enumerate()]


def test_failed_request_raises_model_error(load_moderator, server):
    with load_moderator(retries=0) as moderator:
        server.reply = lambda body: web.Response(status=500)
        with pytest.raises(metamod.ModelError, match="HTTP 500"):
            moderator.decide(QUESTION, [SPLIT_REPLIES])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rounds": SPLIT_REPLIES}, "a list of replies for each round"),
        ({"rounds": []}, "a list of replies for each round"),
        ({"rounds": [["a", None]]}, "not a string"),
        ({"question": " "}, "empty"),
        ({"kind": "integer"}, "use one of number"),
        ({"kind": "number", "choices": ["a", "b"]}, "has the kind choice"),
        ({"max_rounds": 0}, "1 or more"),
    ],
)
def test_invalid_arguments_raise_user_error(moderator, change, message):
    with pytest.raises(UserError, match=message):
        moderator.decide(**{"question": QUESTION, "rounds": [SPLIT_REPLIES]} | change)


def test_invalid_directory_or_keyword_raises_user_error(load_moderator, tmp_path):
    with pytest.raises(UserError, match=r"has no moderator\.json"):
        Moderator.load(tmp_path / "absent")
    with pytest.raises(UserError, match=r"`url`.*base_url"):
        load_moderator(url="x")
    with pytest.raises(UserError, match="needs a calibrated moderator"):
        load_moderator(token_budget=1000)
