import gzip
import socket

import pytest
from aiohttp import web

from metamod.errors import UserError
from metamod.models import Completion, ContextLengthError, ModelError, retry
from metamod.models.openai_backend import MAX_RESPONSE_BYTES
from metamod.settings.load import load_settings
from support.endpoints import generate_completion
from support.server import DROP, build_completion, build_error_response, get_prompt


@pytest.fixture(autouse=True)
def retry_delays(monkeypatch):
    """Record the delay before each retry, and skip it."""
    delays, compute_delay = [], retry.compute_retry_delay
    monkeypatch.setattr(retry, "compute_retry_delay", lambda state: delays.append(compute_delay(state)) or 0)
    return delays


def build_response(message=None, finish_reason="stop", usage=None, **choice_fields):
    choice = {"finish_reason": finish_reason, "message": message, **choice_fields}
    return web.json_response({"choices": [choice], "usage": usage or {"prompt_tokens": 20, "completion_tokens": 10}})


def reply_in_order(*replies):
    remaining = iter(replies)
    return lambda body: next(remaining)


def test_null_content_is_empty_and_missing_usage_is_estimated(server):
    server.reply = lambda body: build_completion(None, "length", usage=False)
    assert generate_completion(server) == Completion("", 2, 0, "length", estimated=True)


def test_transient_errors_are_retried_after_the_requested_delay(server, retry_delays):
    busy = web.Response(status=429, headers={"Retry-After": "30"})
    server.reply = reply_in_order(busy, web.Response(status=503), DROP, web.json_response({"choices": []}), "Hi")
    assert generate_completion(server).text == "Hi"
    assert retry_delays[0] >= 30 > retry_delays[1]


def test_last_error_is_raised_after_max_retries(server):
    server.reply = lambda body: web.Response(status=500, text="overheated")
    with pytest.raises(ModelError, match="overheated"):
        generate_completion(server, "debaters.retries=2")
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    ("status", "text", "error", "expected_text"),
    [
        (401, "bad key sk-secret", UserError, "OPENAI_API_KEY"),
        (404, "", UserError, "scripted was not found"),
        (400, "The model `scripted` does not exist", UserError, "scripted was not found"),
        (307, "", UserError, "base_url"),
        (429, '{"code": "insufficient_quota"}', UserError, "no credit"),
        (400, "This model's maximum context length is 10 tokens", ContextLengthError, "context length"),
        (400, "flagged", ModelError, "flagged"),
        (400, "API key not valid. Please pass a valid API key.", UserError, "OPENAI_API_KEY"),
        (400, "Your credit balance is too low to access the API", UserError, "no credit"),
        (400, "The input token count (9000) exceeds the maximum number of tokens allowed", ContextLengthError, "9000"),
        (400, "This model's maximum prompt length is 4096", ContextLengthError, "4096"),
        (400, "'max_completion_tokens' is too large: the maximum context length is 4096", ContextLengthError, "4096"),
        (422, "`inputs` tokens + `max_new_tokens` must be <= 4096", ContextLengthError, "4096"),
        (500, "the request exceeds the available context size", ContextLengthError, "context size"),
        (200, '{"error": {"code": 400, "message": "The maximum context length is 8192"}}', ContextLengthError, "8192"),
        (200, '{"error": {"code": "context_length_exceeded"}}', ContextLengthError, "context_length"),
        (200, '{"error": {"code": 402, "message": "Insufficient credits"}}', UserError, "no credit"),
        (200, '{"error": {"code": 401, "message": "No auth"}}', UserError, "OPENAI_API_KEY"),
        (200, '{"error": {"code": 403, "message": "Your input was flagged"}}', ModelError, "flagged"),
        (403, '{"error": {"metadata": {"flagged_input": "an invalid API key"}}}', ModelError, "flagged"),
        (400, '{"code": "content_filter", "message": "unknown temperature, too long"}', ModelError, "content_filter"),
    ],
)
def test_permanent_errors_are_classified_and_not_retried(server, monkeypatch, status, text, error, expected_text):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    server.reply = lambda body: web.Response(status=status, text=text)
    with pytest.raises(error, match=expected_text) as raised:
        generate_completion(server)
    assert isinstance(raised.value, ContextLengthError) == (error is ContextLengthError)
    assert "sk-secret" not in str(raised.value)
    assert [headers["Authorization"] for headers in server.headers] == ["Bearer sk-secret"]


