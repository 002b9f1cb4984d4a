"""Spend caps: the accounts, and what each has spent and holds in its period.

Before a call is sent, `hold_store` holds the most that it could cost. The transaction that books the call then
`charge`s its real cost, and `hold_release` lets the hold go. Amounts are in picos, as `money` explains.

A hold's `amount` is what it keeps others from using. That is more than `reserved` while the hold is rough, and less
once a part of the call's cost is charged.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec

from tallygate.accounting import money, timestamps
from tallygate.accounting.database.interface import PATIENT_WAIT, Database
from tallygate.accounting.ledger import rollups, task_accounts
from tallygate.accounting.ledger.forgotten import NOBODY
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.record import Record
from tallygate.accounting.settings import Cap, party_of
from tallygate.accounting.tasks import summaries

FIELDS = ("cap", "who", "spent", "held", "amount", "currency", "share", "warn_at")

# How much of a timestamp names its period.
_PERIOD_LENGTH = {"day": len("2026-06-01"), "month": len("2026-06"), "total": 0}
ACCOUNT_COLUMNS = ("scope", "period", "who", "currency")
IS_ACCOUNT = " AND ".join(f"{name} = ?" for name in ACCOUNT_COLUMNS)
HOLD_COLUMNS = ("call_id", *ACCOUNT_COLUMNS, "amount", "reserved")


class Account(NamedTuple):
    """What one party has spent in one period and currency, for all caps of one `Cap.scope`.

    Calls with no value for the cap's dimension share the account whose `who` is empty.
    """

    scope: str
    period: str
    who: str
    currency: str

    @classmethod
    def of(
        cls, scope: str, started_at: str, currency: str, key: str | None, user: str | None, tags: Mapping[str, str]
    ) -> "Account":
        period, _, per = scope.partition(" ")
        return cls(scope, started_at[: _PERIOD_LENGTH[period]], party_of(per, key, user, tags), currency)

    @classmethod
    def of_party(cls, cap: Cap, started_at: str, who: str) -> "Account":
        return cls(cap.scope, started_at[: _PERIOD_LENGTH[cap.period]], who, cap.currency)


class Standing(NamedTuple):
    """An account as it stood before a claim."""

    cap: Cap
    who: str
    spent: int
    held: int
    margin: int = 0
    """What a recall brings back: leases, and what rough holds take beyond their estimates."""
    is_recalled: bool = False

    @property
    def taken(self) -> int:
        return self.spent + self.held + self.margin

    @property
    def as_if_settled(self) -> "Standing":
        """As it would stand if every call that is not settled came to nothing."""
        return self._replace(held=0, margin=0)

    def has_room_for(self, picos: int) -> bool:
        return self.taken + picos <= money.to_picos(self.cap.amount)

    def may_gain_room_for(self, picos: int) -> bool:
        """Whether a recall is worth waiting for."""
        return self.margin > 0 and not self.has_room_for(picos)

    @property
    def share(self) -> float:
        amount = money.to_picos(self.cap.amount)
        return (self.spent + self.held) / amount if amount else 1.0

    def record(self) -> Record:
        who = self.who or "(none)"
        return {
            "cap": self.cap.words,
            "who": None if self.cap.per == "all" else who,
            "spent": money.from_picos(self.spent),
            "held": money.from_picos(self.held),
            "amount": money.spell(self.cap.amount),
            "currency": self.cap.currency,
            "share": self.share,
            "warn_at": self.cap.warn_at,
        }


def register(database: Database, caps: Sequence[Cap], wait: float = PATIENT_WAIT) -> None:
    """Starts counting for caps of a new kind, from what the books already show for the present period."""
    for cap in caps:
        if cap.is_by_task or _is_counted(database, cap):
            continue
        with database.transaction(wait):
            # Another process may have got here first.
            is_new = database.execute("INSERT INTO _cap_scopes VALUES (?) ON CONFLICT DO NOTHING", [cap.scope])
            if is_new:
                _add(database, _booked(database, cap))


def recount(database: Database) -> None:
    """Builds the present period's accounts again from the books."""
    with database.transaction(wait=PATIENT_WAIT):
        database.execute("DELETE FROM _cap_spend")
        for scope in _counted_scopes(database):
            period, _, per = scope.partition(" ")
            _add(database, _booked(database, Cap(amount=money.ZERO, period=period, per=per)))


