"""Turns a request into a page, a CSV file or a stored label."""

import logging
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

import jinja2

from tallygate.accounting.database.connect import LedgerOutOfReach, open_database
from tallygate.accounting.database.interface import (
    Database,
    DatabaseDamaged,
    DatabaseUnavailable,
    RowRefused,
    StatementRefused,
    explain_refusal,
)
from tallygate.accounting.errors import FlagAdvice, UserError
from tallygate.accounting.reports import figures
from tallygate.config import Config
from tallygate.dashboard import csv_file, legend, prose, zone_memory
from tallygate.dashboard.address import Address
from tallygate.dashboard.messages import Ask, Reply
from tallygate.dashboard.pages import (
    alerts,
    call,
    calls,
    caps,
    health,
    judged_answers,
    labels,
    overview,
    quality,
    review,
    runs,
    savings,
    tasks,
)
from tallygate.dashboard.panels import bills, incomplete_prices
from tallygate.dashboard.tables import Table, badge_words
from tallygate.dashboard.visit import PERIODS, NotFound, Page, Visit
from tallygate.evaluators.scores import legible

_log = logging.getLogger(__name__)
_PAGES: dict[str, Callable[[Visit], Page]] = {
    "/ui": overview.page,
    "/ui/alerts": alerts.page,
    "/ui/caps": caps.page,
    "/ui/savings": savings.page,
    "/ui/quality": quality.page,
    "/ui/quality/answers": judged_answers.page,
    "/ui/calls": calls.page,
    "/ui/tasks": tasks.listing,
    "/ui/tasks/steps": tasks.one,
    "/ui/review": review.page,
    "/ui/review/labels": labels.page,
    "/ui/runs": runs.listing,
    "/ui/runs/compare": runs.side_by_side,
}
# These take the last part of the path, which is an id.
_PAGES_OF_ONE: dict[str, Callable[[Visit, str], Page]] = {"/ui/calls": call.page, "/ui/runs": runs.one}
# Tables that are made by themselves for an export, so that it need not wait for the rest of a busy page.
_EXPORTS: dict[tuple[str, str], Callable[[Visit], Table]] = {
    ("/ui", "spend"): overview.whole_spend,
    ("/ui", "spenders"): overview.whole_spenders,
    ("/ui", "latency"): health.whole_latency,
    ("/ui", "errors"): health.whole_errors,
    ("/ui", "caps"): caps.table,
    ("/ui", "reasons"): health.whole_reasons,
    ("/ui", "incomplete"): incomplete_prices.table,
    ("/ui", "bills"): bills.table,
    ("/ui/caps", "caps"): caps.table,
    ("/ui/calls", "calls"): calls.every_call,
    ("/ui/tasks", "tasks"): tasks.every_task,
}


class _UnusableLedger(Exception):
    """The database answers, and this Tallygate cannot read its books there. Neither waiting nor another URL helps."""


