"""A map of async work over a list of models: on Ray actors that load them, or in this process for endpoints."""

import asyncio
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import chain

import uvloop

from metamod.errors import UserError
from metamod.models import Model, ModelError, open_models, require_backend
from metamod.runtime.console import track_progress
from metamod.runtime.spending import SpendingController
from metamod.runtime.work_queue import Work, WorkQueue, run_work_item
from metamod.settings import RaySettings
from metamod.settings.models import ModelSettings
from metamod.utils.extras import require_extra
from metamod.utils.text import format_count

_ITEMS_PER_REQUEST_SLOT = 2  # so that no slot is idle while an item waits for the slowest reply of its round


class ErrorCounts(Counter[str]):
    """The number of failed debates by error message. Its `str` is the summary for the user."""

    def __str__(self) -> str:
        ((message, _),) = self.most_common(1)
        return f"{format_count(self.total(), 'debate')} failed, which a rerun tries again: {message}"


def map_with_models[Item, Result](
    specs: Sequence[ModelSettings],
    work: Work[Item, Result],
    items: Iterable[Item | None],
    ray_settings: RaySettings,
    *,
    label: str,
    total: int | None,
    on_result: Callable[[Item, Result], object],
    on_failure: Callable[[Item], object] | None = None,
    fail_fast: bool = False,
    format_note: Callable[[float], str] | None = None,
    models: list[Model] | None = None,
    spending: SpendingController | None = None,
) -> ErrorCounts:
    """Run `work` on each item with a model for each of `specs`, and count the items that raise `ModelError`.

    `work` and the items must pickle. `items` is read lazily, and None in it is an item that is already done. Models are
    opened only if there is work, and if `models` does not supply them. Callbacks run here, in order of completion.
    With `fail_fast`, the first failure raises `UserError`. Progress is shown unless `total` is None, with the text that
    `format_note` returns for the elapsed seconds. `spending` charges the requests, and may raise `CostLimitError`.
    """
    failures = ErrorCounts()
    with nullcontext() if total is None else track_progress(label, total) as bar:

        def iterate_pending_items() -> Iterator[Item]:
            for item in items:
                if item is not None:
                    yield item
                elif bar:
                    bar.advance()

        def handle_result(item: Item, result: Result | ModelError) -> None:
            if not isinstance(result, ModelError):
                on_result(item, result)
            elif fail_fast:
                raise UserError(f"{label}: a request to {specs[0].model} failed: {result}")
            else:
                failures[str(result)] += 1
                if on_failure:
                    on_failure(item)
            if bar:
                bar.advance(note=format_note(bar.elapsed) if format_note else "")

        pending_items = iterate_pending_items()
        if (first_item := next(pending_items, None)) is not None:
            queue = WorkQueue(chain([first_item], pending_items), handle_result, spending)
            if models is None:
                _run_queue(specs, work, queue, ray_settings)
            else:
                asyncio.run(queue.run_workers(partial(run_work_item, work, models), specs[0].concurrency))
    return failures


def _run_queue[Item, Result](
    specs: Sequence[ModelSettings], work: Work[Item, Result], queue: WorkQueue[Item, Result], ray_settings: RaySettings
) -> None:
    for spec in specs:
        require_backend(spec)
    worker_count = _ITEMS_PER_REQUEST_SLOT * max(spec.concurrency for spec in specs)
    if any(spec.backend == "transformers" for spec in specs):  # a batch ends at once, and fewer items finish sooner
        worker_count = math.ceil(worker_count / len(specs))

    async def run_in_process() -> None:
        async with open_models(specs) as models:
            await queue.run_workers(partial(run_work_item, work, models), worker_count)

    if ray_settings.address is None and all(spec.backend == "openai" and spec.replicas is None for spec in specs):
        uvloop.run(run_in_process())
    else:
        require_extra("local", "ray")
        from metamod.runtime.replicas import run_on_replicas

        run_on_replicas(specs, work, queue, worker_count, ray_settings)
