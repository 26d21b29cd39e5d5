"""A moderator whose decisions end at `max_tokens`."""

import pytest

from metamod import ModelError, Moderator
from support.moderators import save_metadata, stop_on_agreement
from support.panels import read_result_rows
from support.server import build_completion, guess_sum

INCOMPLETE_TEXTS = [None, "<think>The first debater", "<think>Hm.</think>STOP <ans", "STOP <answer>\\frac{1}{"]


@pytest.fixture
def overrides(server):
    models = [*server.overrides(), *server.overrides("moderator", "chair")]
    return [*models, "data.test=[sums]", "data.limit=4", "eval.policies=[vote,prompted]"]


def serve_moderator(server, reply):
    server.reply = lambda body: guess_sum(body) if body["model"] == "scripted" else reply(body)


def read_prompted_row(result):
    return read_result_rows(result.directory)["prompted"]


@pytest.mark.parametrize("text", INCOMPLETE_TEXTS)
def test_incomplete_decisions_give_no_result_until_max_tokens_is_raised(metamod, server, overrides, text):
    serve_moderator(
        server, lambda body: build_completion(text, "length") if body["max_tokens"] < 999 else stop_on_agreement(body)
    )
    for _ in range(2):
        error_line = metamod("eval", *overrides, code=1).err.splitlines()[-1]
        assert "12 of 12 decisions of prompted" in error_line and "moderator.max_tokens=128" in error_line
    assert read_prompted_row(metamod("eval", *overrides, "moderator.max_tokens=999"))["valid"] == 1


def test_incomplete_decisions_end_a_large_evaluation_early(metamod, server, overrides):
    serve_moderator(server, lambda body: build_completion(None, "length"))
    result = metamod("eval", *overrides, "data.limit=100", "debate.n=1", "moderator.concurrency=2", code=1)
    assert "32 of 32 decisions" in result.err
    assert sum(body["model"] == "chair" for body in server.requests) < 60


def test_stored_decisions_without_the_flag_are_diagnosed(metamod, server, overrides):
    serve_moderator(server, lambda body: "<think>The first debater")  # 10 output tokens, and no finish_reason=length
    assert "moderator.max_tokens=10" in metamod("eval", *overrides, "moderator.max_tokens=10", code=1).err


def test_text_that_is_invalid_at_any_length_is_counted_and_reported(metamod, server, overrides):
    serve_moderator(server, lambda body: build_completion("The debate is about a sum, and", "length"))
    result = metamod("eval", *overrides)
    assert read_prompted_row(result).items() >= {"truncated": 12, "invalid": 8, "fallbacks": 4, "valid": 0}.items()
    assert "12 invalid decisions of prompted ended at the limit that moderator.max_tokens sets" in result.err


def test_minority_of_incomplete_decisions_is_counted(metamod, server, overrides):
    replies = iter([build_completion(None, "length")])
    serve_moderator(server, lambda body: next(replies, stop_on_agreement(body)))
    assert read_prompted_row(metamod("eval", *overrides))["truncated"] == 1


def test_complete_decision_at_the_limit_is_valid(metamod, server, overrides):
    serve_moderator(server, lambda body: build_completion("STOP <answer>1</answer>", "length"))
    assert read_prompted_row(metamod("eval", *overrides)).items() >= {"truncated": 0, "valid": 1}.items()


def test_live_decision_that_is_incomplete_is_an_error(server, tmp_path):
    server.reply = lambda body: build_completion("<think>The first debater", "length")
    with (
        Moderator.load(save_metadata(tmp_path), backend="openai", base_url=server.url) as moderator,
        pytest.raises(ModelError, match=r"moderator\.max_tokens=128"),
    ):
        moderator.decide("What is 2 + 2?", [["4", "4"]], max_rounds=1)


@pytest.mark.parametrize(
    ("metadata_fields", "expected"), [({"thinking": False}, {"enable_thinking": False}), ({}, None)]
)
def test_trained_moderator_thinks_as_it_did_in_training(
    metamod, server, overrides, tmp_path, metadata_fields, expected
):
    serve_moderator(server, stop_on_agreement)
    path = save_metadata(tmp_path / "moderator", **metadata_fields)
    metamod("eval", *overrides, f"moderator.path={path}", "eval.policies=[moderator]")
    assert server.requests[-1].get("chat_template_kwargs") == expected