class Site:
    """All the pages, over one ledger. Whatever goes wrong becomes a page that says why."""

    def __init__(self, config: Config, banner: str | None) -> None:
        self._config = config
        self._database: Database | None = None
        self._templates = jinja2.Environment(
            loader=jinja2.PackageLoader("tallygate.dashboard"),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )
        self._templates.globals |= {"figures": figures, "banner": banner, "periods": PERIODS, "legend": legend}
        self._templates.globals |= {"markdown": prose.rendered, "legible": legible, "badge_words": badge_words}
        self._templates.globals |= {"has_caps": bool(config.caps), "has_alerts": bool(config.alerts)}

    def answer(self, ask: Ask) -> Reply:
        try:
            address = Address.parse(ask.path, ask.query)
            return self._answer(Visit(self._config, self._opened(), address, ask.viewer, ask.cookies), ask)
        except (DatabaseUnavailable, LedgerOutOfReach) as error:
            self._disconnect()
            is_damaged = isinstance(error, DatabaseDamaged) or isinstance(error.__cause__, DatabaseDamaged)
            title = "The ledger is damaged" if is_damaged else "The database is away"
            return self._problem(HTTPStatus.SERVICE_UNAVAILABLE, ask, title, str(error))
        except _UnusableLedger as error:
            return self._fault(ask, "The ledger cannot be used", str(error))
        except (StatementRefused, RowRefused) as error:
            return self._fault(ask, "The ledger cannot be used", explain_refusal(error))
        except Exception:
            _log.exception("the dashboard could not draw %r", ask.path)
            return self._fault(ask, "This page broke", "the fault is Tallygate's, and its log says more")

    def _answer(self, visit: Visit, ask: Ask) -> Reply:
        try:
            if ask.form is not None:
                return review.post(visit, Address.parse("", ask.form.decode(errors="replace")))
            return zone_memory.redirect(visit) or self._view(visit)
        except NotFound as error:
            return self._problem(HTTPStatus.NOT_FOUND, ask, "Not found", str(error))
        except UserError as error:
            return self._mistake(visit, ask, error)

    def _view(self, visit: Visit) -> Reply:
        if table_name := visit.address.get("csv"):
            return csv_file.reply(visit, _table(visit, table_name))
        page = _page(visit)
        reply = self._html(HTTPStatus.OK, page.template, page.values | {"address": visit.address, "visit": visit})
        return reply._replace(headers=reply.headers | zone_memory.first_zone(visit))

    def _opened(self) -> Database:
        if self._database is None:
            try:
                self._database = open_database(self._config.database_location)
            except LedgerOutOfReach:
                raise
            except UserError as error:
                raise _UnusableLedger(str(error)) from error
        return self._database

    def _disconnect(self) -> None:
        if self._database:
            self._database.close()
        self._database = None

    def _mistake(self, visit: Visit, ask: Ask, error: UserError) -> Reply:
        """With every setting in a form, as it was typed. The page's links keep those that can be read."""
        message = error.without_flags if isinstance(error, FlagAdvice) else str(error)
        unreadable = visit.unreadable_settings()
        readable = Address(ask.path, tuple(visit.address.without(unreadable).but("csv", zone_memory.FORM_FIELD)))
        has_settings = ask.form is None and visit.address.pairs
        form = {"typed": visit.address if has_settings else None, "unreadable": unreadable}
        title = "That cannot be shown"
        return self._problem(HTTPStatus.BAD_REQUEST, ask, title, message, address=readable, visit=visit, **form)

    def _fault(self, ask: Ask, title: str, message: str) -> Reply:
        return self._problem(HTTPStatus.INTERNAL_SERVER_ERROR, ask, title, message)

    def _problem(self, status: int, ask: Ask, title: str, message: str, **more: Any) -> Reply:
        # The page of the top menu under which this one is.
        section = "/".join(ask.path.split("/")[:3])
        values = {
            "address": Address.parse(ask.path, ask.query),
            "viewer": ask.viewer,
            "title": title,
            "message": message,
            "status": status,
            "back": section if section in _PAGES else "/ui",
            "typed": None,
        }
        return self._html(status, "problem.html", values | more)

    def _html(self, status: int, template: str, values: dict[str, Any]) -> Reply:
        body = self._templates.get_template(template).render(values).encode(errors="replace")
        return Reply(status, {"Content-Type": "text/html; charset=utf-8"}, body)


def _page(visit: Visit) -> Page:
    path = visit.address.path
    if path in _PAGES:
        return _PAGES[path](visit)
    folder, _, name = path.rpartition("/")
    if folder in _PAGES_OF_ONE and name.isprintable():
        return _PAGES_OF_ONE[folder](visit, name)
    raise NotFound("there is no such page")


def _table(visit: Visit, name: str) -> Table:
    if export := _EXPORTS.get((visit.address.path, name)):
        return export(visit)
    tables = {value.name: value for value in _page(visit).values.values() if isinstance(value, Table)}
    if name not in tables:
        raise NotFound(f"this page has no table {name!r}")
    return tables[name]
