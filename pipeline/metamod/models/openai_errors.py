"""Classification of an endpoint's error responses. Providers disagree on status codes, so the text is read too."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from metamod.errors import UserError
from metamod.models.base import ContextLengthError, ModelError, TransientError
from metamod.settings.models import ModelSettings
from metamod.settings.secrets import VARIABLE_HINT

_MAX_EXCERPT_LENGTH = 300
_MAX_RETRY_AFTER = 600.0
_EMBEDDED_STATUS = re.compile(r'"(?:code|status)": ?"?([45]\d\d)\b')
_FLAGGED = re.compile(r"flagged|moderation|content.(filter|(management )?policy)|guardrail", re.I)
_CONTEXT_OVERFLOW = re.compile(
    r"context.(length|size|window|limit)|max(imum)?.(model|prompt|input).len|too many (input )?tokens"
    r"|(prompt|input).(is )?too.long|reduce the length"
    r"|input token count.{0,40}exceeds|exceeded model token limit|tokens \+ `max_new_tokens`",
    re.I,
)
_INVALID_KEY = re.compile(r"api.key.(not valid|invalid|expired)|(incorrect|invalid).api.key", re.I)
_NO_CREDIT = re.compile(r"insufficient_quota|credit balance is too low", re.I)
_UNKNOWN_MODEL = re.compile(r"model_not_found|(invalid|unknown) model|model.{0,200}(not exist|not found)", re.I)


class BadRequestError(ModelError):
    """HTTP 400 or 422, which may be caused by a request parameter. `response_text` is longer than the excerpt."""

    response_text = ""


class ForbiddenError(ModelError):
    """HTTP 403, which may be caused by the API key or by one prompt."""


def classify_error(spec: ModelSettings, url: str, status: int, text: str, retry_after: str | None) -> Exception:
    """Return a `UserError` if every request would fail, and otherwise a `ModelError`. `text` is the response body."""
    message = f"HTTP {status} from {url}: {text[:_MAX_EXCERPT_LENGTH]}"
    status = _infer_status(text) if status == 200 else status
    if status in (400, 403, 422, 502) and _FLAGGED.search(text):  # first, as the text may quote the prompt
        return ModelError(message)
    if status == 401 or _INVALID_KEY.search(text):
        return build_key_error(spec, message)
    if status == 403:
        return ForbiddenError(message)
    if (status == 402 and retry_after is None) or _NO_CREDIT.search(text):
        return UserError(f"the account for {spec.model} has no credit left: top it up and rerun ({message})")
    if status in (404, 405) or status < 400 or (status == 400 and _UNKNOWN_MODEL.search(text)):
        return UserError(f"the model {spec.model} was not found: check its name, and base_url with its /v1 ({message})")
    if _is_context_overflow(status, text):
        return ContextLengthError(message)
    if status in (402, 408, 409, 429) or status >= 500:
        return TransientError(message, _parse_retry_after(retry_after or "0"))
    if status in (400, 422):
        error = BadRequestError(message)
        error.response_text = text
        return error
    return ModelError(message)


def build_key_error(spec: ModelSettings, cause: str) -> UserError:
    hint = VARIABLE_HINT
    if spec.key_variable:
        hint = f"{'check the' if spec.read_api_key() else 'put a'} key in ${spec.key_variable}"
    return UserError(f"the key for {spec.model} was refused: {hint} ({cause})")


def _infer_status(text: str) -> int:
    """Return the status of an error that was sent with HTTP 200. An unexplained one counts as a server error."""
    if embedded := _EMBEDDED_STATUS.search(text):
        return int(embedded[1])
    return 400 if "invalid_request" in text else 502


def _is_context_overflow(status: int, text: str) -> bool:
    """Rate limits and timeouts also say "too many tokens" and "too long", so the status counts as well."""
    if status in (400, 422) and "too long" in text.lower():
        return True
    return status == 413 or (status in (400, 422, 500, 502) and _CONTEXT_OVERFLOW.search(text) is not None)


def _parse_retry_after(header: str) -> float:
    """Return the delay in seconds. The header holds a number of seconds or a date."""
    seconds = 0.0
    with suppress(ValueError, TypeError):
        if header[:1].isdigit():
            seconds = float(header)
        else:
            seconds = (parsedate_to_datetime(header) - datetime.now(UTC)).total_seconds()
    return min(max(seconds, 0), _MAX_RETRY_AFTER)
