"""Turns a request into a page, a CSV file or a stored label."""

import io
import logging
from collections.abc import Callable
from typing import Any

import jinja2

from tallygate.accounting.database.connect import open_database
from tallygate.accounting.database.interface import Database, DatabaseUnavailable
from tallygate.accounting.errors import UserError
from tallygate.accounting.reports import figures
from tallygate.accounting.reports.spreadsheet import write_csv
from tallygate.config import Config
from tallygate.dashboard.address import Address
from tallygate.dashboard.messages import Ask, Reply
from tallygate.dashboard.pages import call, calls, overview, quality, review, runs
from tallygate.dashboard.tables import Table
from tallygate.dashboard.visit import PERIODS, NotFound, Page, Visit

_log = logging.getLogger(__name__)
_PAGES: dict[str, Callable[[Visit], Page]] = {
    "/ui": overview.page,
    "/ui/quality": quality.page,
    "/ui/calls": calls.page,
    "/ui/review": review.page,
    "/ui/runs": runs.listing,
    "/ui/runs/compare": runs.side_by_side,
}
_PAGES_OF_ONE: dict[str, Callable[[Visit, str], Page]] = {"/ui/calls": call.page, "/ui/runs": runs.one}


class Site:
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
            return self._answer(Visit(self._config, self._opened(), address), ask.form)
        except NotFound as error:
            return self._problem(404, address, "Not found", str(error))
        except UserError as error:
            return self._problem(400, address, "That cannot be shown", str(error))
        except DatabaseUnavailable as error:
            if self._database:
                self._database.close()
            self._database = None
            return self._problem(503, address, "The database is away", str(error))
        except Exception:
            _log.exception("the dashboard could not draw %r", ask.path)
            return self._problem(500, address, "This page broke", "the fault is Tallygate's, and its log says more")

    def _answer(self, visit: Visit, form: bytes | None) -> Reply:
        address = visit.address
        if form is not None:
            return Reply(303, {"Location": review.store_label(visit, Address.parse("", form.decode(errors="replace")))})
        folder, _, name = address.path.rpartition("/")
        if address.path in _PAGES:
            page = _PAGES[address.path](visit)
        elif folder in _PAGES_OF_ONE and name.isprintable():
            page = _PAGES_OF_ONE[folder](visit, name)
        else:
            raise NotFound("there is no such page")
        if wanted := address.get("csv"):
            return _csv(page, wanted)
        return self._html(200, page.template, page.values | {"address": address, "visit": visit})

    def _opened(self) -> Database:
        if self._database is None:
            try:
                self._database = open_database(self._config.database_location)
            except UserError as error:
                raise DatabaseUnavailable(str(error)) from error
        return self._database

    def _problem(self, status: int, address: Address, title: str, message: str) -> Reply:
        values = {"address": address, "title": title, "message": message, "status": status}
        return self._html(status, "problem.html", values | {"back": address.path if address.path in _PAGES else "/ui"})

    def _html(self, status: int, template: str, values: dict[str, Any]) -> Reply:
        body = self._templates.get_template(template).render(values).encode(errors="replace")
        return Reply(status, {"Content-Type": "text/html; charset=utf-8"}, body)


def _csv(page: Page, name: str) -> Reply:
    tables = {value.name: value for value in page.values.values() if isinstance(value, Table)}
    if name not in tables:
        raise NotFound(f"this page has no table {name!r}")
    text = io.StringIO()
    write_csv(text, tables[name].fields, tables[name].records)
    headers = {
        "Content-Type": "text/csv; charset=utf-8",
        "Content-Disposition": f'attachment; filename="tallygate-{name}.csv"',
    }
    # Without the byte-order mark, Excel garbles Chinese.
    return Reply(200, headers, text.getvalue().encode("utf-8-sig", errors="replace"))