def test_closed_port_fails_without_a_retry(server, retry_delays):
    with socket.socket() as closed_socket, pytest.raises(UserError, match="check base_url"):
        closed_socket.bind(("127.0.0.1", 0))
        generate_completion(server, f"debaters.base_url=http://127.0.0.1:{closed_socket.getsockname()[1]}/v1")
    assert not retry_delays


def test_context_setting_is_checked_before_sending(server):
    with pytest.raises(ContextLengthError):
        generate_completion(server, "debaters.context=3000", prompt="word " * 2000)
    assert not server.requests


@pytest.mark.parametrize(
    ("overrides", "variables"),
    [
        (["debaters.base_url=https://api.openai.com/v1"], ["OPENAI_API_KEY"]),
        (["debaters.base_url=http://localhost:8000/v1"], ["OPENAI_API_KEY"]),
        (["debaters.base_url=https://example.org/v1"], [None]),
        (
            [
                "debaters={base_url:'https://example.org/v1',api_key_env:MINE}",
                "debaters.model=[a,{model:b,base_url:'https://example.com/v1'}]",
            ],
            ["MINE", None],
        ),
    ],
)
def test_api_key_is_sent_only_to_its_provider(overrides, variables, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    specs = load_settings(["debaters.backend=openai", *overrides]).debaters.list_specs()
    assert [spec.key_variable for spec in specs] == variables


@pytest.mark.parametrize(
    "build_failure",
    [
        lambda: build_completion("The context window is flagged. <answer>5</answer>", "error"),
        lambda: build_completion("So far", "abort"),
        lambda: build_completion("So far", "insufficient_system_resource"),
        lambda: build_response({"content": "So far"}, None, error={"code": 502, "message": "Provider disconnected"}),
        lambda: build_response(None),
        lambda: build_error_response(200, "Rate limit exceeded", code=429),
        lambda: web.json_response({"choices": [{"message": {"content": ""}}], "error": "upstream failure"}),
        lambda: build_error_response(429, "Too many tokens, please wait"),
        lambda: build_error_response(504, "The request took too long"),
        lambda: web.Response(status=402, headers={"Retry-After": "1"}),
    ],
)
def test_failed_generation_is_retried_and_never_returned(server, build_failure):
    server.reply = reply_in_order(build_failure(), "Hi")
    assert generate_completion(server).text == "Hi"
    server.reply = lambda body: build_failure()
    with pytest.raises(ModelError):
        generate_completion(server, "debaters.retries=1")
    assert len(server.requests) == 4


def test_forbidden_prompt_fails_alone_and_forbidden_key_ends_the_command(server):
    server.reply = lambda body: web.Response(status=403) if get_prompt(body) == "Hello" else "2"
    with pytest.raises(ModelError, match="HTTP 403"):
        generate_completion(server)
    server.reply = lambda body: web.Response(status=403)
    with pytest.raises(UserError, match="OPENAI_API_KEY"):
        generate_completion(server)


@pytest.mark.parametrize(
    ("message", "finish_reason", "expected"),
    [
        (
            {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "4?"}]}, {"text": "5"}]},
            "stop",
            ("5", "stop"),
        ),
        (
            {"content": [{"type": "reasoning", "text": "4?"}, {"type": "text", "text": "It is "}, "5"]},
            "eos",
            ("It is 5", "stop"),
        ),
        ({"content": "5", "reasoning_content": "4?", "refusal": None}, None, ("5", "stop")),
        ({"content": None, "refusal": "I cannot, for 2 reasons"}, "stop", ("I cannot, for 2 reasons", "refusal")),
        ({"content": [{"type": "refusal", "refusal": "No"}]}, "stop", ("No", "refusal")),
        ({"content": "Step 1"}, "content_filter", ("Step 1", "refusal")),
        (None, "content_filter: PROHIBITED_CONTENT", ("", "refusal")),
        ({"content": "Step 1"}, "model_length", ("Step 1", "length")),
        ({"content": "Step 1"}, "MAX_TOKENS", ("Step 1", "length")),
    ],
)
def test_message_variants_are_parsed(server, message, finish_reason, expected):
    server.reply = lambda body: build_response(message, finish_reason)
    result = generate_completion(server)
    assert (result.text, result.finish_reason) == expected


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({"prompt_tokens": 12.0, "completion_tokens": 3.0}, (12, 3, False)),
        ({"prompt_tokens": 0, "completion_tokens": 0}, (2, 1, True)),
        ({"prompt_tokens": -1, "completion_tokens": -1}, (2, 1, True)),
        ({"prompt_tokens": 12, "completion_tokens": None}, (12, 1, True)),
        ({"prompt_tokens": "many", "completion_tokens": 1e300}, (2, 1, True)),
        ("unavailable", (2, 1, True)),
        ({"prompt_tokens": 12, "completion_tokens": 3, "prompt_tokens_details": {"cached_tokens": 8}}, (12, 3, False)),
        ({"prompt_tokens": 4, "completion_tokens": 3, "cache_read_input_tokens": 8}, (12, 3, False)),
    ],
)
def test_unusable_token_counts_are_estimated(server, usage, expected):
    server.reply = lambda body: build_response({"content": "Hi"}, usage=usage)
    result = generate_completion(server)
    assert (result.input_tokens, result.output_tokens, result.estimated) == expected
    assert type(result.input_tokens) is int


