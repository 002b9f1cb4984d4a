"""One view of one page: the books, and the calls that its URL selects."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, NamedTuple

from tallygate.accounting.call import Call
from tallygate.accounting.database.interface import Database
from tallygate.accounting.durations import parse_duration
from tallygate.accounting.errors import UserError
from tallygate.accounting.ledger import named_periods
from tallygate.accounting.ledger.call_search import CallSearch
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.ledger.selection_text import parse_selection, spell_filter
from tallygate.accounting.ledger.tag_search import Tags, tags_in
from tallygate.accounting.reports import archive_gaps
from tallygate.config import Config
from tallygate.dashboard.address import Address
from tallygate.dashboard.messages import Viewer

# Those that have a tab. A URL may also give any other calendar period, or a length of time.
PERIODS = {
    "1h": "Last hour",
    "today": "Today",
    "yesterday": "Yesterday",
    "7d": "7 days",
    "30d": "30 days",
    "90d": "90 days",
    "this-month": "This month",
    "last-month": "Last month",
    "all": "All",
}
_DEFAULT_PERIOD = "30d"
_MOST_FILTERS = 30
_MOST_TAGS_OFFERED = 50
_MOST_VALUES_OFFERED = 20
_DIMENSIONS_OFFERED = ("model", "request_model", "user", "key", "upstream", "session", "kind", "outcome")
_YEARS = range(1970, 3000)


class NotFound(UserError):
    """The URL names a page, call or run that is not there."""


class Page(NamedTuple):
    """A template, and what to fill it with."""

    template: str
    values: dict[str, Any]
    """Each `Table` among them can be had as CSV."""


@dataclass
class Visit:
    """What a page is drawn from. Each property is worked out once, so that all of its panels agree."""

    config: Config
    database: Database
    address: Address
    viewer: Viewer = field(default_factory=Viewer)
    cookies: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def now(self) -> datetime:
        return datetime.now(UTC)

    @cached_property
    def period(self) -> str | None:
        """None if the URL gives its own times."""
        if self.address.get("since") or self.address.get("until"):
            return None
        period = named_periods.proper_name(self.address.get("period") or _DEFAULT_PERIOD)
        if period not in (*PERIODS, *named_periods.CALENDAR_PERIODS) and not parse_duration(period):
            raise UserError(f"there is no period {period!r}; use {', '.join(PERIODS)}, or give since and until")
        return period

    @cached_property
    def selection(self) -> Selection:
        address = self.address
        filters = address.every("where")
        if len(filters) > _MOST_FILTERS:
            raise UserError(f"a page takes at most {_MOST_FILTERS} filters")
        since = None if self.period == "all" else self.period or address.get("since")
        selection = parse_selection(since, address.get("until"), address.get("tz"), filters, self.now)
        if self.period and self.period in named_periods.CALENDAR_PERIODS:
            _, end = named_periods.bounds(self.period, selection.zone, self.now)
            selection = replace(selection, until=end)
        if any(moment and moment.year not in _YEARS for moment in (selection.since, selection.until)):
            raise UserError(f"a time must be in the years {_YEARS[0]} to {_YEARS[-1]}")
        return self.within_limits(selection)

    def unreadable_settings(self) -> list[tuple[str, str]]:
        """The parameters that would be refused even if each came alone."""
        return [pair for pair in self.address.pairs if not self._can_select(pair)]

    def _can_select(self, pair: tuple[str, str]) -> bool:
        try:
            return bool(replace(self, address=Address(self.address.path, (pair,))).selection)
        except UserError:
            return False

    def within_limits(self, selection: Selection) -> Selection:
        """Only the calls that the viewer may see. Every query of a page goes through this."""
        limits = {f"tag:{name}": value for name, value in self.viewer.tags.items()}
        for dimension, value in limits.items():
            if value not in selection.filters.get(dimension, [value]):
                raise UserError(f"this key may see only the calls where {dimension}={value}")
        return replace(selection, filters={**selection.filters, **{name: [value] for name, value in limits.items()}})

    def may_see(self, call: Call) -> bool:
        return self.viewer.tags.items() <= call.tags.items()

    @property
    def is_export(self) -> bool:
        return self.address.get("csv") is not None

    @property
    def reads_all(self) -> bool:
        """Whether the limits that keep a page quick are lifted. A file cannot say that it was cut, so it never is."""
        return self.is_export or self.address.get("whole") is not None

    @cached_property
    def first_call_at(self) -> datetime | None:
        return CallSearch(self.database).first_time()

    @cached_property
    def archive_notice(self) -> str | None:
        return archive_gaps.of_page(self.database, self.selection)

    @cached_property
    def _tags(self) -> Tags:
        return tags_in(self.database, self.selection, self.viewer.tags)

    @cached_property
    def tag_dimensions(self) -> list[str]:
        """For menus: the tags of the period's calls, whatever the filters, as far as the viewer may see them."""
        return [f"tag:{name}" for name in sorted(self._tags.values)[:_MOST_TAGS_OFFERED]]

    @property
    def offers_every_tag(self) -> bool:
        return self._tags.is_whole and len(self._tags.values) <= _MOST_TAGS_OFFERED

    @property
    def filters_offered(self) -> list[str]:
        """The beginning of a filter on each dimension, and whole ones for the tags that have few values."""
        offered = [f"{dimension}=" for dimension in (*_DIMENSIONS_OFFERED, *self.tag_dimensions)]
        for dimension in self.tag_dimensions:
            values = self._tags.values[dimension.removeprefix("tag:")]
            if len(values) <= _MOST_VALUES_OFFERED:
                offered += [spell_filter(dimension, value) for value in sorted(values)]
        return offered

    def clock(self, moment: datetime | str, form: str = "%Y-%m-%d %H:%M") -> str:
        """A moment as it reads in the page's time zone."""
        if isinstance(moment, str):
            moment = datetime.fromisoformat(moment)
        return moment.astimezone(self.selection.zone).strftime(form)
