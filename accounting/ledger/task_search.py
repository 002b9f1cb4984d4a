"""Finds tasks. A task is selected if any of its calls is, and its figures are always those of all its calls."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Literal

from tallygate.accounting import timestamps
from tallygate.accounting.call import Call
from tallygate.accounting.database.interface import Database, Params, Row, at_most
from tallygate.accounting.ledger.call_store import CallStore
from tallygate.accounting.ledger.selection import Selection, Sql
from tallygate.accounting.tasks import summaries
from tallygate.accounting.tasks.summaries import WORTH

Order = Literal["cost", "calls", "time"]
# An embedding or a list of models is no task by itself.
IS_A_TASK_ALONE = "task IS NULL AND api NOT IN ('embeddings', 'other')"
_ORDERED_BY = {"cost": WORTH, "calls": "calls", "time": "last_started_at"}
_ALONE_ORDERED_BY = {"cost": f"COALESCE({WORTH}, 0)", "calls": "1", "time": "started_at"}
_STRETCH = timedelta(minutes=10)
_CHECKED_AT_ONCE = 500
# It sorts after every character that users are likely to type.
_AFTER_ANY_NAME = "\U0010ffff"
_Ranked = list[Row]
"""Tasks, each after the value that it is ordered by, the greatest first."""


def of_apps(selection: Selection) -> Selection:
    """Tallygate's own calls are no tasks of the user's, unless a filter asks for them."""
    return replace(selection, filters={"kind": ["app"]} | selection.filters)


class TaskSearch:
    """With `tags`, it is as if the ledger held only the calls that have them."""

    def __init__(self, database: Database, tags: Mapping[str, str] | None = None) -> None:
        self._database = database
        self._visible = Selection(filters={f"tag:{name}": [value] for name, value in (tags or {}).items()})

    def summaries_for(self, selection: Selection) -> Sql:
        """A table named `_tasks` that has at least the selected tasks."""
        if not self._visible.filters:
            return "_tasks", []
        where, params = selection.where(self._database)
        is_visible, visible_params = self._visible.where(self._database)
        is_selected = f"task IN (SELECT task || '' FROM calls WHERE {where})"
        return summaries.of_calls(f"{is_selected} AND {is_visible}"), [*params, *visible_params]

    def first(
        self,
        selection: Selection,
        order: Order,
        limit: int | None,
        only_looped: bool = False,
        by_first_call: bool = False,
    ) -> list[str]:
        """The dearest by amount alone, the longest, or the latest. `by_first_call` selects them as reports do."""
        selection = of_apps(selection)
        find_shared = self._begun_by if by_first_call else self._shared
        ranked = find_shared(selection, order, limit, only_looped)
        is_full = bool(limit) and len(ranked) == limit
        if only_looped:  # even a single call that loops has a summary
            return [task for _, task in ranked]
        if order == "cost" and limit:
            ranked = self._with_dearest_alone(ranked, selection, limit)
        elif not (is_full and order == "calls"):
            ranked += self._alone(selection, order, limit)
        return [task for _, task in sorted(ranked, reverse=True)[: limit or None]]

    def calls_of(self, tasks: Sequence[str]) -> dict[str, list[Call]]:
        """Each task's calls, in the order in which they started."""
        is_member, params = self._database.one_of("task", tasks)
        is_first, first_params = self._database.one_of("id", tasks)
        found = self._matching(is_member, params) + self._matching(f"{is_first} AND task || '' IS NULL", first_params)
        calls: dict[str, list[Call]] = {task: [] for task in tasks}
        for call in sorted(found, key=lambda call: (call.started_at, call.id)):
            calls[call.task or call.id].append(call)
        return calls

    def meant_by(self, text: str) -> list[str]:
        """The tasks that a user may mean: by their id, the name that the app gave, or the start of any call's id."""
        is_visible, params = self._visible.where(self._database)
        visible = (
            f"SELECT task FROM _tasks WHERE EXISTS (SELECT 1 FROM calls WHERE task = _tasks.task AND {is_visible})"
        )
        if self._database.query(f"{visible} AND task = ?", [*params, text]):
            return [text]
        sql = f"{visible} AND task >= ? AND task < ? ORDER BY task LIMIT 5"
        for prefix in (f"{text}~", text):
            if rows := self._database.query(sql, [*params, prefix, prefix + _AFTER_ANY_NAME]):
                return [task for (task,) in rows]
        call = CallStore(self._database).starting_with(text.lower())
        return [call.task] if call and call.task and self._matching("id = ?", [call.id]) else []

    def size_of(self, task: str) -> int:
        if self._visible.filters:
            is_visible, params = self._visible.where(self._database)
            sql = f"SELECT COUNT(*) FROM calls WHERE task = ? AND {is_visible}"
            return int(self._database.query(sql, [task, *params])[0][0]) or 1
        rows = self._database.query("SELECT calls FROM _tasks WHERE task = ?", [task])
        return int(rows[0][0]) if rows else 1

    def _matching(self, condition: str, params: Params) -> list[Call]:
        is_visible, visible_params = self._visible.where(self._database)
        return CallStore(self._database).matching(f"{condition} AND {is_visible}", [*params, *visible_params])

    def _shared(self, selection: Selection, order: Order, limit: int | None, only_looped: bool) -> _Ranked:
        """The tasks that have a summary. Most selections take nearly all, so a few are ranked before all are."""
        table, table_params = self.summaries_for(selection)
        overlaps, period_params = overlapping(selection)
        params = [*table_params, *period_params]
        where = f"{overlaps} AND loop_calls > 0" if only_looped else overlaps
        sql = f"SELECT {_ORDERED_BY[order]}, task FROM {table} WHERE {where} ORDER BY 1 DESC, 2 DESC"
        if limit:
            few = self._database.query(f"{sql} LIMIT {limit * 100:d}", params)
            found = list(islice(self._selected(iter(few), selection), limit))
            if len(found) == limit or len(few) < limit * 100:
                return found
        return list(islice(self._selected(iter(self._database.query(sql, params)), selection), limit or None))

    def _begun_by(self, selection: Selection, order: Order, limit: int | None, only_looped: bool) -> _Ranked:
        """The tasks that have a summary, by their first call. A currency is the task's, as that call may be free."""
        filters = dict(selection.filters)
        paid_in = Selection(filters={"currency": filters.pop("currency")} if "currency" in filters else {})
        of_first_call = replace(selection, filters=filters)
        table, table_params = self.summaries_for(of_first_call)
        overlaps, period_params = overlapping(selection)
        is_paid_in, currencies = paid_in.where(self._database)
        where, params = of_first_call.where(self._database)
        sql = (
            f"SELECT {_ORDERED_BY[order]}, task FROM {table} WHERE {overlaps} AND {is_paid_in} "
            f"AND loop_calls >= {only_looped:d} AND EXISTS (SELECT 1 FROM calls WHERE id = first_call AND {where}) "
            f"ORDER BY 1 DESC, 2 DESC {at_most(limit)}"
        )
        return self._database.query(sql, [*table_params, *period_params, *currencies, *params])

    def _selected(self, ranked: Iterator[Row], selection: Selection) -> Iterator[Row]:
        where, params = selection.where(self._database)
        while batch := list(islice(ranked, _CHECKED_AT_ONCE)):
            is_among, among_params = self._database.one_of("task", [task for _, task in batch])
            has_a_call = f"EXISTS (SELECT 1 FROM calls WHERE calls.task = _tasks.task AND {where})"
            rows = self._database.query(
                f"SELECT task FROM _tasks WHERE {is_among} AND {has_a_call}", [*among_params, *params]
            )
            selected = {task for (task,) in rows}
            yield from (row for row in batch if row[1] in selected)

    def _alone(self, selection: Selection, order: Order, limit: int | None) -> _Ranked:
        where, params = selection.where(self._database)
        ordering = "1 DESC" if order == "cost" else "started_at DESC"
        sql = (
            f"SELECT {_ALONE_ORDERED_BY[order]}, id FROM calls WHERE {where} AND {IS_A_TASK_ALONE} ORDER BY {ordering}"
        )
        return self._database.query(f"{sql} {at_most(limit)}", params)

    def _with_dearest_alone(self, ranked: _Ranked, selection: Selection, limit: int) -> _Ranked:
        """Reads the stretches of time that have the dearest calls, until no other can have one that belongs."""
        for stretch, bound in summaries.bounds_highest_first(self._database):
            if len(ranked) == limit and bound <= ranked[-1][0]:
                break
            start = datetime.fromisoformat(f"{stretch}0").replace(tzinfo=UTC)
            since, until = max(start, selection.since or start), start + _STRETCH
            until = min(until, selection.until or until)
            if since < until:
                found = self._alone(replace(selection, since=since, until=until), "cost", limit)
                ranked = sorted(ranked + found, reverse=True)[:limit]
        return ranked


def overlapping(selection: Selection) -> Sql:
    """A condition on `_tasks`."""
    conditions, params = ["1 = 1"], []
    for condition, moment in (("last_started_at >= ?", selection.since), ("started_at < ?", selection.until)):
        if moment:
            conditions.append(condition)
            params.append(timestamps.from_datetime(moment))
    return " AND ".join(conditions), params
