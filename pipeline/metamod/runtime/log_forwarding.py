"""Forwarding of the package's log messages from a Ray actor, whose output is hidden, to the driver's console."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from logging.handlers import QueueHandler

from ray.exceptions import RayError

from metamod.runtime.console import log_message


@contextmanager
def collect_logs() -> Iterator[asyncio.Queue[logging.LogRecord]]:
    """Queue the records that are logged on the actor's event loop."""
    records: asyncio.Queue[logging.LogRecord] = asyncio.Queue()
    logger, handler = logging.getLogger("metamod"), QueueHandler(records)
    logger.addHandler(handler)
    try:
        yield records
    finally:
        logger.removeHandler(handler)


@contextmanager
def forward_logs(read_message: Callable[[], Awaitable[str]], logged_messages: set[str]) -> Iterator[None]:
    """Print each message that is not yet in `logged_messages`, which all replicas share."""

    async def print_messages() -> None:
        with suppress(RayError):  # the caller detects a dead actor by its own requests
            while True:
                if (message := await read_message()) not in logged_messages:
                    logged_messages.add(message)
                    log_message(message)

    task = asyncio.create_task(print_messages())
    try:
        yield
    finally:
        task.cancel()
