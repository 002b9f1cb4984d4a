"""Spend caps: what each has used in its period, and the holds of calls that are not yet booked."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import msgspec

from tallygate.accounting import money, timestamps
from tallygate.accounting.call import Call
from tallygate.accounting.database.interface import Database
from tallygate.accounting.ledger import rollups
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.settings import Cap

# How much of a timestamp names its period.
_PERIOD_LENGTH = {"day": 10, "month": 7, "total": 0}
_KEY = ("scope", "period", "who", "currency")
_IS_ACCOUNT = " AND ".join(f"{name} = ?" for name in _KEY)

FIELDS = ("cap", "who", "spent", "held", "amount", "currency", "share", "warn_at")


class Account(NamedTuple):
    """Calls with no value for the cap's dimension share the account whose `who` is empty."""

    scope: str
    period: str
    who: str
    currency: str

    @classmethod
    def of(
        cls, scope: str, started_at: str, currency: str, key: str | None, user: str | None, tags: Mapping[str, str]
    ) -> "Account":
        period, _, per = scope.partition(" ")
        who = {"all": "", "key": key, "user": user}[per] if per in ("all", "key", "user") else tags.get(per[4:])
        return cls(scope, started_at[: _PERIOD_LENGTH[period]], who or "", currency)


class Claim(NamedTuple):
    call_id: str
    picos: int
    caps: Sequence[tuple[Cap, Account]]


class Standing(NamedTuple):
    """An account before a claim, in units of 1e-12."""

    cap: Cap
    who: str
    spent: int
    held: int

    def has_room_for(self, picos: int) -> bool:
        return self.spent + self.held + picos <= money.to_picos(self.cap.amount)


def register(database: Database, caps: Sequence[Cap]) -> None:
    """Starts counting for caps of a new kind, from what the books already show for the present period."""
    for cap in caps:
        if database.query("SELECT 1 FROM _cap_scopes WHERE scope = ?", [cap.scope]):
            continue
        with database.transaction(wait=60):
            if database.execute("INSERT INTO _cap_scopes VALUES (?) ON CONFLICT DO NOTHING", [cap.scope]):
                _add(database, _booked(database, cap))


def recount(database: Database) -> None:
    with database.transaction(wait=60):
        database.execute("DELETE FROM _cap_spend")
        for (scope,) in database.query("SELECT scope FROM _cap_scopes"):
            period, _, per = scope.partition(" ")
            _add(database, _booked(database, Cap(amount=money.ZERO, period=period, per=per)))


def charge(database: Database, spends: Sequence[rollups.Spend]) -> None:
    """Part of the transaction that books or reprices the calls, whichever process that is and whatever its config."""
    amounts: Counter[Account] = Counter()
    for (scope,) in database.query("SELECT scope FROM _cap_scopes") if spends else ():
        for spend in spends:
            tags = msgspec.json.decode(spend.tags) if " tag:" in scope else {}
            amounts[Account.of(scope, spend.minute, spend.currency, spend.key, spend.user, tags)] += spend.picos
    _add(database, amounts)


def release(database: Database, calls: Sequence[Call]) -> None:
    """In the transaction that books them. A call whose cost is not wholly known goes on counting at its hold."""
    if not calls or not database.query("SELECT 1 FROM _cap_holds LIMIT 1"):
        return
    known = [call for call in calls if call.cost is not None and (call.outcome != "interrupted" or not call.billable)]
    condition, params = database.one_of("call_id", [call.id for call in known])
    database.execute(f"DELETE FROM _cap_holds WHERE {condition}", params)
    for call in calls:
        if call.outcome == "interrupted" and call.cost and call.billable:
            for (reserved,) in database.query("SELECT reserved FROM _cap_holds WHERE call_id = ? LIMIT 1", [call.id]):
                rest = money.from_picos(max(0, money.to_picos(reserved) - money.to_picos(call.cost)))
                database.execute("UPDATE _cap_holds SET amount = ? WHERE call_id = ?", [rest, call.id])


def release_older(database: Database, before: str) -> int:
    """Holds of calls that are still under way stay."""
    with database.transaction(wait=30):
        booked = "SELECT 1 FROM calls WHERE calls.id = _cap_holds.call_id AND started_at < ?"
        return database.execute(f"DELETE FROM _cap_holds WHERE EXISTS ({booked})", [before])


