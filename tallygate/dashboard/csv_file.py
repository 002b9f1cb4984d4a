"""A table as a download, which says if archived calls are missing from it."""

import io
from http import HTTPStatus

from tallygate.accounting.reports import archive_gaps
from tallygate.accounting.reports.spreadsheet import write_csv
from tallygate.dashboard.messages import Reply
from tallygate.dashboard.tables import Table
from tallygate.dashboard.visit import Visit

# These are not about the period's calls, or only about labelled ones, which are never archived.
_WHOLE_TABLES = ("caps", "bills")
_WHOLE_PAGES = ("/ui/alerts", "/ui/runs", "/ui/review", "/ui/calls/", "/ui/tasks/steps")


def reply(visit: Visit, table: Table) -> Reply:
    text = io.StringIO()
    write_csv(text, table.fields, table.records)
    name = f"tallygate-{table.name}"
    headers = {"Content-Type": "text/csv; charset=utf-8"}
    # A note among the rows would break their readers. So a person is told by the file's name, and a script by a header.
    if missing := _missing_from(visit, table):
        name += "-without-archived-calls"
        headers["X-Tallygate-Archived"] = missing
    headers["Content-Disposition"] = f'attachment; filename="{name}.csv"'
    # Without the byte-order mark, Excel garbles Chinese.
    return Reply(HTTPStatus.OK, headers, text.getvalue().encode("utf-8-sig", errors="replace"))


def _missing_from(visit: Visit, table: Table) -> str | None:
    if table.name in _WHOLE_TABLES or visit.address.path.startswith(_WHOLE_PAGES):
        return None
    if table.summed_by is None:
        return archive_gaps.of_rows(visit.database, visit.selection)
    return archive_gaps.of_sums(visit.database, visit.selection, table.summed_by)
