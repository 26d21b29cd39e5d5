"""Enforces `cost.limit` on work items, wherever their models run.

The driver reserves an allowance for each item, and the item's worker meters its requests against that allowance. An
item that exhausts it is suspended with its responses stored, so no request is paid for twice.
"""

import math
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from metamod.errors import UserError
from metamod.models.base import Completion, Model, ReplyScores
from metamod.models.budget import Budget, CostLimitError
from metamod.models.metering import Meter, Response
from metamod.runtime.console import log_message
from metamod.runtime.jsonl import JsonlStore
from metamod.settings.cost import Price
from metamod.settings.models import ModelSettings

_RESPONSES_FILE_NAME = ".suspended_responses"  # without .jsonl, which would make it a file of a rollout's debates
_ALLOWANCE_FACTOR = 1.5  # times the highest peak cost of an item so far
_command_budget: ContextVar[Budget] = ContextVar("budget")


def get_command_budget() -> Budget:
    return _command_budget.get(None) or Budget()


@contextmanager
def open_command_budget() -> Iterator[None]:
    """Share one budget among all stages and sweep jobs in the block, and report what it spent."""
    token = _command_budget.set(budget := Budget())
    try:
        yield
    finally:
        _command_budget.reset(token)
        if budget.spent or budget.unconfirmed:
            log_message(f"cost: {budget.format_spending()}")


class _ItemReport(NamedTuple):
    result: Any  # or the `UserError` that ended the item
    spent: float
    unconfirmed: float
    excess_cost: float
    peak_cost: float
    refused_cost: float
    responses: dict[str, Response]  # empty unless the item is suspended


@dataclass(frozen=True)
class MeteredItem:
    item: Any
    allowance: float
    excess_cost: float
    specs: Sequence[ModelSettings]
    prices: Sequence[Price]
    stored_responses: Mapping[str, Response]

    async def run_work(self, work: Callable[[list[Model], Any], Awaitable[Any]], models: list[Model]) -> _ItemReport:
        budget, responses = Budget(self.allowance), dict[str, Response]()
        meter = Meter(budget, self.stored_responses, responses, self.excess_cost)
        try:
            result = await work(meter.wrap_models(models, self.specs, self.prices), self.item)
        except UserError as error:
            result = error
        costs = budget.spent, budget.unconfirmed, meter.excess_cost, meter.peak_cost, meter.refused_cost
        return _ItemReport(result, *costs, responses if isinstance(result, CostLimitError) else {})


class SpendingController:
    """Starts an item only once its allowance is reserved, so that a limit leaves few items incomplete."""

    def __init__(self, specs: Sequence[ModelSettings], prices: Sequence[Price], stage_directory: Path) -> None:
        self._specs, self._prices, self._budget = specs, prices, get_command_budget()
        self._store: JsonlStore[tuple[str, Response]] = JsonlStore(
            stage_directory / _RESPONSES_FILE_NAME, tuple[str, Completion | ReplyScores]
        )
        self._responses = dict(iter(self._store))
        self._peak_cost: float | None = None  # until it is known, one item runs alone with the whole budget
        self._excess_cost = 0.0
        self._limit_error: CostLimitError | None = None

    @classmethod
    def create_if_needed(
        cls, specs: Sequence[ModelSettings], prices: Sequence[Price] | None, stage_directory: Path
    ) -> SpendingController | None:
        """Without `prices`, a controller is needed only to reuse the responses of suspended items."""
        if prices is None and not (stage_directory / _RESPONSES_FILE_NAME).exists():
            return None
        return cls(specs, prices or [Price(0, 0)] * len(specs), stage_directory)

    async def run_item(self, send_item: Callable[[Any], Awaitable[Any]], item: Any) -> Any:
        """Return the result of `item`, or raise `CostLimitError` once no other item is in flight."""
        while True:
            reservation = await self._budget.reserve_amount(self._get_reservation)
            if self._limit_error:
                self._budget.release_reservation(reservation)
                raise self._limit_error
            is_exclusive = reservation < self._get_reservation()  # it has all that remains
            report = await self._send_metered_item(send_item, item, reservation)
            if isinstance(report.result, CostLimitError):
                self._store_responses(report.responses)
                if is_exclusive:
                    self._limit_error = self._budget.build_limit_error(report.refused_cost)
            elif isinstance(report.result, UserError):
                raise report.result
            else:
                return report.result

    def _get_reservation(self) -> float:
        if math.isinf(self._budget.limit):
            return 0.0
        return math.inf if self._peak_cost is None else _ALLOWANCE_FACTOR * self._peak_cost

    async def _send_metered_item(
        self, send_item: Callable[[Any], Awaitable[_ItemReport]], item: Any, reservation: float
    ) -> _ItemReport:
        allowance = math.inf if math.isinf(self._budget.limit) else reservation
        try:
            report = await send_item(
                MeteredItem(item, allowance, self._excess_cost, self._specs, self._prices, self._responses)
            )
        except BaseException:  # it was cancelled or its replica died, so its cost is unknown
            self._budget.release_reservation(reservation, unconfirmed=reservation)
            raise
        self._budget.release_reservation(reservation, report.spent, report.unconfirmed)
        self._peak_cost = max(self._peak_cost or 0.0, report.peak_cost)
        self._excess_cost = max(self._excess_cost, report.excess_cost)
        return report

    def _store_responses(self, responses: Mapping[str, Response]) -> None:
        if responses:
            self._responses |= responses
            with self._store.open_appender() as append:
                for entry in responses.items():
                    append(entry)
