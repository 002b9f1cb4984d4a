"""Turns calls into rows of the `calls` table, and back."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import msgspec

from tallygate.accounting import money
from tallygate.accounting.call import Call
from tallygate.accounting.database.interface import Row, quoted

FIELDS = Call.__struct_fields__
SELECT_FIELDS = quoted(FIELDS)
COLUMNS = (*FIELDS, "cost_micros", "cost_picos", "savings_micros", "savings_picos")
Columns = dict[str, Sequence[Any]]

_JSON_FIELDS = ("flags", "tool_names", "native_usage", "extra_units", "other_models", "cost_lines", "trimmed", "tags")
_JSON_AT = [FIELDS.index(name) for name in _JSON_FIELDS]
_MONEY_AT = [FIELDS.index(name) for name in ("cost", "cache_savings", "provider_charge")]
_encode_lines = msgspec.json.Encoder(order="deterministic").encode_lines


def to_columns(calls: Sequence[Call]) -> Columns:
    """Column by column, so that the loops run in C. A column that is null throughout is left out."""
    transposed = zip(FIELDS, zip(*map(msgspec.structs.astuple, calls), strict=True), strict=False)
    columns: Columns = {name: values for name, values in transposed if values.count(None) < len(values)}
    for name in columns.keys() & _JSON_FIELDS:
        texts = _encode_lines(columns[name]).decode().split("\n")[:-1]
        columns[name] = [None if text == "null" else text for text in texts] if "null" in texts else texts
    for name in columns.keys() & ("stream", "billable", "forced"):
        columns[name] = list(map(int, columns[name]))
    for name, prefix in (("cost", "cost"), ("cache_savings", "savings")):
        if name in columns:
            parts = [
                (None, None) if amount is None else money.split(money.to_picos(amount)) for amount in columns[name]
            ]
            columns[f"{prefix}_micros"], columns[f"{prefix}_picos"] = zip(*parts, strict=True)
    return columns


def from_row(row: Row) -> Call:
    values: list[Any] = list(row[: len(FIELDS)])
    for at in _JSON_AT:
        if values[at] is not None:
            values[at] = msgspec.json.decode(values[at])
    for at in _MONEY_AT:
        if isinstance(values[at], Decimal):
            values[at] = money.spell(values[at])
    return msgspec.convert(dict(zip(FIELDS, values, strict=True)), Call, strict=False)


def to_record(call: Call) -> dict[str, Any]:
    """The call as plain data, with every field present."""
    record: dict[str, Any] = msgspec.to_builtins(msgspec.structs.asdict(call))
    return record
