"""The dearest tasks, what a task costs, and one task's steps."""

from collections import Counter
from datetime import datetime, timedelta

from tallygate.accounting.call import LOOP
from tallygate.accounting.errors import UserError
from tallygate.accounting.ledger.call_store import CallStore
from tallygate.accounting.ledger.selection import PERIOD_FORMATS, Selection, check_dimension
from tallygate.accounting.ledger.selection_text import spell_filter
from tallygate.accounting.ledger.task_search import Order, TaskSearch
from tallygate.accounting.record import Record
from tallygate.accounting.reports import archive_gaps, figures, task_list, task_report
from tallygate.dashboard import drill_down, scope
from tallygate.dashboard.scope import Scope
from tallygate.dashboard.tables import Cell, Column, Table, badge, tokens_cell, who_cell
from tallygate.dashboard.trouble import Trouble, record_for, trouble_of
from tallygate.dashboard.visit import NotFound, Page, Visit

_SHOWN = 50
_MOST_STEPS_SHOWN = 1000
_MOST_EXPORTED = 50_000
_SAMPLED_CALLS = 20_000
_ORDERS: dict[str, Order] = {"dearest": "cost", "longest": "calls", "latest": "time", "looped": "cost"}


def link_to(visit: Visit, task: str) -> str:
    """In the query, as a task's name may hold anything."""
    return visit.address.to("/ui/tasks/steps", id=task)


def listing(visit: Visit) -> Page:
    only = _only(visit)

    # A rare filter would read the whole period.
    is_narrowed = visit.selection.filters or visit.address.get("match")
    shown = scope.for_calls(visit, visit.selection) if is_narrowed else Scope(visit.selection)
    tasks = _found(visit, shown.selection, _SHOWN)
    records = list(task_list.task_records(visit.database, tasks, visit.viewer.tags))
    dimensions = [*visit.tag_dimensions, "model", "user", "key", "prompt"]
    by = check_dimension(visit.address.get("by") or dimensions[0])
    values = {
        "tasks": Table("tasks", task_list.FIELDS, records, _columns(visit)),
        "per_task": _per_task(visit, shown, by),
        "by": by,
        "dimensions": list(dict.fromkeys([*dimensions, by])),
        "only": only,
        "sorts": list(_ORDERS),
        "scope": shown,
        "cut_by_archive": archive_gaps.of_tasks(visit.database, visit.selection),
    }
    return Page("tasks.html", values)


def every_task(visit: Visit) -> Table:
    tasks = _found(visit, visit.selection, _MOST_EXPORTED + 1)
    if len(tasks) > _MOST_EXPORTED:
        raise UserError(
            f"more than {_MOST_EXPORTED:,} tasks match, which is too many to download here; choose a shorter period, "
            "add a filter, or use `tallygate tasks`, which can write them all"
        )
    return Table("tasks", task_list.FIELDS, list(task_list.task_records(visit.database, tasks, visit.viewer.tags)))


def one(visit: Visit) -> Page:
    try:
        task = task_list.task_with_steps(visit.database, visit.address.get("id") or "(none)", visit.viewer.tags)
    except UserError as error:
        raise NotFound(str(error)) from None
    values = {
        "task": task,
        "name": task_list.short_id(task["task"]),
        "cost": task_list.cost_in_words(task),
        "calls_link": _link_to_calls(visit, task),
        "looped_link": _link_to_calls(visit, task, only="looped"),
        "dearest_link": _link_to_calls(visit, task, sort="cost"),
        "trouble": _trouble(visit, task),
        "cut_by_archive": _cut_by_archive(visit, task),
        "tools": task_list.tools_in_words(task),
        "steps": Table("steps", task_list.STEP_FIELDS, task["steps"], _step_columns(visit, task), _MOST_STEPS_SHOWN),
    }
    return Page("task.html", values)


def _cut_by_archive(visit: Visit, task: Record) -> str | None:
    began = datetime.fromisoformat(task["started_at"])
    return archive_gaps.of_tasks(visit.database, visit.within_limits(Selection(began, began + timedelta(seconds=1))))


def _link_to_calls(visit: Visit, task: Record, **more: str) -> str:
    """All of them, whatever the page's period and filters, as the task's figures are of all."""
    of_task = spell_filter("task", task["task"])
    return visit.address.to("/ui/calls", where=of_task, period="all", since=None, until=None, **more)


def _trouble(visit: Visit, task: Record) -> Trouble | None:
    """That of its last step."""
    last = CallStore(visit.database).get(task["steps"][-1]["id"])
    return trouble_of(record_for(visit.viewer, last)) if last else None


def _found(visit: Visit, selection: Selection, most: int) -> list[str]:
    only, match = _only(visit), visit.address.get("match")
    if match not in (None, "first"):
        raise UserError(f"`match` cannot be {match!r}; use first, or leave it out")
    search = TaskSearch(visit.database, visit.viewer.tags)
    return search.first(selection, _ORDERS[only], most, only == "looped", by_first_call=bool(match))


