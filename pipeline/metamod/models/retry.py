"""Retries of transient failures, with exponential backoff."""

import logging
import math
import time
from collections.abc import Awaitable, Callable

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, stop_after_attempt, wait_random_exponential

from metamod.models.base import TransientError

_MIN_REPORTED_DELAY = 3.0  # seconds, summed over the retries of one request
_REPORT_INTERVAL = 20.0  # seconds between messages, however many requests are waiting
_compute_backoff = wait_random_exponential(multiplier=0.5, max=60)
_logger = logging.getLogger(__name__)


class Retrier:
    """Retries the requests to one model, and logs the cause of a long delay."""

    def __init__(self, model_name: str) -> None:
        self._model_name = model_name
        self._next_report_time = -math.inf

    async def call[T](self, send: Callable[[], Awaitable[T]], max_retries: int) -> T:
        """Return the result of `send`, or raise its last `TransientError` after `max_retries` retries."""
        try:
            return await send()
        except TransientError as error:  # tenacity costs as much CPU time as a request, so it starts only here
            first_error = error
        async for attempt in AsyncRetrying(
            retry=retry_if_exception_type(TransientError),
            stop=stop_after_attempt(max_retries + 1),
            wait=compute_retry_delay,
            before_sleep=lambda state: self._report_delay(state, max_retries),
            reraise=True,
        ):
            with attempt:
                if attempt.retry_state.attempt_number == 1:
                    raise first_error
                result = await send()
        return result

    def _report_delay(self, state: RetryCallState, max_retries: int) -> None:
        now = time.monotonic()
        if now < self._next_report_time or now - state.start_time + state.upcoming_sleep < _MIN_REPORTED_DELAY:
            return
        self._next_report_time = now + _REPORT_INTERVAL
        _logger.warning(
            f"{self._model_name}: waiting {math.ceil(state.upcoming_sleep)} s before retry {state.attempt_number} "
            f"of {max_retries}, after {_get_error(state)}"
        )


def compute_retry_delay(state: RetryCallState) -> float:
    return _compute_backoff(state) + _get_error(state).retry_after


def _get_error(state: RetryCallState) -> TransientError:
    error = state.outcome.exception() if state.outcome else None
    assert isinstance(error, TransientError)
    return error