def test_long_retry_delay_is_logged_once_with_its_cause(server, caplog):
    server.reply = reply_in_order(web.Response(status=503), "Hi")
    generate_completion(server)
    assert not caplog.messages
    server.reply = reply_in_order(*(web.Response(status=429, text="slow\x1b down") for _ in range(3)), "Hi")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(retry, "compute_retry_delay", lambda state: 0.03)
        patch.setattr(retry, "_MIN_REPORTED_DELAY", 0.02)
        generate_completion(server)
    url = f"{server.url}/chat/completions"
    assert caplog.messages == [f"scripted: waiting 1 s before retry 1 of 8, after HTTP 429 from {url}: slow\\x1b down"]


@pytest.mark.parametrize("encoding", ["declared", "chunked", "gzip"])
def test_oversized_response_is_rejected_without_reading_it(server, encoding):
    chunk, sent_chunks = b" " * (1 << 20), []

    async def generate_chunks():
        for index in range(1500):
            sent_chunks.append(index)
            yield chunk

    responses = {
        "declared": lambda: web.Response(body=generate_chunks(), headers={"Content-Length": str(1500 << 20)}),
        "chunked": lambda: web.Response(body=generate_chunks()),
        "gzip": lambda: web.Response(body=gzip.compress(chunk * 20, 1), headers={"Content-Encoding": "gzip"}),
    }
    server.reply = lambda body: responses[encoding]()
    with pytest.raises(ModelError, match="limit of 8 MiB"):
        generate_completion(server)
    assert len(server.requests) == 1
    assert len(sent_chunks) < 100


def test_response_below_the_size_limit_is_read_completely(server):
    text = "x" * (MAX_RESPONSE_BYTES - 1000)
    server.reply = lambda body: text
    assert generate_completion(server).text == text


@pytest.mark.parametrize("path", ["", "/", "/chat/completions"])
@pytest.mark.parametrize(
    ("key", "expected_headers"), [("0123abcd", ["0123abcd", None]), ("eyJ0.eyJ1.c2ln", [None, "Bearer eyJ0.eyJ1.c2ln"])]
)
def test_azure_url_keeps_its_query(server, monkeypatch, path, key, expected_headers):
    monkeypatch.setenv("OPENAI_API_KEY", key)
    generate_completion(server, f"debaters.base_url={server.url}{path}?api-version=2025-04-01-preview")
    assert server.paths == ["/v1/chat/completions?api-version=2025-04-01-preview"]
    assert [server.headers[0].get(name) for name in ("api-key", "Authorization")] == expected_headers


@pytest.mark.parametrize("query", ["key=s3cret", "api-version=1&api-key=s3cret", "code=s3cret&api-version=1", "s3cret"])
def test_other_queries_are_rejected_without_being_printed(server, query):
    with pytest.raises(UserError, match="api_key_env") as raised:
        generate_completion(server, f"debaters.base_url={server.url}?{query}")
    assert "s3cret" not in str(raised.value)
