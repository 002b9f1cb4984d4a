"""What a process makes of a config: whether it takes calls, and how many answers it judges at once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tallygate.config import Config
from tallygate.evaluators.settings import EvaluationSettings
from tallygate.service.gateway import Gateway

if TYPE_CHECKING:
    from tallygate.evaluators.panel import Seat


@dataclass(frozen=True)
class Role:
    name: str
    """For the log."""
    concurrency: Callable[[Config], int]
    takes_calls: bool = True

    def seat(self, gateway: Gateway) -> list[Seat]:
        if not self.concurrency(gateway.config):
            return []
        from tallygate.service.evaluation.judges import seat_evaluators  # most proxies have no judge

        return seat_evaluators(gateway)

    def evaluation(self, config: Config) -> EvaluationSettings:
        return config.evaluation.model_copy(update={"concurrency": self.concurrency(config)})


def _as_configured(config: Config) -> int:
    return config.evaluation.concurrency if config.evaluation.judges_answers else 0


PROXY = Role("the proxy", _as_configured)


def worker_role(number: int) -> Role:
    # One worker judges, so that a local judge is loaded once.
    return Role(f"worker {number}", _as_configured if number == 0 else lambda config: 0)
