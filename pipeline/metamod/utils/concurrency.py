"""`asyncio.gather` leaves the other tasks running when one fails, and `TaskGroup` wraps the error in a group."""

import asyncio
from collections.abc import Coroutine, Iterable
from typing import Any


async def gather_or_cancel[T](coroutines: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Return the results in order. The first error cancels the other tasks, and is raised unwrapped."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(coroutine) for coroutine in coroutines]
    except ExceptionGroup as failures:
        error = failures.exceptions[0]
        raise error from error.__cause__
    return [task.result() for task in tasks]
