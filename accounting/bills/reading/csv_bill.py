"""Turns the rows of a CSV file into a bill."""

from collections.abc import Callable, Sequence
from datetime import UTC, date, tzinfo
from decimal import Decimal
from typing import TypeVar

from tallygate.accounting.bills.bill import Bill, Line
from tallygate.accounting.bills.reading import labels, numbers
from tallygate.accounting.bills.reading.csv_table import Row, Table, read_table
from tallygate.accounting.bills.reading.days import Days, day_in
from tallygate.accounting.bills.reading.layouts import TOKEN_FIELDS, Reading
from tallygate.accounting.errors import UserError
from tallygate.accounting.ledger.selection_text import parse_zone
from tallygate.accounting.money import ZERO
from tallygate.accounting.reports import figures
from tallygate.accounting.storable import label as storable

_NUMBER_FIELDS = ("amount", "quantity", "requests", *TOKEN_FIELDS)
_TOKENS_IN = {"tokens": 1, "1000_tokens": 1000}
# A spreadsheet drops zeros at the end, so 5 may stand for 5.00.
_FEWEST_PLACES = 2
_Value = TypeVar("_Value")


def read_csv_bill(source: str, text: str, readings: Sequence[Reading]) -> Bill:
    table = read_table(text, readings)
    reader, layout = _LineReader(table), table.layout
    bill = Bill(source, provider=layout.provider, upstream=layout.reading.upstream, zone=reader.zone)
    without_amount = []
    for row in table.rows:
        if "day" not in row.cells and reader.is_sum_of(row, bill.charges):
            continue
        line = reader.line(row)
        if "amount" in layout.positions:
            bill.days.add(line.day)
            if line.amount is None and any(line.tokens.values()):
                without_amount.append(row.line)
        if line.amount is not None or line.tokens:
            bill.lines.append(line)
    if without_amount:
        lines = f"{figures.plural(len(without_amount), 'line')}, from line {without_amount[0]} on"
        bill.warnings.append(f"{source} has tokens and no amount on {lines}; these count as free.")
    places = [-int((line.amount or ZERO).as_tuple().exponent) for line in bill.charges]
    bill.rounding = Decimal("0.5").scaleb(-max([_FEWEST_PLACES, *places]))
    return bill


class _LineReader:
    def __init__(self, table: Table) -> None:
        self._table, self._layout, self._settings = table, table.layout, table.layout.reading.settings
        self._numbers = numbers.Numbers(
            (row.cells[name] for name in _NUMBER_FIELDS for row in table.rows if name in row.cells),
            self._settings.decimal_comma,
        )
        self._days = Days((row.cells.get("day", "") for row in table.rows), self._settings.day_first)
        self.zone = self._find_zone()

    def line(self, row: Row) -> Line:
        model = storable(row.cells.get("model"))
        item = row.cells.get("item", "").strip("-") or row.cells.get("other_item")
        label = labels.read_label(
            None if numbers.is_blank(model or "") else model, storable(item), row.cells.get("tier")
        )
        amount, sign = self._amount(row)
        currency = self._read(row, "currency", numbers.currency_code) or self._heading_currency() or sign
        return Line(
            self._day(row),
            self._settings.models.get(label.name or "", label.name),
            amount,
            currency,
            label.kind,
            label.tier,
            self._tokens_by_kind(row) or self._tokens_of_item(row, label),
            self._read(row, "requests", self._numbers.count),
        )

    def is_sum_of(self, row: Row, charges: list[Line]) -> bool:
        """A spreadsheet's sum under a column often has no label."""
        if "model" in row.cells:
            return False
        amount, _ = self._amount(row)
        return amount is None or abs(amount - sum(line.amount or ZERO for line in charges)) < Decimal("0.01")

    def _find_zone(self) -> tzinfo:
        if self._layout.provider:
            return UTC
        if self._settings.timezone:
            return parse_zone(self._settings.timezone)
        first = next((row for row in self._table.rows if "day" in row.cells), None)
        moment = first and self._read(first, "day", self._days.moment)
        return (moment and moment.tzinfo) or UTC

    def _day(self, row: Row) -> date:
        start = self._read(row, "day", self._days.moment)
        if start is None:
            raise UserError(f"line {row.line}: {self._table.headings['day']} is empty; give each line its day")
        try:
            return day_in(self.zone, start, self._read(row, "end", self._days.moment))
        except ValueError as error:
            raise UserError(f"line {row.line}: {error}") from None

    def _amount(self, row: Row) -> tuple[Decimal | None, str | None]:
        found = self._read(row, "amount", self._numbers.amount)
        if found is None:
            return None, None
        amount, currency = found
        return (amount.scaleb(-2) if self._layout.is_in_cents else amount), currency

    def _heading_currency(self) -> str | None:
        return self._layout.currency and numbers.currency_code(self._layout.currency)

    def _tokens_by_kind(self, row: Row) -> dict[str, int]:
        counts = {name: count for name in TOKEN_FIELDS if (count := self._count(row, name)) is not None}
        tokens = {
            kind: counts[f"{kind}_tokens"] for kind in ("cache_read", "cache_write") if f"{kind}_tokens" in counts
        }
        if "cache_write_1h_tokens" in counts:
            tokens["cache_write"] = tokens.get("cache_write", 0) + counts["cache_write_1h_tokens"]
        if "uncached_tokens" in counts:
            tokens["input"] = counts["uncached_tokens"]
        elif "input_tokens" in counts:
            tokens["input"] = counts["input_tokens"] - sum(tokens.values())
        if tokens.get("input", 0) < 0 < counts.get("input_tokens", 0):
            heading = self._table.headings["input_tokens"]
            raise UserError(f"line {row.line}: {heading} leaves out the cache; name it as the column uncached_tokens")
        if "output_tokens" in counts:
            tokens["output"] = counts["output_tokens"]
        return tokens if "input" in tokens or "output" in tokens else {}

    def _tokens_of_item(self, row: Row, label: labels.Label) -> dict[str, int]:
        kind = labels.counted_as(label)
        if kind is None:
            return {}
        count = self._count(row, "tokens")
        per = _TOKENS_IN.get(row.cells.get("quantity_unit", "").lower())
        if count is None and per:
            count = self._read(row, "quantity", lambda cell: self._numbers.count(cell, per))
        return {} if count is None else {kind: count}

    def _count(self, row: Row, name: str) -> int | None:
        return self._read(row, name, lambda cell: self._numbers.count(cell, self._settings.tokens_per))

    def _read(self, row: Row, name: str, read: Callable[[str], _Value]) -> _Value | None:
        cell = row.cells.get(name, "")
        if not cell or (name != "currency" and numbers.is_blank(cell)):
            return None
        try:
            return read(cell)
        except ValueError as error:
            raise UserError(f"line {row.line}: {self._table.headings[name]} is {cell[:60]!r}: {error}") from None
