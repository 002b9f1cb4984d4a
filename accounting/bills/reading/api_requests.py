"""What to ask OpenAI's and Anthropic's APIs for their costs and usage by day and model."""

from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

# The most days that any of these reports gives on one page.
_DAYS_ON_A_PAGE = "31"
Query = list[tuple[str, str]]


class Report(NamedTuple):
    path: str
    """From the provider's origin."""
    group_by: str


class CostApi(NamedTuple):
    usual_key_variable: str
    costs: Report
    usage: tuple[Report, ...]
    period: Callable[[datetime, datetime], Query]

    def query(self, report: Report, start: datetime, end: datetime) -> Query:
        """For the first page. Both times are midnights in UTC."""
        grouping = [("bucket_width", "1d"), ("limit", _DAYS_ON_A_PAGE), ("group_by[]", report.group_by)]
        return [*self.period(start, end), *grouping]


def _in_seconds(start: datetime, end: datetime) -> Query:
    return [("start_time", f"{start.timestamp():.0f}"), ("end_time", f"{end.timestamp():.0f}")]


def _in_rfc_3339(start: datetime, end: datetime) -> Query:
    return [("starting_at", f"{start:%Y-%m-%dT%H:%M:%SZ}"), ("ending_at", f"{end:%Y-%m-%dT%H:%M:%SZ}")]


COST_APIS = {
    "openai": CostApi(
        "OPENAI_ADMIN_KEY",
        Report("/v1/organization/costs", "line_item"),
        (Report("/v1/organization/usage/completions", "model"), Report("/v1/organization/usage/embeddings", "model")),
        _in_seconds,
    ),
    "anthropic": CostApi(
        "ANTHROPIC_ADMIN_KEY",
        Report("/v1/organizations/cost_report", "description"),
        (Report("/v1/organizations/usage_report/messages", "model"),),
        _in_rfc_3339,
    ),
}
"""By provider."""
