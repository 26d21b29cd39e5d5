"""A spending limit that holds under concurrency: work reserves its maximum cost first, and is charged afterwards."""

import asyncio
import math
from collections.abc import Callable

from metamod.errors import UserError
from metamod.utils.text import format_dollars


class CostLimitError(UserError):
    """The next request could exceed `cost.limit`."""


class Budget:
    """All amounts are dollars. One event loop may use it at a time."""

    def __init__(self, limit: float = math.inf) -> None:
        self.limit = limit
        self.spent = 0.0
        self.unconfirmed = 0.0  # reserved for work that ended without reporting its cost; it counts as spent
        self._reserved, self._reservation_count = 0.0, 0
        self._released = asyncio.Event()

    @property
    def committed(self) -> float:
        return self.spent + self.unconfirmed + self._reserved

    async def reserve_amount(self, get_amount: Callable[[], float]) -> float:
        """Wait until the amount is available and reserve it. With no other reservation left, reserve what remains."""
        while self._reservation_count and self._get_available() < get_amount():
            await self._released.wait()
        reservation = min(get_amount(), self._get_available())
        self._reserved += reservation
        self._reservation_count += 1
        return reservation

    def release_reservation(self, reservation: float, spent: float = 0.0, unconfirmed: float = 0.0) -> None:
        self.spent += spent
        self.unconfirmed += unconfirmed
        self._reservation_count -= 1
        self._reserved = self._reserved - reservation if self._reservation_count else 0.0  # discards rounding errors
        self._released.set()
        self._released = asyncio.Event()  # an event is bound to one loop, and each stage has its own

    def format_spending(self) -> str:
        summary = f"spent {format_dollars(self.spent)} on new requests"
        if self.unconfirmed:
            summary += f", and up to {format_dollars(self.unconfirmed)} on requests that got no response"
        return summary

    def build_limit_error(self, request_cost: float) -> CostLimitError:
        """Return the error for a request of at most `request_cost` that the rest of the limit does not cover."""
        cause = f"cost.limit={self.limit:g} does not cover the next request, of up to {format_dollars(request_cost)}"
        if request_cost > self.limit:
            return CostLimitError(f"{cause}: raise cost.limit, or lower max_tokens")
        return CostLimitError(f"{cause}: finished work is kept, and a rerun may spend the limit again")

    def _get_available(self) -> float:
        return max(self.limit - self.committed, 0.0)
