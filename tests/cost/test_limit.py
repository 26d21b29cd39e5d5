import asyncio
import json

import pytest
from aiohttp import web

from support.debates import build_debate, read_rollout, write_debates
from support.moderators import save_metadata, stop_on_agreement
from support.panels import read_result_rows
from support.prices import write_prices
from support.scoring import install_scoring_moderator
from support.server import DROP, guess_sum

REQUEST_COST = 1.0  # the server reports 10 output tokens, which is `max_tokens`
PRICES = {"scripted": (0, 100_000), "base": (0, 100_000)}


@pytest.fixture
def job(server, tmp_path):
    """Six debates of 3 debaters and 2 rounds, which cost $36."""
    overrides = ["data.test=[sums]", "data.limit=6", "debate.rounds=2", "debaters.max_tokens=10"]
    return [*server.overrides(), *overrides, write_prices(tmp_path, PRICES)]


def list_request_keys(server):
    return [json.dumps(body, sort_keys=True) for body in server.requests]


@pytest.mark.parametrize(("limit", "expected_debates"), [(1, 0), (4.5, 0), (6, 1), (20.5, 3), (35, 5)])
def test_limit_holds_and_a_rerun_repeats_no_request(metamod, server, job, tmp_path, limit, expected_debates):
    async def reply_slowly(body):
        await asyncio.sleep(body["seed"] % 10 / 1000)
        return guess_sum(body)

    server.reply = reply_slowly
    result = metamod("rollout", *job, f"cost.limit={limit}", code=1)
    assert len(server.requests) == int(limit / REQUEST_COST)
    assert f"cost: spent ${int(limit)}.00 on new requests\n" in result.err
    assert f"error: cost.limit={limit} does not cover the next request" in result.err
    assert "Traceback" not in result.err
    (directory,) = (tmp_path / "runs" / "rollout").iterdir()
    assert len(read_rollout(directory)) == expected_debates

    assert len(read_rollout(metamod("rollout", *job[:-1]).directory)) == 6  # also without prices
    assert len(list_request_keys(server)) == len(set(list_request_keys(server))) == 36


def test_limit_below_one_debate_still_makes_progress(metamod, server, job):
    for expected_code in (1, 1, 0):
        result = metamod("rollout", *job, "data.limit=2", "cost.limit=4", code=expected_code)
    assert len(server.requests) == 12
    assert len(read_rollout(result.directory)) == 2
    assert "spent" not in metamod("rollout", *job, "data.limit=2", "cost.limit=0").err


def test_limit_below_one_request_sends_nothing(metamod, server, job):
    assert "raise cost.limit, or lower max_tokens" in metamod("rollout", *job, "cost.limit=0.5", code=1).err
    assert not server.requests


def test_ample_limit_keeps_debates_concurrent(metamod, server, job):
    barrier = asyncio.Barrier(15)

    async def reply_after_barrier(body):
        if len(server.requests) > 6:  # the first debate runs alone
            await asyncio.wait_for(barrier.wait(), 20)
        return guess_sum(body)

    server.reply = reply_after_barrier
    metamod("rollout", *job, "cost.limit=100", "debaters.retries=0")
    assert len(server.requests) == 36


def test_request_without_a_response_counts_at_its_maximum_cost(metamod, server, job):
    server.reply = lambda _: DROP
    result = metamod("rollout", *job, "debate.n=1", "cost.limit=2", code=1)
    assert len(server.requests) == 2
    assert "up to $2.00 on requests that got no response" in result.err


def test_rejected_request_costs_nothing(metamod, server, job):
    server.reply = lambda body: web.Response(status=429) if len(server.requests) == 1 else guess_sum(body)
    assert "spent $36.00 on new requests\n" in metamod("rollout", *job, "cost.limit=36").err


def test_server_that_exceeds_max_tokens_gets_larger_reservations(metamod, server, job):
    metamod("rollout", *job, "debaters.max_tokens=2", "cost.limit=20.5", code=1)
    assert len(server.requests) == 20


def test_sweep_shares_one_limit(metamod, server, job):
    result = metamod("rollout", "-m", *job, "seed=0,1,2", "cost.limit=40", code=1)
    assert len(server.requests) == 40
    assert len(read_rollout(result.directory)) == 6


def test_limit_covers_the_moderators_decisions(metamod, server, tmp_path):
    server.reply = stop_on_agreement
    debates = write_debates(tmp_path / "test.jsonl", [build_debate([["4", "5"]] * 3, id=name) for name in "abc"])
    job = [*server.overrides("moderator"), f"moderator.path={save_metadata(tmp_path / 'trained')}"]
    job += [f"data.test=[{debates}]", "eval.policies=[moderator]", "moderator.max_tokens=10", "cost.limit=5"]
    metamod("eval", *job, write_prices(tmp_path, PRICES), code=1)
    assert len(server.requests) == 5
    result = metamod("eval", *job, write_prices(tmp_path, PRICES))
    assert len(server.requests) == 9
    assert read_result_rows(result.directory)["moderator"]["moderator_cost"] == pytest.approx(3)


@pytest.mark.slow
def test_limit_holds_across_ray_replicas(metamod, server, job):
    metamod("rollout", *job, "debaters.replicas=2", "cost.limit=27.5", code=1)
    assert len(server.requests) == 27
    metamod("rollout", *job)
    assert len(server.requests) == 36


def test_limit_covers_a_local_scoring_moderator(metamod, monkeypatch, tmp_path):
    moderator, prompts = install_scoring_moderator(monkeypatch, tmp_path / "trained")
    debates = [build_debate([["4", "5"]] * 3, id=f"q{index}") for index in range(30)]
    job = [f"moderator.path={moderator}", f"data.test=[{write_debates(tmp_path / 'test.jsonl', debates)}]"]
    job += ["eval.policies=[moderator]", write_prices(tmp_path, PRICES)]
    metamod("eval", *job, "cost.limit=15", code=1)
    assert 0 < len(prompts) * 0.2 <= 15  # a decision has 2 output tokens
    row = read_result_rows(metamod("eval", *job).directory)["moderator"]
    assert len(prompts) == len(set(prompts)) == 90
    assert [point["cost"] for point in row["curve"]] == pytest.approx([2.2, 6.6, 6.6])