def reserve(database: Database, claims: Sequence[Claim], wait: float) -> list[list[Standing]]:
    """Holds each claim that fits under all of its caps, in order. Returns how each one's accounts stood."""
    with database.transaction(wait):
        accounts = {account for claim in claims for _, account in claim.caps}
        spent = {account: _spent(database, account) for account in accounts}
        held = {account: _held(database, account) for account in accounts}
        # A call that stopped waiting may be on the books by now, and then nothing would release its hold.
        condition, params = database.one_of("id", [claim.call_id for claim in claims])
        booked = {call_id for (call_id,) in database.query(f"SELECT id FROM calls WHERE {condition}", params)}
        answers, holds = [], []
        for claim in claims:
            answers.append([Standing(cap, account.who, spent[account], held[account]) for cap, account in claim.caps])
            if claim.call_id not in booked and all(standing.has_room_for(claim.picos) for standing in answers[-1]):
                for account in {account for _, account in claim.caps}:
                    held[account] += claim.picos
                    holds.append((claim.call_id, *account, *[money.from_picos(claim.picos)] * 2))
        database.insert("_cap_holds", ("call_id", *_KEY, "amount", "reserved"), holds)
    return answers


def cap_fills(database: Database, caps: Sequence[Cap], most: int = 5) -> list[dict[str, Any]]:
    """The fullest accounts of each cap. It only reads, so it also works for a cap that no proxy has yet counted."""
    fills = []
    for cap in caps:
        is_counted = database.query("SELECT 1 FROM _cap_scopes WHERE scope = ?", [cap.scope])
        blank = Account.of(cap.scope, timestamps.now(), cap.currency, None, None, {})
        spent = _counted(database, blank) if is_counted else _booked(database, cap)
        accounts = [a for a in spent if a.currency == cap.currency and cap.only in (None, a.who)]
        for account in sorted(accounts, key=lambda a: -spent[a])[:most] or [blank._replace(who=cap.only or "")]:
            held, amount = _held(database, account), money.to_picos(cap.amount)
            fills.append(
                {
                    "cap": cap.words,
                    "who": None if cap.per == "all" else account.who or "(none)",
                    "spent": money.from_picos(spent[account]),
                    "held": money.from_picos(held),
                    "amount": money.spell(cap.amount),
                    "currency": cap.currency,
                    "share": (spent[account] + held) / amount if amount else 1.0,
                    "warn_at": cap.warn_at,
                }
            )
    return sorted(fills, key=lambda fill: -float(fill["share"] or 0))


def _counted(database: Database, like: Account) -> Counter[Account]:
    sql = "SELECT who, micros, picos FROM _cap_spend WHERE scope = ? AND period = ? AND currency = ?"
    rows = database.query(sql, [like.scope, like.period, like.currency])
    return Counter({like._replace(who=who): money.join(micros, picos) for who, micros, picos in rows})


def _booked(database: Database, cap: Cap) -> Counter[Account]:
    period = timestamps.now()[: _PERIOD_LENGTH[cap.period]]
    since = datetime.fromisoformat(f"{(period + '-01')[:10]}T00:00Z") if period else None
    amounts: Counter[Account] = Counter()
    for (currency, *who), sums in rollups.sums(
        database, Selection(since), ["currency", *[cap.per] * (cap.per != "all")]
    ).items():
        if currency:
            amounts[Account(cap.scope, period, "".join(filter(None, who)), currency)] += money.join(
                sums["cost_micros"], sums["cost_picos"]
            )
    return amounts


def _add(database: Database, amounts: Mapping[Account, int]) -> None:
    sums = "micros = _cap_spend.micros + excluded.micros, picos = _cap_spend.picos + excluded.picos"
    rows = [(*account, *money.split(picos)) for account, picos in amounts.items() if picos]
    database.insert(
        "_cap_spend", (*_KEY, "micros", "picos"), rows, f"ON CONFLICT ({', '.join(_KEY)}) DO UPDATE SET {sums}"
    )


def _spent(database: Database, account: Account) -> int:
    return sum(
        money.join(*row) for row in database.query(f"SELECT micros, picos FROM _cap_spend WHERE {_IS_ACCOUNT}", account)
    )


def _held(database: Database, account: Account) -> int:
    sql = f"SELECT amount, COUNT(*) FROM _cap_holds WHERE {_IS_ACCOUNT} GROUP BY 1"
    return sum(money.to_picos(amount) * count for amount, count in database.query(sql, account))