def charge(database: Database, spends: Sequence[rollups.Spend]) -> None:
    """Part of the transaction that books or reprices the calls, whichever process that is and whatever its config."""
    if not spends:
        return
    amounts: Counter[Account] = Counter()
    for scope in _counted_scopes(database):
        needs_tags = " tag:" in scope
        for spend in spends:
            tags = msgspec.json.decode(spend.tags) if needs_tags else {}
            account = Account.of(scope, spend.minute, spend.currency, spend.key, spend.user, tags)
            amounts[account] += spend.picos
    _add(database, amounts)


def drop_accounts(database: Database, users: Sequence[str], call_ids: Sequence[str]) -> None:
    """Those of these users, and those whose name went with these calls. Call it inside a transaction."""
    # Any other call that is under way has a hold, and is not in the sums yet.
    is_forgotten, id_params = database.one_of("call_id", call_ids)
    holders = f"SELECT DISTINCT who FROM _cap_holds WHERE scope = ? AND {is_forgotten}"
    for scope in _counted_scopes(database):
        per = scope.partition(" ")[2]
        if per in ("all", "key"):
            continue
        in_use = {name for (name,) in rollups.sums(database, Selection(), [per])}
        named = database.query("SELECT DISTINCT who FROM _cap_spend WHERE scope = ?", [scope])
        named += database.query(holders, [scope, *id_params])
        gone = [who for (who,) in named if who and who not in in_use]
        is_gone, params = database.one_of("who", [*gone, *users] if per == "user" else gone)
        for table in ("_cap_spend", "_cap_holds", "_cap_leases"):
            database.execute(f"DELETE FROM {table} WHERE scope = ? AND {is_gone}", [scope, *params])


def cap_fills(database: Database, caps: Sequence[Cap], most: int | None = 5) -> list[Record]:
    """The fullest accounts of each cap. It only reads, so it also works for a cap that no proxy has yet counted."""
    fills = []
    for cap in caps:
        spent, held = spent_and_held(database, cap)
        used = spent.copy()
        used.update(held)
        # Where nothing is spent or held, one empty account shows the cap.
        fullest = [who for who, _ in used.most_common(most)] or [cap.only or ""]
        fills += [Standing(cap, who, spent[who], held[who]).record() for who in fullest]
    return sorted(fills, key=lambda fill: -fill["share"])


def spent_and_held(database: Database, cap: Cap) -> tuple[Counter[str], Counter[str]]:
    """In the present period, by whose account it is. A rough hold shows as its estimate, and a lease not at all."""
    period = _present_period(cap)
    # Holds come first, or a call that is booked between the two would be in neither.
    held = _held_by_each(database, cap, period, "1 = 1")
    return _spent_by_each(database, cap, period), held


def used_for_good(database: Database, cap: Cap) -> Counter[str]:
    """By whose account it is: what is spent, and held for calls of unknown cost. Calls under way are left out."""
    period = _present_period(cap)
    held = _held_by_each(database, cap, period, "EXISTS (SELECT 1 FROM calls WHERE id = call_id)")
    return _spent_by_each(database, cap, period) + held


def period_start(cap: Cap, moment: datetime) -> datetime | None:
    return _start_of(cap.period, timestamps.from_datetime(moment))


def _held_by_each(database: Database, cap: Cap, period: str, condition: str) -> Counter[str]:
    sql = (
        "SELECT who, amount, reserved, COUNT(*) FROM _cap_holds "
        f"WHERE scope = ? AND period = ? AND currency = ? AND {condition} GROUP BY 1, 2, 3"
    )
    held: Counter[str] = Counter()
    for who, amount, reserved, count in database.query(sql, [cap.scope, period, cap.currency]):
        held[who] += min(money.to_picos(amount), money.to_picos(reserved)) * count
    return _under(cap, held)


