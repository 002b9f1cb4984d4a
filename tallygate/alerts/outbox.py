"""The messages that wait for each webhook. A webhook's whole queue is leased, so one process posts to it at a time."""

import logging
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import msgspec

from tallygate.accounting import timestamps
from tallygate.accounting.database.interface import Database
from tallygate.alerts.alert import Alert, State

ALERTS = "alerts"
"""The subject on which writers of alerts and their messages take turns."""
_LEASE_SECONDS = 30
_TRIED_FOR = timedelta(days=1)
_IS_LETTER = "webhook = ? AND alert_id = ? AND state = ?"
log = logging.getLogger(__name__)


class Letter(NamedTuple):
    """One message for one webhook, and how often posting it has failed."""

    webhook: str
    alert: Alert
    state: State
    failures: int


class Backlog(NamedTuple):
    messages: int
    last_fault: str | None


class Outbox:
    def __init__(self, database: Database) -> None:
        self._database = database

    def queue(self, alert: Alert, state: State, webhooks: Sequence[str]) -> None:
        """Call it inside the transaction that changes the alert."""
        now = timestamps.now()
        rows = [(webhook, alert.id, state, now, now) for webhook in webhooks]
        columns = ("webhook", "alert_id", "state", "queued_at", "due_at")
        self._database.insert("_alert_messages", columns, rows, "ON CONFLICT DO NOTHING")

    def due(self) -> list[str]:
        """The webhooks that have messages, and are neither leased nor resting."""
        sql = "SELECT webhook FROM _alert_messages GROUP BY webhook HAVING MAX(due_at) <= ?"
        return [webhook for (webhook,) in self._database.query(sql, [timestamps.now()])]

    def lease(self, webhook: str) -> Letter | None:
        """The oldest message. One that the receiver refused goes behind the others, but never behind its own end."""
        sql = (
            "SELECT alert, state, failures FROM _alert_messages letter JOIN _alerts ON id = alert_id "
            "WHERE webhook = ? AND (state = 'firing' OR NOT EXISTS (SELECT 1 FROM _alert_messages opening "
            "WHERE opening.webhook = letter.webhook AND opening.alert_id = id AND opening.state = 'firing')) "
            "ORDER BY refusals, queued_at LIMIT 1"
        )
        with self._database.transaction_on(ALERTS):
            rows = self._database.query(sql, [webhook]) if webhook in self.due() else []
            if not rows:
                return None
            self._rest(webhook, _LEASE_SECONDS)
        alert, state, failures = rows[0]
        return Letter(webhook, msgspec.json.decode(alert, type=Alert), state, failures)

    def finish(self, letter: Letter, pause: float) -> None:
        with self._database.transaction_on(ALERTS):
            self._database.execute(f"DELETE FROM _alert_messages WHERE {_IS_LETTER}", _key(letter))
            self._rest(letter.webhook, pause)

    def postpone(self, letter: Letter, pause: float, fault: str, was_refused: bool) -> None:
        changes = "failures = failures + 1, refusals = refusals + ?, fault = ?"
        with self._database.transaction_on(ALERTS):
            sql = f"UPDATE _alert_messages SET {changes} WHERE {_IS_LETTER}"
            self._database.execute(sql, [int(was_refused), fault, *_key(letter)])
            self._rest(letter.webhook, pause)

    def readdress(self, old: str, new: str) -> None:
        """Moves a webhook's messages to another, where they start afresh."""
        sql = (
            "INSERT INTO _alert_messages (webhook, alert_id, state, queued_at, due_at) "
            "SELECT ?, alert_id, state, queued_at, queued_at FROM _alert_messages WHERE webhook = ? "
            "ON CONFLICT DO NOTHING"
        )
        with self._database.transaction_on(ALERTS):
            self._database.execute(sql, [new, old])
            self._database.execute("DELETE FROM _alert_messages WHERE webhook = ?", [old])

    def backlogs(self) -> dict[str, Backlog]:
        sql = "SELECT webhook, COUNT(*), MAX(fault) FROM _alert_messages GROUP BY webhook"
        return {webhook: Backlog(count, fault) for webhook, count, fault in self._database.query(sql)}

    def drop_old(self, now: datetime) -> None:
        sql = "DELETE FROM _alert_messages WHERE queued_at < ?"
        if dropped := self._database.execute(sql, [timestamps.from_datetime(now - _TRIED_FOR)]):
            log.error("%d alert messages could not be delivered for a day, and are given up", dropped)

    def _rest(self, webhook: str, seconds: float) -> None:
        sql = "UPDATE _alert_messages SET due_at = ? WHERE webhook = ?"
        self._database.execute(sql, [timestamps.now(seconds), webhook])


def _key(letter: Letter) -> list[str]:
    return [letter.webhook, letter.alert.id, letter.state]
