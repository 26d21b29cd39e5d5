"""The parameters that a request carries, and providers that reject them."""

import json

import pytest
from aiohttp import web

from metamod.errors import UserError
from metamod.models import ModelError, Request
from metamod.models.identity import get_model_identity
from metamod.models.openai_request import RequestBuilder
from support.endpoints import generate_completion, generate_completions, load_spec
from support.server import build_error_response, get_prompt

STANDARD_FIELDS = {"model", "messages", "temperature", "top_p", "seed", "max_tokens", "max_completion_tokens"}
NEUTRAL_SAMPLING = {"top_k": -1, "min_p": 0.0, "repetition_penalty": 1.0}


def reply_as_gemini(body):
    if unknown_names := body.keys() - (STANDARD_FIELDS - {"seed"}):
        message = "\n".join(f'Unknown name "{name}": Cannot find field.' for name in unknown_names)
        return web.json_response([{"error": {"code": 400, "message": message}}], status=400)
    return "Hi"


def reply_as_mistral(body):
    names = body.keys() - (STANDARD_FIELDS - {"seed"})
    details = [{"type": "extra_forbidden", "loc": ["body", name], "input": body[name]} for name in names]
    return web.json_response({"detail": details}, status=422) if details else "Hi"


def reply_as_claude(body):
    if "temperature" in body and "top_p" in body:
        return build_error_response(400, "`temperature` and `top_p` cannot both be specified for this model.")
    return "Hi"


def reply_as_reasoning_model(body):
    for name in sorted(body.keys() - STANDARD_FIELDS):
        return build_error_response(400, f"Unrecognized request argument supplied: {name}")
    if "max_tokens" in body:
        return build_error_response(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
    if "top_p" in body:
        return build_error_response(400, "Unsupported parameter: 'top_p' is not supported with this model.")
    if body.get("temperature", 1) != 1:
        return build_error_response(400, "Unsupported value: 'temperature' only supports the default (1).")
    return "Hi"


def reply_without_naming_the_parameter(body):
    return build_error_response(400, "Invalid API parameter") if body.keys() - STANDARD_FIELDS else "Hi"


def get_parameters(body):
    return {name: value for name, value in body.items() if name not in ("model", "messages")}


def test_all_sampling_parameters_are_explicit_and_options_override_them(server):
    generate_completion(server)
    generate_completion(server, "+debaters.options.top_k=5", "+debaters.options.top_p=null")
    common = {"temperature": 0.7, "max_tokens": 2048, "seed": 7, **NEUTRAL_SAMPLING}
    assert list(map(get_parameters, server.requests)) == [common | {"top_p": 1.0}, common | {"top_k": 5}]
    assert server.requests[0]["messages"] == [{"role": "user", "content": "Hello"}]


def test_openai_gets_only_standard_fields():
    spec = load_spec("moderator={backend: openai, base_url: 'https://api.openai.com/v1'}", section="moderator")
    assert json.loads(RequestBuilder(spec).encode_body(Request("Hello"))).keys() == STANDARD_FIELDS - {"max_tokens"}


@pytest.mark.parametrize(
    ("reply", "overrides", "expected"),
    [
        (reply_as_gemini, [], {"temperature": 0.0, "top_p": 1.0, "max_tokens": 128}),
        (reply_as_mistral, [], {"temperature": 0.0, "top_p": 1.0, "max_tokens": 128}),
        (reply_as_reasoning_model, ["temperature=1"], {"temperature": 1, "seed": 7, "max_completion_tokens": 128}),
        (reply_without_naming_the_parameter, [], {"temperature": 0.0, "top_p": 1.0, "seed": 7, "max_tokens": 128}),
    ],
)
def test_rejected_parameter_is_omitted_and_logged_once(server, caplog, reply, overrides, expected):
    server.reply = reply
    overrides = [f"moderator.{override}" for override in overrides]
    results = generate_completions(server, ["Hello"] * 20, *overrides, section="moderator", concurrently=True)
    assert [result.text for result in results] == ["Hi"] * 20
    assert get_parameters(server.requests[-1]) == expected
    assert [caplog.text.count(name) for name in (*NEUTRAL_SAMPLING, "chat_template_kwargs")] == [1] * 4


@pytest.mark.parametrize(("temperature", "top_p", "omitted_name"), [(0.7, 1, "top_p"), (1, 0.9, "temperature")])
def test_neutral_one_of_temperature_and_top_p_is_omitted(server, caplog, temperature, top_p, omitted_name):
    server.reply = reply_as_claude
    generate_completions(server, ["Hello"] * 3, f"debaters={{temperature: {temperature}, top_p: {top_p}}}")
    assert len(server.requests) == 4
    assert server.requests[0].keys() - server.requests[-1].keys() == {omitted_name}
    assert caplog.messages == [f"scripted does not accept {omitted_name}, which requests now omit"]


@pytest.mark.parametrize(
    ("reply", "section", "overrides", "expected_hint"),
    [
        (reply_as_reasoning_model, "debaters", [], "set debaters.temperature=1"),
        (reply_as_reasoning_model, "moderator", [], "set moderator.temperature=1"),
        (reply_as_claude, "debaters", ["debaters.top_p=0.9"], "set debaters.temperature=1, or set debaters.top_p=1"),
        (reply_as_gemini, "debaters", ["+debaters.options.top_k=20"], "remove debaters.options.top_k"),
        (reply_as_gemini, "debaters", ["debaters.thinking=false"], "debaters.thinking"),
        (lambda body: build_error_response(400, "max_tokens is too large"), "debaters", [], "debaters.max_tokens"),
    ],
)
def test_rejected_setting_that_changes_the_distribution_is_named(server, reply, section, overrides, expected_hint):
    server.reply = reply
    with pytest.raises(UserError, match=expected_hint):
        generate_completion(server, *overrides, section=section)


def test_error_that_quotes_a_prompt_fails_only_that_request(server):
    server.reply = lambda body: build_error_response(400, get_prompt(body)) if "?" in get_prompt(body) else "Hi"
    results = generate_completions(server, ["Hello", "Is the temperature an unknown parameter?", "Hello"])
    assert isinstance(results[1], ModelError)
    assert server.requests[2] == server.requests[0]


@pytest.mark.parametrize(
    ("section", "overrides", "expected_variables", "is_in_key"),
    [
        ("debaters", [], None, False),
        ("debaters", ["debaters.thinking=false"], {"enable_thinking": False}, True),
        ("debaters", ["debaters.model=[{model: scripted, thinking: true}]"], {"enable_thinking": True}, True),
        ("moderator", [], {"enable_thinking": False}, False),
        ("moderator", ["moderator.thinking=null"], None, True),
        ("moderator", ["+moderator.options.chat_template_kwargs.x=1"], {"enable_thinking": False, "x": 1}, False),
    ],
)
def test_thinking_is_sent_as_a_template_variable(server, section, overrides, expected_variables, is_in_key):
    generate_completion(server, *overrides, section=section)
    assert server.requests[0].get("chat_template_kwargs") == expected_variables
    assert (
        "thinking" in get_model_identity(load_spec(*server.overrides(section), *overrides, section=section))
    ) == is_in_key
