"""What is firing and what fired. All processes share it, which is how each alert starts once and ends once."""

from collections.abc import Sequence
from datetime import datetime, timedelta

import msgspec

from tallygate.accounting import timestamps
from tallygate.accounting.database.interface import PATIENT_WAIT, Database, Params, at_most
from tallygate.accounting.storable import to_json
from tallygate.alerts.alert import Alert
from tallygate.alerts.outbox import ALERTS, Outbox

_KEPT = timedelta(days=90)
# A process that comes back a little early still gets its turn.
_SHARE_OF_INTERVAL = 0.9


def silence_allowed(every: float) -> timedelta:
    """A process or a rule that has not been heard of for this long is gone."""
    return timedelta(seconds=3 * every + 2)


class AlertStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def firing(self) -> list[Alert]:
        """The newest first."""
        return self._matching("ended_at IS NULL", [])

    def history(
        self, since: datetime | None = None, until: datetime | None = None, limit: int | None = None
    ) -> list[Alert]:
        """Those that were firing at some time in the period. The ones that still are come first, then the newest."""
        conditions, params = ["1 = 1"], []
        if since:
            conditions.append("(ended_at IS NULL OR ended_at >= ?)")
            params.append(timestamps.from_datetime(since))
        if until:
            conditions.append("since < ?")
            params.append(timestamps.from_datetime(until))
        return self._matching(" AND ".join(conditions), params, limit)

    def take_turn(self, rules: Sequence[str], now: datetime, every: float) -> list[str]:
        """The rules that no process has looked at for an interval. They are now this one's to look at."""
        taken_at, lapses_at = (timestamps.from_datetime(each) for each in (now, now + silence_allowed(every)))
        due_if_before = timestamps.from_datetime(now - timedelta(seconds=every * _SHARE_OF_INTERVAL))
        sql = (
            "INSERT INTO _alert_turns VALUES (?, ?, ?, '') ON CONFLICT (rule) DO UPDATE "
            "SET taken_at = excluded.taken_at, lapses_at = excluded.lapses_at WHERE _alert_turns.taken_at <= ?"
        )
        with self._database.transaction_on(ALERTS):
            return [rule for rule in rules if self._database.execute(sql, [rule, taken_at, lapses_at, due_if_before])]

    def record_look(self, rule: str, began: datetime, changed: Sequence[Alert], webhooks: Sequence[str]) -> list[Alert]:
        """Stores the alerts that a look started or ended, and queues their messages. Returns those that were news."""
        if not changed:
            return []
        began_at = timestamps.from_datetime(began)
        with self._database.transaction_on(ALERTS):
            sql = "UPDATE _alert_turns SET changed_at = ? WHERE rule = ? AND changed_at < ?"
            # A slow look must not undo what a later one found.
            if not self._database.execute(sql, [began_at, rule, began_at]):
                return []
            return [alert for alert in changed if self._change(alert, webhooks)]

    def record_outage(self, alert: Alert, webhooks: Sequence[str], told: Sequence[str]) -> None:
        """Takes over an alert that ran its course outside the database. `told` have had the message on its start."""
        with self._database.transaction_on(ALERTS):
            if self._insert(alert):
                Outbox(self._database).queue(alert, "firing", [each for each in webhooks if each not in told])
                Outbox(self._database).queue(alert, "resolved", webhooks)

    def tidy(self, now: datetime, webhooks: Sequence[str]) -> None:
        """Ends the alerts of rules that no process has any more, and drops what is old."""
        moment = timestamps.from_datetime(now)
        with self._database.transaction_on(ALERTS):
            has_lapsed = "rule IN (SELECT rule FROM _alert_turns WHERE lapses_at < ?)"
            for alert in self._matching(f"ended_at IS NULL AND {has_lapsed}", [moment]):
                self._change(alert.ended(moment, "Its rule was changed or taken out of the config."), webhooks)
            self._database.execute("DELETE FROM _alert_turns WHERE lapses_at < ?", [moment])
            self._database.execute("DELETE FROM _alerts WHERE ended_at < ?", [timestamps.from_datetime(now - _KEPT)])
            Outbox(self._database).drop_old(now)

    def forget(self, names: Sequence[str]) -> None:
        """Takes the words, causes and filters out of each alert that names one of these users, sessions or tags."""
        with self._database.transaction_on(ALERTS, PATIENT_WAIT):
            # A look that is under way may have read the names. It now stores nothing, and the next one starts afresh.
            self._database.execute("UPDATE _alert_turns SET changed_at = taken_at")
            for alert in self._matching("1 = 1", []):
                if any(alert.mentions(name) for name in names):
                    left = alert.without_names()
                    sql = "UPDATE _alerts SET subject = ?, alert = ? WHERE id = ?"
                    self._database.execute(sql, [left.subject, to_json(left).decode(), alert.id])

    def _change(self, alert: Alert, webhooks: Sequence[str]) -> bool:
        if alert.ended_at:
            sql = "UPDATE _alerts SET ended_at = ?, alert = ? WHERE id = ? AND ended_at IS NULL"
            is_news = bool(self._database.execute(sql, [alert.ended_at, to_json(alert).decode(), alert.id]))
        else:
            is_news = self._insert(alert)
        if is_news:
            Outbox(self._database).queue(alert, alert.state, webhooks)
        return is_news

    def _insert(self, alert: Alert) -> bool:
        """A unique index lets one alert fire for each rule and subject."""
        row = [alert.id, alert.rule, alert.subject, alert.since, alert.ended_at, to_json(alert).decode()]
        return bool(self._database.execute("INSERT INTO _alerts VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING", row))

    def _matching(self, where: str, params: Params, limit: int | None = None) -> list[Alert]:
        sql = f"SELECT alert FROM _alerts WHERE {where} ORDER BY ended_at IS NOT NULL, since DESC, id {at_most(limit)}"
        return [msgspec.json.decode(alert, type=Alert) for (alert,) in self._database.query(sql, params)]
