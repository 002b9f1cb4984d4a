"""A cap's account is nearly spent, or the cap is refusing its calls."""

from collections import Counter
from collections.abc import Iterator
from decimal import Decimal

from tallygate.accounting import money
from tallygate.accounting.ledger import cap_store
from tallygate.accounting.ledger.selection import Selection, expression
from tallygate.accounting.ledger.task_accounts import applies_to
from tallygate.accounting.reports import figures
from tallygate.accounting.settings import Cap
from tallygate.alert_settings import Rule
from tallygate.alerts.alert import shown
from tallygate.alerts.causes import COST, Suspects
from tallygate.alerts.rules.reading import Reading, Scene, View, in_words


def read(rule: Rule, scene: Scene) -> Iterator[Reading]:
    for cap in scene.config.caps:
        start = cap_store.period_start(cap, scene.now)
        amount = money.to_picos(cap.amount)
        threshold = amount * Decimal(str(cap.warn_at if rule.above is None else rule.above))
        used = cap_store.used_for_good(scene.database, cap)
        refused = _refused(rule, scene, cap)
        for who in used.keys() | refused.keys():
            if used[who] < threshold and not refused[who]:
                continue
            share = used[who] / amount if amount else 1.0
            summary = _summary(cap, who, used[who], share)
            if refused[who]:
                summary += f" It refused {figures.plural(refused[who], 'call')} in the last {in_words(rule.span)}."
            filters = {cap.dimension: who} if cap.dimension else {}
            selection = Selection(start, None, {name: [value] for name, value in filters.items()})
            suspects = Suspects(selection, _other_dimensions(cap), "currency = ?", [cap.currency], COST)
            view = View("", start, filters, {} if start else {"period": "all"})
            yield Reading(f"{cap.words} {start} {who}", True, summary, share, view, suspects)


def _summary(cap: Cap, who: str, used: int, share: float) -> str:
    name = shown(who) if who else "(none)"
    whose = "" if cap.per == "all" else f" by {cap.per} {name}"
    spent = f"{figures.amount(money.from_picos(used))} {cap.currency}"
    return f"The cap of {cap.words} is {share:.0%} used{whose}: {spent}."


def _other_dimensions(cap: Cap) -> list[str]:
    return [name for name in ("key", "user", "tags", "model") if name != cap.per]


def _refused(rule: Rule, scene: Scene, cap: Cap) -> Counter[str]:
    """By account. A call is refused by what it may cost, which can be long before the cap is spent."""
    since = scene.now - rule.span
    since = max(since, cap_store.period_start(cap, scene.now) or since)
    who, who_params = expression(scene.database, cap.dimension) if cap.dimension else ("NULL", [])
    where, params = Selection(since).where(scene.database)
    # Only the refusal's words say which cap it was.
    words = f"%cap of {cap.words}:%" if cap.per == "all" else f"%cap of {cap.words}%"
    is_refused = "outcome = 'rejected' AND error_code = 'insufficient_quota' AND error_message LIKE ?"
    sql = f"SELECT COALESCE({who}, ''), COUNT(*) FROM calls WHERE {where} AND {is_refused} GROUP BY 1"
    rows = scene.database.query(sql, [*who_params, *params, words])
    return Counter({name: calls for name, calls in rows if applies_to(cap, name)})