def _only(visit: Visit) -> str:
    only = visit.address.get("only") or "dearest"
    if only not in _ORDERS:
        raise UserError(f"`only` cannot be {only!r}; use {', '.join(_ORDERS)}")
    return only


def _per_task(visit: Visit, shown: Scope, by: str) -> Table:
    most_calls = None if visit.reads_all else _SAMPLED_CALLS
    rows = task_report.task_report(visit.database, shown.selection, [by], most_calls, visit.viewer.tags).rows
    rows_of_name = Counter(row[by] for row in rows)

    def link(row: Record, path: str, only: str | None = None) -> str | None:
        if by in PERIOD_FORMATS:
            return None
        calls = drill_down.narrowed(shown.selection, drill_down.exactly(by), row[by])
        if rows_of_name[row[by]] > 1:
            calls = drill_down.narrowed(calls, "currency", row["currency"])
        return drill_down.link(visit, calls, path, only=only, match="first" if path == "/ui/tasks" else None)

    def name(row: Record) -> Cell:
        return Cell(row[by] or "(none)", link(row, "/ui/calls"), None if row["currency"] else "free or unpriced")

    def tasks(row: Record, field: str, only: str) -> Cell:
        return Cell(f"{row[field]:,}", link(row, "/ui/tasks", only) if row[field] else None)

    def amount(field: str) -> Column:
        def show(row: Record) -> Cell:
            return Cell(figures.amount(row[field]), link(row, "/ui/tasks", "dearest"), row["currency"])

        heading = {"cost_p50": "Median", "cost_p95": "p95", "cost_mean": "Mean"}[field]
        return Column(heading, show, is_minor=heading == "Mean")

    columns = [
        Column(by, name, "name"),
        Column("Tasks", lambda row: tasks(row, "tasks", "latest")),
        Column("Looped", lambda row: tasks(row, "looped_tasks", "looped"), is_minor=True),
        Column("Median calls", lambda row: tasks(row, "calls_p50", "longest"), is_minor=True),
        *map(amount, ("cost_p50", "cost_p95", "cost_mean")),
    ]
    rows.sort(key=lambda row: -row["calls"])
    return Table("per-task", (by, *task_report.FIELDS), rows, columns, most_shown=10)


def _columns(visit: Visit) -> list[Column]:
    return [
        Column(
            "Started",
            lambda task: Cell(visit.clock(task["started_at"], "%b %d %H:%M"), link_to(visit, task["task"])),
            "word",
        ),
        Column("Session, user and tags", lambda task: who_cell(task, "session", "user"), "name", is_minor=True),
        Column("Tools", task_list.tools_in_words, "name", is_minor=True),
        Column("Outcome", lambda task: badge(LOOP if task["looped"] else task["outcome"]), "word"),
        Column("Calls", lambda task: Cell(f"{task['calls']:,}", _link_to_calls(visit, task))),
        Column("Tokens", lambda task: tokens_cell(task["total_tokens"], task["estimated_calls"]), is_minor=True),
        Column("Took", lambda task: figures.milliseconds(task["duration_ms"]), is_minor=True),
        Column("Cost", lambda task: Cell(task_list.cost_in_words(task), _link_to_calls(visit, task, sort="cost"))),
    ]


def _step_columns(visit: Visit, task: Record) -> list[Column]:
    longest = max(step["prompt_tokens"] or 0 for step in task["steps"])

    def tokens(step: Record, field: str) -> str:
        return tokens_cell(step[field], step["usage_source"] == "estimated")

    def prompt(step: Record) -> Cell:
        return Cell(tokens(step, "prompt_tokens"), bar=(step["prompt_tokens"] or 0) / (longest or 1))

    def ending(step: Record) -> str:
        trouble = trouble_of(step | {"error_message": None})
        if trouble is None:
            return task_list.ending_in_words(step)
        return ": ".join(filter(None, [trouble.headline, trouble.code]))

    def mark(step: Record) -> Cell | str:
        if step["outcome"] != "ok":
            return badge(step["outcome"])
        return badge(LOOP) if LOOP in step["flags"] else ""

    return [
        Column("Step", lambda step: Cell(str(step["step"]), visit.address.to(f"/ui/calls/{step['id']}")), "word"),
        Column("Then", ending, "name"),
        Column("Trouble", mark, "word"),
        Column("Prompt tokens", prompt),
        Column(
            "Grew", lambda step: "" if step["prompt_growth"] is None else f"{step['prompt_growth']:+,}", is_minor=True
        ),
        Column("Cached", lambda step: figures.count(step["cache_read_tokens"]), is_minor=True),
        Column("Tokens out", lambda step: tokens(step, "completion_tokens"), is_minor=True),
        Column("Took", lambda step: figures.milliseconds(step["duration_ms"]), is_minor=True),
        Column("Cost", figures.cost_of_call),
    ]