def _present_period(cap: Cap) -> str:
    return timestamps.now()[: _PERIOD_LENGTH[cap.period]]


def _spent_by_each(database: Database, cap: Cap, period: str) -> Counter[str]:
    if cap.is_by_task:
        return _under(cap, task_accounts.of_active_tasks(database, cap, period))
    if _is_counted(database, cap):
        sql = "SELECT who, micros, picos FROM _cap_spend WHERE scope = ? AND period = ? AND currency = ?"
        rows = database.query(sql, [cap.scope, period, cap.currency])
        return _under(cap, {who: money.join(micros, picos) for who, micros, picos in rows})
    booked = _booked(database, cap).items()
    return _under(cap, {account.who: picos for account, picos in booked if account.currency == cap.currency})


def _under(cap: Cap, amounts: Mapping[str, int]) -> Counter[str]:
    """Those of the accounts that the cap takes in."""
    return Counter(
        {who: picos for who, picos in amounts.items() if who != NOBODY and task_accounts.applies_to(cap, who)}
    )


def _counted_scopes(database: Database) -> list[str]:
    return [scope for (scope,) in database.query("SELECT scope FROM _cap_scopes")]


def _is_counted(database: Database, cap: Cap) -> bool:
    return cap.scope in _counted_scopes(database)


def _booked(database: Database, cap: Cap) -> Counter[Account]:
    """The present period's accounts, summed from the books."""
    now = timestamps.now()
    period = now[: _PERIOD_LENGTH[cap.period]]
    by = ["currency"] if cap.per == "all" else ["currency", cap.per]
    amounts: Counter[Account] = Counter()
    for names, sums in rollups.sums(database, Selection(since=_start_of(cap.period, now)), by).items():
        group = dict(zip(by, names, strict=True))
        if currency := group["currency"]:
            account = Account(cap.scope, period, group.get(cap.per) or "", currency)
            amounts[account] += money.join(sums["cost_micros"], sums["cost_picos"])
    return amounts


def _start_of(period: str, timestamp: str) -> datetime | None:
    if period == "total":
        return None
    moment = datetime.fromisoformat(timestamp)
    day = moment.day if period == "day" else 1
    return datetime(moment.year, moment.month, day, tzinfo=UTC)


def _add(database: Database, amounts: Mapping[Account, int]) -> None:
    # Always in one order, so that two bookkeepers cannot each have a row that the other waits for.
    rows = [(*account, *money.split(picos)) for account, picos in sorted(amounts.items()) if picos]
    add_to_existing = (
        f"ON CONFLICT ({', '.join(ACCOUNT_COLUMNS)}) DO UPDATE "
        "SET micros = _cap_spend.micros + excluded.micros, picos = _cap_spend.picos + excluded.picos"
    )
    database.insert("_cap_spend", (*ACCOUNT_COLUMNS, "micros", "picos"), rows, add_to_existing)


def spent(database: Database, account: Account) -> int:
    rows = database.query(f"SELECT micros, picos FROM _cap_spend WHERE {IS_ACCOUNT}", account)
    return sum(money.join(micros, picos) for micros, picos in rows)


def spent_by_task(database: Database, account: Account) -> int:
    return summaries.spent(database, account.who, account.currency, account.period)


def held_and_margin(database: Database, account: Account) -> tuple[int, int]:
    """The margin is what its rough holds take beyond their estimates."""
    # SQLite cannot sum amounts exactly, but most holds are of the same few amounts, which it can count.
    sql = f"SELECT amount, reserved, COUNT(*) FROM _cap_holds WHERE {IS_ACCOUNT} GROUP BY 1, 2"
    taken = margin = 0
    for amount, reserved, count in database.query(sql, account):
        picos = money.to_picos(amount)
        taken += picos * count
        margin += max(0, picos - money.to_picos(reserved)) * count
    return taken - margin, margin
