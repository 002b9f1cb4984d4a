"""Turns a request into a page, a CSV file or a stored label."""

import io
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
from tallygate.accounting.errors import UserError
from tallygate.accounting.reports import figures
from tallygate.accounting.reports.spreadsheet import write_csv
from tallygate.config import Config
from tallygate.dashboard.address import Address
from tallygate.dashboard.messages import Ask, Reply
from tallygate.dashboard.pages import (
    call,
    calls,
    health,
    judged_answers,
    overview,
    quality,
    review,
    runs,
    savings,
    tasks,
)
from tallygate.dashboard.tables import Table
from tallygate.dashboard.visit import PERIODS, NotFound, Page, Visit

_log = logging.getLogger(__name__)
_PAGES: dict[str, Callable[[Visit], Page]] = {
    "/ui": overview.page,
    "/ui/savings": savings.page,
    "/ui/quality": quality.page,
    "/ui/quality/answers": judged_answers.page,
    "/ui/calls": calls.page,
    "/ui/tasks": tasks.listing,
    "/ui/tasks/steps": tasks.one,
    "/ui/review": review.page,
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
    ("/ui", "caps"): health.caps,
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
        self._templates.globals |= {"figures": figures, "banner": banner, "periods": PERIODS}

    def answer(self, ask: Ask) -> Reply:
        address = Address.parse(ask.path, ask.query)
        try:
            return self._answer(Visit(self._config, self._opened(), address, ask.viewer, ask.cookies), ask.form)
        except NotFound as error:
            return self._problem(HTTPStatus.NOT_FOUND, address, "Not found", str(error))
        except (DatabaseUnavailable, LedgerOutOfReach) as error:
            self._disconnect()
            is_damaged = isinstance(error, DatabaseDamaged) or isinstance(error.__cause__, DatabaseDamaged)
            title = "The ledger is damaged" if is_damaged else "The database is away"
            return self._problem(HTTPStatus.SERVICE_UNAVAILABLE, address, title, str(error))
        except UserError as error:
            return self._problem(HTTPStatus.BAD_REQUEST, address, "That cannot be shown", str(error))
        except _UnusableLedger as error:
            return self._fault(address, "The ledger cannot be used", str(error))
        except (StatementRefused, RowRefused) as error:
            return self._fault(address, "The ledger cannot be used", explain_refusal(error))
        except Exception:
            _log.exception("the dashboard could not draw %r", ask.path)
            return self._fault(address, "This page broke", "the fault is Tallygate's, and its log says more")

    def _answer(self, visit: Visit, form: bytes | None) -> Reply:
        if form is not None:
            return review.post(visit, Address.parse("", form.decode(errors="replace")))
        if table_name := visit.address.get("csv"):
            return _csv(_table(visit, table_name))
        page = _page(visit)
        return self._html(HTTPStatus.OK, page.template, page.values | {"address": visit.address, "visit": visit})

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

    def _fault(self, address: Address, title: str, message: str) -> Reply:
        return self._problem(HTTPStatus.INTERNAL_SERVER_ERROR, address, title, message)

    def _problem(self, status: int, address: Address, title: str, message: str) -> Reply:
        back = address.path if address.path in _PAGES else "/ui"
        values = {"address": address, "title": title, "message": message, "status": status, "back": back}
        return self._html(status, "problem.html", values)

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


def _csv(table: Table) -> Reply:
    text = io.StringIO()
    write_csv(text, table.fields, table.records)
    headers = {
        "Content-Type": "text/csv; charset=utf-8",
        "Content-Disposition": f'attachment; filename="tallygate-{table.name}.csv"',
    }
    # Without the byte-order mark, Excel garbles Chinese.
    return Reply(HTTPStatus.OK, headers, text.getvalue().encode("utf-8-sig", errors="replace"))
