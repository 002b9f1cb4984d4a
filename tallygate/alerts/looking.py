"""The job that looks at the books, and starts and ends alerts."""

import asyncio
import hashlib
import logging
import secrets
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from urllib.parse import urlencode

from tallygate.accounting import timestamps
from tallygate.accounting.database.interface import DatabaseUnavailable
from tallygate.alert_settings import Rule
from tallygate.alerts import causes
from tallygate.alerts.alert import Alert, Cause, shown
from tallygate.alerts.rules import READERS
from tallygate.alerts.rules.reading import Reading, Scene, View
from tallygate.alerts.site import Site
from tallygate.alerts.store import AlertStore

# A cap for each user may be near for thousands at once, and a chat takes twenty messages a minute.
MOST_ALERTS_OF_A_RULE = 10
_THE_REST = "the rest"
log = logging.getLogger(__name__)


async def keep_looking(site: Site) -> None:
    while True:
        began = time.monotonic()
        with suppress(DatabaseUnavailable):  # the pulse tells of that
            await asyncio.to_thread(look, site, datetime.now(UTC))
        await site.until_next_look(began)


def look(site: Site, now: datetime) -> None:
    """A fault in one rule is raised only once the others have had their turn."""
    store, settings, webhooks = AlertStore(site.database), site.settings, list(site.webhooks)
    rules = {rule.identity: rule for rule in settings.rules}
    turns = store.take_turn(list(rules), now, settings.every)
    store.tidy(now, webhooks)
    faults = []
    for identity in turns:
        try:
            firing = {alert.subject: alert for alert in store.firing() if alert.rule == identity}
            changed = _changes(site, rules[identity], firing, now)
            for alert in store.record_look(identity, now, changed, webhooks):
                # The summary may name a user, whom the log could not forget.
                log.warning("an alert of kind %s is %s; see `tallygate alerts`", alert.kind, alert.state)
        except Exception as fault:
            faults.append(fault)
    if faults:
        raise faults[0]


def _changes(site: Site, rule: Rule, firing: Mapping[str, Alert], now: datetime) -> list[Alert]:
    def firing_since(subject: str) -> datetime | None:
        alert = firing.get(_digest(subject))
        return datetime.fromisoformat(alert.since) if alert else None

    scene = Scene(site.database, site.current_config(), now, firing_since)
    reader = READERS[rule.kind]
    found = _bounded(list(reader.read(rule, scene)), firing)
    readings = {_digest(reading.subject): reading for reading in found}
    moment = timestamps.from_datetime(now)
    changed = []
    for subject, alert in firing.items():
        reading = readings.get(subject)
        if reading is None:
            changed.append(alert.ended(moment, reader.when_gone))
        elif not reading.is_firing:
            changed.append(alert.ended(moment, reading.summary, reading.value))
    for subject, reading in readings.items():
        if reading.is_firing and subject not in firing:
            changed.append(_started(rule, reading, scene, site.dashboard))
    return changed


def _bounded(readings: Sequence[Reading], firing: Mapping[str, Alert]) -> list[Reading]:
    """Those that have an alert keep it. Of the new ones, all that find no room share one."""
    known = [reading for reading in readings if _digest(reading.subject) in firing]
    new = [reading for reading in readings if reading.is_firing and _digest(reading.subject) not in firing]
    new.sort(key=lambda reading: -(reading.value or 0))
    room = max(0, MOST_ALERTS_OF_A_RULE - sum(reading.is_firing for reading in known))
    if rest := new[room:]:
        summary = f"{len(rest):,} more of this kind get no message of their own. The first: {rest[0].summary}"
        known.append(Reading(_THE_REST, True, summary, len(rest), View(rest[0].view.page)))
    elif _digest(_THE_REST) in firing:
        known.append(Reading(_THE_REST, False, "Each alert of this kind has a message of its own again.", 0))
    return [*new[:room], *known]


def _started(rule: Rule, reading: Reading, scene: Scene, dashboard: str) -> Alert:
    found = causes.find(scene.database, reading.suspects) if reading.suspects else []
    return Alert(
        id=secrets.token_hex(12),
        rule=rule.identity,
        subject=_digest(reading.subject),
        kind=rule.kind,
        summary=reading.summary + _in_words(found),
        value=reading.value,
        url=_link(dashboard, reading.view, found),
        since=timestamps.from_datetime(scene.now),
        causes=tuple(found),
    )


def _in_words(found: Sequence[Cause]) -> str:
    named = [f"{cause.dimension} {shown(cause.name)} ({cause.share:.0%})" for cause in found]
    return f" Most of it: {', '.join(named)}." if named else ""


def _link(dashboard: str, view: View, found: Sequence[Cause]) -> str:
    """Narrowed to the first cause only: two causes may each be most of it, and have little in common."""
    filters = dict(view.filters) | {cause.dimension: cause.name for cause in found[:1]}
    pairs = [("since", f"{view.since:%Y-%m-%dT%H:%M:%SZ}")] if view.since else []
    pairs += [*view.options.items(), *(("where", f"{dimension}={name}") for dimension, name in filters.items())]
    return f"{dashboard}{view.page}?{urlencode(pairs, safe=':')}".removesuffix("?")


def _digest(subject: str) -> str:
    """A subject may hold a caller's text, which can be longer than PostgreSQL can index."""
    return hashlib.blake2b(subject.encode(), digest_size=12).hexdigest()
