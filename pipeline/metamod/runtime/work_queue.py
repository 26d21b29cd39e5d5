"""The queue of work items that all workers share, with a health check after many consecutive failures."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any, cast

from metamod.errors import UserError
from metamod.models.base import HEALTH_CHECK, Model, ModelError
from metamod.runtime.spending import MeteredItem, SpendingController
from metamod.utils.concurrency import gather_or_cancel

type Work[Item, Result] = Callable[[list[Model], Item], Awaitable[Result]]

_MAX_CONSECUTIVE_FAILURES = 50  # before a health check
_logger = logging.getLogger(__name__)


class _HealthCheck:
    """An item that `run_work_item` handles itself, so that it reaches the models wherever they run."""


class WorkQueue[Item, Result]:
    """Reads `items`, none of which is None, lazily. An item whose replica dies is queued again."""

    def __init__(
        self,
        items: Iterable[Item],
        on_result: Callable[[Item, Result | ModelError], None],
        spending: SpendingController | None = None,
    ) -> None:
        self._new_items, self._on_result, self._spending = iter(items), on_result, spending
        self._requeued_items: deque[Item] = deque()
        self._in_flight_count = self._consecutive_failures = self.finished_count = 0
        self._changed = asyncio.Event()
        self._health_check_lock = asyncio.Lock()
        self._has_passed_health_check = False

    async def run_workers(self, run_item: Callable[[Item], Awaitable[Result | ModelError]], worker_count: int) -> None:
        """Return when every item is finished, by these workers or by those of another call."""
        if self._spending:
            run_item = partial(self._spending.run_item, run_item)
        await gather_or_cancel(self._run_worker(run_item) for _ in range(worker_count))

    async def _run_worker(self, run_item: Callable[[Item], Awaitable[Result | ModelError]]) -> None:
        while (item := await self._take_item()) is not None:
            try:
                result = await run_item(item)
            except BaseException:
                self._requeued_items.append(item)
                raise
            finally:
                self._in_flight_count -= 1
                if self._requeued_items or not self._in_flight_count:
                    self._changed.set()
            self.finished_count += 1
            self._on_result(item, result)
            if isinstance(result, ModelError):
                self._consecutive_failures += 1
                await self._check_health(run_item, result)
            else:
                self._consecutive_failures = 0

    async def _take_item(self) -> Item | None:
        """Return None only when no item is in flight, as such an item may be queued again."""
        while True:
            item = self._requeued_items.popleft() if self._requeued_items else next(self._new_items, None)
            if item is not None:
                self._in_flight_count += 1
                return item
            if not self._in_flight_count:
                return None
            self._changed.clear()
            await self._changed.wait()

    async def _check_health(self, run_item: Callable[[Any], Awaitable[object]], last_error: ModelError) -> None:
        """After `_MAX_CONSECUTIVE_FAILURES`, raise `UserError` if the models fail a trivial request too.

        Consecutive failures alone prove nothing: a rerun starts with exactly the items that always fail.
        """
        if self._consecutive_failures < _MAX_CONSECUTIVE_FAILURES:
            return
        async with self._health_check_lock:
            if self._consecutive_failures < _MAX_CONSECUTIVE_FAILURES:
                return
            summary = f"{self._consecutive_failures} items failed in a row"
            if isinstance(error := await run_item(_HealthCheck()), ModelError):
                raise UserError(f"{summary}, and so did a health check: fix the cause and rerun to continue: {error}")
            if not self._has_passed_health_check:
                _logger.warning(f"{summary}; continuing, since a health check passed: {last_error}")
            self._consecutive_failures, self._has_passed_health_check = 0, True


async def run_work_item[Item, Result](work: Work[Item, Result], models: list[Model], item: Item) -> Result | ModelError:
    if isinstance(item, MeteredItem):
        return cast(Result, await item.run_work(partial(run_work_item, work), models))
    try:
        if isinstance(item, _HealthCheck):
            return cast(Result, await gather_or_cancel(model.generate(HEALTH_CHECK) for model in set(models)))
        return await work(models, item)
    except ModelError as error:
        return error
