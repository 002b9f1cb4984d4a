"""What a rule's reader is given, and what it gives back."""

from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from tallygate.accounting.database.interface import Database
from tallygate.alerts.causes import Suspects
from tallygate.config import Config


class Scene(NamedTuple):
    database: Database
    config: Config
    now: datetime
    firing_since: Callable[[str], datetime | None]
    """When this rule's alert on a subject began, if it is firing."""


class View(NamedTuple):
    """A page of the dashboard, below `/ui`."""

    page: str = ""
    since: datetime | None = None
    filters: Mapping[str, str] = {}
    options: Mapping[str, str] = {}


class Reading(NamedTuple):
    subject: str
    is_firing: bool
    summary: str
    value: float | None
    view: View = View()
    suspects: Suspects | None = None
    """Looked into only when an alert starts."""


def in_words(length: timedelta) -> str:
    seconds = length.total_seconds()
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:.3g} s"
