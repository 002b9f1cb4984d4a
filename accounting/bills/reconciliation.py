"""Compares one bill with the books. It only reads them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

from tallygate.accounting import money, timestamps
from tallygate.accounting.bills import pairing, scope
from tallygate.accounting.bills.bill import Bill
from tallygate.accounting.bills.causes import Detective, Finding
from tallygate.accounting.bills.names import ModelKey
from tallygate.accounting.bills.pairing import BookedDay, Pair
from tallygate.accounting.bills.rate_mend import RateMender
from tallygate.accounting.bills.result import Reconciliation, Row, Total
from tallygate.accounting.bills.unread_batches import unread_batches
from tallygate.accounting.database.interface import Database
from tallygate.accounting.errors import UserError
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.money import ZERO
from tallygate.accounting.prices.catalog import Catalog
from tallygate.accounting.prices.price_table import PriceTable
from tallygate.accounting.prices.pricing import Pricer


@dataclass(frozen=True)
class Reconciler:
    database: Database
    pricer: Pricer
    catalog: Catalog
    table: PriceTable
    currencies: Mapping[str, str | None]
    """For each upstream of the config."""
    tolerance: Decimal

    def reconcile(self, bill: Bill, selection: Selection) -> Reconciliation:
        first, last = scope.period_of(bill, selection)
        first, left_out = scope.after_archive(bill, self.database, first, last)
        calls = scope.calls_of(bill, first, last, selection)
        upstreams = scope.upstreams_of(bill, self.database, calls)
        calls = replace(calls, filters=calls.filters | {"upstream": upstreams})
        books = pairing.read_books(self.database, calls)
        self._check_known(upstreams, books)

        lines = [line for line in bill.lines if first <= line.day <= last]
        pairs = pairing.pair_up(bill, lines, books, self._currency(bill, upstreams, books))
        detective = Detective(bill, pairs, self._is_model, unread_batches(self.database, upstreams, bill.zone))
        findings = [None if pair.agrees else detective.explain(pair) for pair in pairs]
        config, unmended = self._mend(bill, pairs, findings)
        return Reconciliation(
            source=bill.source,
            upstreams=upstreams,
            first_day=first.isoformat(),
            last_day=last.isoformat(),
            timezone=str(bill.zone),
            made_at=timestamps.now(),
            tolerance=money.spell(self.tolerance),
            rows=[self._row(pair, finding, upstreams) for pair, finding in zip(pairs, findings, strict=True)],
            totals=_totals(pairs),
            config=config,
            warnings=[*bill.warnings, *left_out, *unmended],
        )

    def _check_known(self, upstreams: Sequence[str], books: Sequence[BookedDay]) -> None:
        """An upstream may have left the config, and still be in the books."""
        known = {*self.currencies, *(booked.origin.upstream for booked in books)}
        for name in upstreams:
            if name not in known:
                raise UserError(f"there is no upstream {name!r}; use one of {', '.join(self.currencies)}")

    def _currency(self, bill: Bill, upstreams: Sequence[str], books: Sequence[BookedDay]) -> str:
        """For the lines and the unpriced calls that have none: the only one that the bill, config or books have."""
        of_bill = {line.currency for line in bill.charges}
        of_config = {self.currencies.get(name) for name in upstreams}
        of_books = {booked.origin.currency for booked in books if booked.sums.picos}
        for currencies in (of_bill, of_config, of_books):
            named = sorted(filter(None, currencies))
            if len(named) > 1 and None in of_bill:
                raise UserError(
                    f"{bill.source} has amounts that may be in {' or '.join(named)}; "
                    "give each line a currency, or set the upstream's `currency`"
                )
            if named:
                return named[0]
        return "USD"

    def _is_model(self, name: str) -> bool:
        as_an_id = name.lower().replace(" ", "-")
        in_table = any(self.table.knows(provider, as_an_id) for provider in self.table.provider_ids())
        return in_table or self.catalog.lists(name)

    def _mend(self, bill: Bill, pairs: list[Pair], findings: list[Finding | None]) -> tuple[list[str], list[str]]:
        """The config's lines, and a warning for each model that has none."""
        wrong: dict[tuple[ModelKey, str], list[Pair]] = defaultdict(list)
        agreeing: dict[tuple[ModelKey, str], list[Pair]] = defaultdict(list)
        for pair, finding in zip(pairs, findings, strict=True):
            billed_tokens, booked_tokens = pair.token_totals() or (0, 0)
            if billed_tokens != booked_tokens:
                continue
            if finding is None and pair.booked:
                agreeing[pair.key, pair.currency].append(pair)
            elif finding and (finding.cause == "wrong_rate" or _lacks_only_a_tiers_rate(pair, finding)):
                wrong[pair.key, pair.currency].append(pair)
        mender = RateMender(self.pricer, self.catalog, bill.zone, names_upstream=len(self.currencies) > 1)
        config, warnings = [], []
        for model, of_model in wrong.items():
            name = of_model[0].name
            lines = mender.config_lines(of_model, agreeing[model]) if name else []
            config += lines
            if not name:
                warnings.append("To find the wrong rate, export the bill by model or by line item.")
            elif not lines:
                warnings.append(f"No one price for {name} gives the billed amounts; see the provider's price list.")
        return config, warnings

    def _row(self, pair: Pair, finding: Finding | None, upstreams: Sequence[str]) -> Row:
        difference = money.rounded(pair.difference)
        if finding is None and pair.rounding_of_a_line and difference != "0":
            finding = Finding("rounding", "the bill rounds each of its lines")
        allowed = max(pair.rounding, self.tolerance * abs(pair.billed))
        calls, totals = pair.count("calls"), pair.token_totals()
        is_unpriced = calls and calls == pair.count("unpriced_calls") and not pair.booked
        return Row(
            day=pair.day.isoformat(),
            model=pair.name,
            billed=money.rounded(pair.billed),
            booked=None if is_unpriced else money.rounded(pair.booked),
            difference=difference,
            currency=pair.currency,
            cause=finding.cause if finding else None,
            evidence=finding.evidence if finding else None,
            within_tolerance=abs(pair.difference) <= allowed,
            billed_tokens=totals[0] if totals else None,
            booked_tokens=totals[1] if totals else pair.tokens.total(),
            calls=calls,
            upstream=",".join(sorted({origin.upstream or "" for origin in pair.origins}) or upstreams),
        )


def _lacks_only_a_tiers_rate(pair: Pair, finding: Finding) -> bool:
    """Such calls are booked at the standard rate, so the bill shows theirs as it shows a wrong one."""
    is_for_tiers = all(name.startswith("tier:") for name in pair.left_out)
    return finding.cause == "unpriced_calls" and is_for_tiers and not pair.count("unpriced_calls")


def _totals(pairs: Sequence[Pair]) -> list[Total]:
    totals = []
    for currency in sorted({pair.currency for pair in pairs}):
        billed = sum((pair.billed for pair in pairs if pair.currency == currency), ZERO)
        booked = sum((pair.booked for pair in pairs if pair.currency == currency), ZERO)
        totals.append(Total(currency, *map(money.rounded, (billed, booked, billed - booked))))
    return totals
