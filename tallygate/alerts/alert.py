"""The record of one alert, from its start to its end."""

from typing import Literal, NamedTuple

import msgspec

from tallygate.accounting.record import Record

State = Literal["firing", "resolved"]
FIELDS = ("id", "kind", "state", "summary", "value", "since", "ended_at", "url", "causes")
_LONGEST_NAME = 80


class Cause(NamedTuple):
    """A value of a dimension, such as a user or a model, and its share of what moved."""

    dimension: str
    name: str
    share: float


class Alert(msgspec.Struct, frozen=True):
    id: str
    rule: str
    subject: str
    """Tells apart one rule's alerts, such as those on two caps."""
    kind: str
    summary: str
    value: float | None
    url: str
    since: str
    causes: tuple[Cause, ...] = ()
    ended_at: str | None = None
    end_summary: str | None = None
    end_value: float | None = None

    @property
    def state(self) -> State:
        return "resolved" if self.ended_at else "firing"

    def ended(self, at: str, summary: str, value: float | None = None) -> "Alert":
        return msgspec.structs.replace(self, ended_at=at, end_summary=summary, end_value=value)

    def mentions(self, name: str) -> bool:
        return any(shown(name) in summary for summary in (self.summary, self.end_summary or ""))

    def without_names(self) -> "Alert":
        return msgspec.structs.replace(
            self,
            # A cap's subject is a digest of whose account it is.
            subject=self.id if self.kind == "cap" else self.subject,
            summary="Its details named someone who has been forgotten.",
            end_summary=self.end_summary and "It is over.",
            url=self.url.partition("?")[0],
            causes=(),
        )

    def record(self) -> Record:
        """For listings: what set it off, and whether it is over."""
        causes = [cause._asdict() for cause in self.causes]
        return {name: getattr(self, name) for name in FIELDS} | {"causes": causes}

    def message(self, state: State) -> Record:
        """What a webhook is told. The message on its start reads the same however late it is sent."""
        if state == "firing":
            return self.record() | {"state": state, "ended_at": None}
        return self.record() | {"summary": f"{self.end_summary} It began with: {self.summary}", "value": self.end_value}


def shown(name: str) -> str:
    """A name that a caller may have chosen: on one line, cut short, and in quotes that it cannot close."""
    plain = "".join(each if each.isprintable() else " " for each in name).replace('"', "'")
    return f'"{plain}"' if len(plain) <= _LONGEST_NAME else f'"{plain[:_LONGEST_NAME]}…"'
