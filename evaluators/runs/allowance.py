"""Decides whether a run may make its next paid call."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from decimal import Decimal

from tallygate.evaluators.judges.chat_model import ModelError, current_errand

_CLIENT_CLOSED_REQUEST = 499


class Stopped(ModelError):
    """The call was not made, because the run has reached its limit or was interrupted."""

    def __init__(self) -> None:
        super().__init__(_CLIENT_CLOSED_REQUEST, "the run was stopped")


class Allowance:
    """Keeps a run within its cost limit.

    Calls run side by side while their upper bounds fit under the limit. Near it they go one at a time, for as long as
    the dearest call so far would still fit.
    """

    def __init__(self, limit: Decimal | None = None) -> None:
        self.limit = limit
        self.spent = Decimal(0)
        self.stopped_by: str | None = None
        # The amount set aside for each call under way.
        self._holds: list[Decimal] = []
        # The most that a call to each model has cost.
        self._dearest: dict[str, Decimal] = {}
        self._changed = asyncio.Condition()

    def resume(self, costs: Iterable[str | None]) -> None:
        """The limit is on the whole run, with what it spent before it was stopped."""
        self.spent += _total(costs)

    @asynccontextmanager
    async def room_for(self, model: str, upper_bound: Decimal) -> AsyncIterator[None]:
        """Waits until a call may be made, or raises Stopped. What the block spends is read from the current errand."""
        hold = await self._take_hold(model, upper_bound)
        errand = current_errand.get()
        calls = errand.calls if errand else []
        calls_before = len(calls)
        try:
            yield
        finally:
            cost = _total(call.cost for call in calls[calls_before:])
            await self._settle(model, hold, cost)

    async def _take_hold(self, model: str, upper_bound: Decimal) -> Decimal:
        async with self._changed:
            await self._changed.wait_for(lambda: self._may_go_now(model, upper_bound))
            if not self.stopped_by and self._is_used_up(model):
                self.stopped_by = "max_cost"
            if self.stopped_by:
                raise Stopped
            hold = self._hold_for(model, upper_bound)
            self._holds.append(hold)
            return hold

    async def _settle(self, model: str, hold: Decimal, cost: Decimal) -> None:
        self.spent += cost
        self._dearest[model] = max(cost, self._dearest.get(model, cost))
        self._holds.remove(hold)
        async with self._changed:
            self._changed.notify_all()

    def _may_go_now(self, model: str, upper_bound: Decimal) -> bool:
        if self.limit is None or not self._holds:
            return True
        # Until one call has shown what this model costs, its bound is only a guess.
        if model not in self._dearest:
            return False
        return self._committed() + self._hold_for(model, upper_bound) <= self.limit

    def _is_used_up(self, model: str) -> bool:
        if self.limit is None:
            return False
        return self.spent >= self.limit or self._committed() + self._dearest.get(model, 0) > self.limit

    def _hold_for(self, model: str, upper_bound: Decimal) -> Decimal:
        return max(upper_bound, self._dearest.get(model, upper_bound))

    def _committed(self) -> Decimal:
        return self.spent + sum(self._holds)


def _total(costs: Iterable[str | None]) -> Decimal:
    return sum((Decimal(cost or 0) for cost in costs), Decimal(0))
