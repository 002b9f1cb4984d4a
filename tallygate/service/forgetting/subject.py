"""Who or what is to be forgotten."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from tallygate.accounting.call import Call
from tallygate.accounting.database.interface import Database
from tallygate.accounting.ledger.forgotten import Field, Notice
from tallygate.accounting.ledger.selection import Sql


@dataclass(frozen=True)
class Subject:
    """The calls that have any of these."""

    users: Sequence[str] = ()
    sessions: Sequence[str] = ()
    call_ids: Sequence[str] = ()
    tags: Sequence[str] = ()
    """The names of further tags whose values go from those calls."""

    @property
    def names(self) -> list[str]:
        return [*self.users, *self.sessions]

    def covers(self, call: Call) -> bool:
        return any(getattr(call, field) in values for field, values in self._by_field.items())

    def where(self, database: Database) -> Sql:
        parts = [database.one_of(f'"{field}"', values) for field, values in self._by_field.items()]
        return "(" + " OR ".join(sql for sql, _ in parts) + ")", [param for _, params in parts for param in params]

    def notices(self) -> list[Notice]:
        return [Notice.about(field, value, self.tags) for field, values in self._by_field.items() for value in values]

    @cached_property
    def _by_field(self) -> dict[Field, Sequence[str]]:
        given: dict[Field, Sequence[str]] = {"user": self.users, "session": self.sessions, "id": self.call_ids}
        return {field: values for field, values in given.items() if values}
