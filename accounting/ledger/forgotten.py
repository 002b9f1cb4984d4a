"""What is left of a call once it is forgotten, and the notices that make every process forget the same calls.

A call may be under way, or wait in another machine's journal, when its user is forgotten. So a notice stays for some
days, with a salted hash in place of the name, and whoever books such a call strips it first.
"""

import hashlib
import re
import secrets
from collections.abc import Collection, Iterable, Sequence
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from tallygate.accounting import timestamps
from tallygate.accounting.call import Call
from tallygate.accounting.database.interface import PATIENT_WAIT, Database
from tallygate.accounting.journal.writer import Entry
from tallygate.accounting.ledger.call_store import CallStore
from tallygate.accounting.storable import to_json

FLAG = "forgotten"
NOBODY = "(forgotten)"
"""Stands for every forgotten user and tag value, so that their sums stay apart from those of calls that had none."""
EMPTIED_FIELDS = (
    "session",
    "task",
    "trace_id",
    "span_id",
    "response_id",
    "provider_request_id",
    "error_message",
    "prompt_shape",
)
NOTICE_DAYS = 7
# A shorter name, such as 42, turns up by chance in text that has nothing to do with its bearer.
SHORTEST_DISTINCT_NAME = 5

Field = Literal["user", "session", "id"]


class Notice(NamedTuple):
    """Calls that started before it was given, and have that value in that field, are to be forgotten."""

    given_at: str
    field: Field
    salt: str
    digest: str
    tags: Sequence[str]
    """The names of the tags whose values go too."""

    @classmethod
    def about(cls, field: Field, value: str, tags: Sequence[str]) -> "Notice":
        salt = secrets.token_hex(16)
        return cls(timestamps.now(), field, salt, _digest(salt, value), tags)

    def names(self, value: str | None) -> bool:
        return value is not None and _digest(self.salt, value) == self.digest

    def covers(self, call: Call) -> bool:
        return call.started_at <= self.given_at and self.names(getattr(call, self.field))


class NoticeStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, notices: Sequence[Notice]) -> None:
        rows = [(*notice[:-1], to_json(notice.tags).decode()) for notice in notices]
        with self._database.transaction(wait=PATIENT_WAIT):
            self._database.insert("_forgotten", Notice._fields, rows)

    def given_since(self, moment: str) -> list[Notice]:
        sql = "SELECT given_at, field, salt, digest, tags FROM _forgotten WHERE given_at >= ?"
        rows = self._database.query(sql, [moment])
        return [Notice(at, field, salt, digest, msgspec.json.decode(tags)) for at, field, salt, digest, tags in rows]

    def last_given_at(self) -> str:
        return str(self._database.query("SELECT COALESCE(MAX(given_at), '') FROM _forgotten")[0][0])

    def expire(self) -> None:
        is_old, params = "FROM _forgotten WHERE given_at < ?", [timestamps.now(-NOTICE_DAYS * 86400)]
        if self._database.query(f"SELECT 1 {is_old}", params):
            with self._database.transaction():
                self._database.execute(f"DELETE {is_old}", params)


def stripped(call: Call, tags: Collection[str] = ()) -> Call:
    """All its counts and costs stay. `tags` names those whose values go, beside any that name its user or session."""
    names = [name for name in (call.user, call.session) if name and name != NOBODY]
    left = replace(call, **dict.fromkeys(EMPTIED_FIELDS))
    left.user = call.user and NOBODY
    left.tags = {tag: NOBODY if tag in tags or mentions(value, names) else value for tag, value in call.tags.items()}
    if call.endpoint:
        left.endpoint = "/".join("-" if _is_an_id(part, call, names) else part for part in call.endpoint.split("/"))
    if call.outcome == "pending":
        left.response_id = call.response_id  # its cost has yet to be found by this
    left.flag(FLAG)
    return left


def stripped_like(parent: Call, judges_call: Call) -> Call:
    """A judge's call has the tags of the call that it judged."""
    return replace(stripped(judges_call), tags=parent.tags)


def obeying_notices(database: Database, entries: Sequence[Entry]) -> Sequence[Entry]:
    """The entries as they may be booked. Call it in the transaction that books them."""
    if not entries:
        return entries
    notices = NoticeStore(database).given_since(min(entry.call.started_at for entry in entries))
    parents = forgotten_among(database, {entry.call.parent_call_id for entry in entries if entry.call.parent_call_id})
    if not notices and not parents:
        return entries
    return [_obeying(entry, notices, parents.get(entry.call.parent_call_id or "")) for entry in entries]


def forgotten_among(database: Database, call_ids: Collection[str]) -> dict[str, Call]:
    if not call_ids:
        return {}
    is_among, params = database.one_of("id", list(call_ids))
    calls = CallStore(database).matching(f"{is_among} AND CAST(flags AS TEXT) LIKE ?", [*params, f'%"{FLAG}"%'])
    return {call.id: call for call in calls}


def mentions(text: str, names: Iterable[str]) -> bool:
    """`user-1` is in `crm:user-1`, and not in `user-12`."""
    for name in names:
        if text == name:
            return True
        may_be_inside = len(name) >= SHORTEST_DISTINCT_NAME and name in text
        if may_be_inside and re.search(rf"(?<![A-Za-z0-9]){re.escape(name)}(?![A-Za-z0-9])", text):
            return True
    return False


def _obeying(entry: Entry, notices: Sequence[Notice], forgotten_parent: Call | None) -> Entry:
    covering = [notice for notice in notices if notice.covers(entry.call)]
    if forgotten_parent:
        call = stripped_like(forgotten_parent, entry.call)
    elif covering:
        call = stripped(entry.call, [tag for notice in covering for tag in notice.tags])
    else:
        return entry
    if entry.event == "settled":
        call.response_id = entry.call.response_id
    return Entry(entry.version, entry.event, call, news=entry.news, hold=entry.hold)


def _is_an_id(part_of_path: str, call: Call, names: Sequence[str]) -> bool:
    """As in `GET /files/file-8a3f`."""
    is_a_things_id = call.api == "other" and re.fullmatch(r"[a-z]+[-_][\w-]*[\dA-Z][\w-]*", part_of_path)
    return bool(is_a_things_id) or part_of_path == call.response_id or mentions(part_of_path, names)


def _digest(salt: str, value: str) -> str:
    return hashlib.sha256(f"{salt}{value}".encode(errors="replace")).hexdigest()
