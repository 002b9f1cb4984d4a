"""The links of the latest requests. Both tables keep only their newest rows, so they stay small."""

from collections.abc import Collection, Sequence

import msgspec
from msgspec import Struct

from tallygate.accounting.clues import Link
from tallygate.accounting.database.interface import Database, Params, Row, quoted
from tallygate.accounting.tasks.loops import Round

REQUESTS_KEPT = 200_000
_WAITS_KEPT = 50_000
# Rows are dropped in bulk, so that each page of an index is written once for many of them.
_DROPPED_AT_ONCE = 10_000
# Of a reply that the model gives again and again, only the newest are looked at.
_MOST_ALIKE = 500
Wait = tuple[str, Link]
"""A request's id, and a reply that it quoted."""


class ToolUse(Struct, array_like=True, gc=False):
    """What a request's `Clues` say of tools, and the rounds that led to it."""

    asked: Sequence[int] = ()
    got: Sequence[int] = ()
    rounds: Sequence[Round] = ()
    heard: int | None = None


_decode_tools = msgspec.json.Decoder(ToolUse).decode


class Node(Struct, gc=False):
    """A request, with all of its attempts, in the tree of its conversation."""

    request_id: str
    ended_at: str
    reply: int | None
    context: int
    alias: int | None
    setting: int
    quotes_itself: int = 0
    """Its reply repeats one in its own history, as it may where that is a worked example."""
    task: str | None = None
    """None while it is the first of its task."""
    is_named: int = 0
    parent: str | None = None
    fit: int = 0
    """How well the parent fits, as a `joining.Fit`."""
    followers: int = 0
    is_taken: int = 0
    """One of the followers fits perfectly."""
    tools: str | None = None
    """A `ToolUse`, as JSON."""

    def read_tools(self) -> ToolUse:
        return _decode_tools(self.tools) if self.tools else ToolUse()

    def write_tools(self, use: ToolUse) -> None:
        self.tools = msgspec.json.encode(use).decode()


_FIELDS = Node.__struct_fields__
_SELECT = f"SELECT {quoted(_FIELDS)} FROM _task_links"
_OVERWRITE = "ON CONFLICT (request_id) DO UPDATE SET " + ", ".join(f"{name} = excluded.{name}" for name in _FIELDS[1:])


class LinkStore:
    def __init__(self, database: Database, *, to_change: bool = False) -> None:
        """With `to_change`, each node that is read is kept from other writers until the transaction is over."""
        self._database = database
        self._locking = database.for_update if to_change else ""

    def of_requests(self, request_ids: Collection[str]) -> list[Node]:
        return self._nodes_by("request_id", request_ids)

    def followers_of(self, request_ids: Collection[str]) -> list[Node]:
        return self._nodes_by("parent", request_ids)

    def offering(self, replies: Collection[int]) -> list[Node]:
        rows = [row for column in ("reply", "alias") for row in self._newest(_SELECT, column, replies, self._locking)]
        return [Node(*row) for row in rows]

    def waiting_for(self, replies: Collection[int], since_id: str) -> list[Wait]:
        """The requests that quoted these replies, and found no call that fits perfectly."""
        select = "SELECT request_id, reply, context FROM _task_waits"
        rows = self._newest(select, "reply", replies, also="request_id >= ? AND", params=[since_id])
        return [(request_id, Link(reply, context)) for request_id, reply, context in rows]

    def write(self, nodes: Sequence[Node]) -> None:
        # Nulls are slow to pass, and most calls have little else.
        columns = zip(_FIELDS, zip(*map(msgspec.structs.astuple, nodes), strict=True), strict=True)
        in_use = {name: values for name, values in columns if values.count(None) < len(values)}
        self._database.insert("_task_links", list(in_use), list(zip(*in_use.values(), strict=True)), _OVERWRITE)
        self._keep_newest("_task_links", REQUESTS_KEPT)

    def add_waits(self, waits: Sequence[Wait]) -> None:
        if waits:
            rows = [(request_id, link.reply, link.context) for request_id, link in waits]
            self._database.insert("_task_waits", ("request_id", "reply", "context"), rows)
            self._keep_newest("_task_waits", _WAITS_KEPT)

    def drop(self, request_ids: Sequence[str]) -> None:
        is_among, params = self._database.one_of("request_id", request_ids)
        for table in ("_task_links", "_task_waits"):
            self._database.execute(f"DELETE FROM {table} WHERE {is_among}", params)

    def rename_task(self, old: str, new: str) -> None:
        self._database.execute("UPDATE _task_links SET task = ? WHERE task = ?", [new, old])

    def _nodes_by(self, column: str, values: Collection[str]) -> list[Node]:
        if not values:
            return []
        is_among, params = self._database.one_of(column, list(values))
        return [Node(*row) for row in self._database.query(f"{_SELECT} WHERE {is_among} {self._locking}", params)]

    def _newest(
        self, select: str, column: str, hashes: Collection[int], locking: str = "", also: str = "", params: Params = ()
    ) -> list[Row]:
        """At most `_MOST_ALIKE` rows for each hash. One query nearly always gets them all."""
        if not hashes:
            return []
        is_among, among_params = self._database.one_of_numbers(column, list(hashes))
        order = "ORDER BY n DESC" if len(hashes) == 1 else ""
        sql = f"{select} WHERE {also} {is_among} {order} LIMIT {_MOST_ALIKE} {locking}"
        rows = self._database.query(sql, [*params, *among_params])
        if len(rows) < _MOST_ALIKE or len(hashes) == 1:
            return rows
        listed = list(hashes)
        halves = listed[: len(listed) // 2], listed[len(listed) // 2 :]
        return [row for half in halves for row in self._newest(select, column, half, locking, also, params)]

    def _keep_newest(self, table: str, kept: int) -> None:
        last_dropped = f"SELECT (MAX(n) - {kept}) / {_DROPPED_AT_ONCE} * {_DROPPED_AT_ONCE} FROM {table}"
        [(first, last)] = self._database.query(f"SELECT (SELECT MIN(n) FROM {table}), ({last_dropped})")
        if first is not None and first <= last:
            # Rows that another writer is dropping, or still using, are left to it or to a later turn.
            old = f"SELECT n FROM {table} WHERE n <= ? {self._database.for_update_if_free}"
            self._database.execute(f"DELETE FROM {table} WHERE n <= ? AND n IN ({old})", [last, last])
