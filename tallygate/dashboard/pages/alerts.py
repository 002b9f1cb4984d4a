"""What is firing, and what fired."""

import re
from datetime import datetime
from typing import Any
from urllib.parse import urlsplit

from tallygate.accounting.record import Record
from tallygate.alerts.alert import FIELDS, Alert
from tallygate.alerts.store import AlertStore
from tallygate.dashboard.address import Address
from tallygate.dashboard.tables import Table
from tallygate.dashboard.visit import NotFound, Page, Visit

MOST_LISTED = 200
_MOST_ON_OVERVIEW = 4
_PAGE = re.compile(r"/ui(/[a-z]+)?$")


def page(visit: Visit) -> Page:
    if visit.viewer.tags:
        raise NotFound("alerts are about every team's calls, and this key may see only its own")
    store, selection = AlertStore(visit.database), visit.selection
    history = store.history(selection.since, selection.until, None if visit.reads_all else MOST_LISTED + 1)
    is_cut = len(history) > MOST_LISTED and not visit.reads_all
    if is_cut:
        history.pop()
    firing = [_record(visit, alert) for alert in store.firing()]
    ended = [_record(visit, alert) for alert in history if alert.ended_at]
    values = {"firing": firing, "ended": ended, "is_cut": is_cut, "alerts": Table("alerts", FIELDS, firing + ended)}
    return Page("alerts.html", values)


def panel(visit: Visit) -> dict[str, Any] | None:
    if visit.viewer.tags:
        return None
    store, selection = AlertStore(visit.database), visit.selection
    # With alerts taken out of the config, nothing ends those that were firing. With no config, nothing is known.
    firing = store.firing() if visit.config.alerts or not visit.config.file else []
    fired = store.history(selection.since, selection.until, MOST_LISTED + 1)
    return {
        "firing": [_record(visit, alert) for alert in firing[:_MOST_ON_OVERVIEW]],
        "more_firing": len(firing[_MOST_ON_OVERVIEW:]),
        "fired": min(len(fired), MOST_LISTED),
        "is_cut": len(fired) > MOST_LISTED,
    }


def _record(visit: Visit, alert: Alert) -> Record:
    return alert.record() | {"end_summary": alert.end_summary, "link": _view(visit, alert)}


def _view(visit: Visit, alert: Alert) -> str:
    """Its link, on this dashboard: the address that its webhooks were given may not be the reader's."""
    url = urlsplit(alert.url)
    found = _PAGE.search(url.path)
    view = Address.parse(found[0] if found else "/ui", url.query)
    since, until = view.get("since"), alert.ended_at
    has_an_end = since and until and datetime.fromisoformat(since) < datetime.fromisoformat(until)
    return view.link(until=until if has_an_end else None, tz=visit.address.get("tz"))
