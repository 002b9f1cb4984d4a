"""Decides whether a run may make its next paid call."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from decimal import Decimal

from tallygate.evaluators.judges.chat_model import ModelError, current_errand


class Stopped(ModelError):
    def __init__(self) -> None:
        super().__init__(499, "the run was stopped")


class Allowance:
    """Calls run side by side while their upper bounds fit under the limit. Near it they go one at a time, for as
    long as the dearest call so far would still fit."""

    def __init__(self, limit: Decimal | None = None) -> None:
        self.limit = limit
        self.spent = Decimal(0)
        self.stopped_by: str | None = None
        self._held: list[Decimal] = []
        self._dearest: dict[str, Decimal] = {}
        self._changed = asyncio.Condition()

    def resume(self, costs: Iterable[str | None]) -> None:
        """The limit is on the whole run, with what it spent before it was stopped."""
        self.spent += sum(Decimal(cost or 0) for cost in costs)

    @asynccontextmanager
    async def room_for(self, model: str, upper_bound: Decimal) -> AsyncIterator[None]:
        async with self._changed:
            await self._changed.wait_for(lambda: not self._held or self._fits(model, upper_bound))
            if self.limit is not None and (self.spent >= self.limit or not self._fits(model, Decimal(0), alone=True)):
                self.stopped_by = self.stopped_by or "max_cost"
            if self.stopped_by:
                raise Stopped
            self._held.append(hold := max(upper_bound, self._dearest.get(model, upper_bound)))
        errand = current_errand.get()
        calls_before = len(errand.calls) if errand else 0
        try:
            yield
        finally:
            cost = sum(
                (Decimal(call.cost or 0) for call in (errand.calls[calls_before:] if errand else ())), Decimal(0)
            )
            self.spent += cost
            self._dearest[model] = max(cost, self._dearest.get(model, cost))
            self._held.remove(hold)
            async with self._changed:
                self._changed.notify_all()

    def _fits(self, model: str, upper_bound: Decimal, alone: bool = False) -> bool:
        if self.limit is None:
            return True
        # Until one call has shown what this model costs, its bound is only a guess.
        is_tried = alone or model in self._dearest
        return is_tried and self.spent + sum(self._held) + max(upper_bound, self._dearest.get(model, 0)) <= self.limit
