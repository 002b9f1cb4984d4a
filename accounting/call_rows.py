"""Turns calls into rows of the `calls` table, and back."""

from typing import Any

import msgspec

from tallygate.accounting import money
from tallygate.accounting.call import Call
from tallygate.accounting.database import Row, quoted

FIELDS = Call.__struct_fields__
SELECT_FIELDS = quoted(FIELDS)
COLUMNS = (*FIELDS, "cost_micros", "cost_picos", "savings_micros", "savings_picos")

_JSON_FIELDS = ("flags", "tool_names", "native_usage", "extra_units", "other_models", "cost_lines", "trimmed", "tags")
_JSON_AT = [FIELDS.index(name) for name in _JSON_FIELDS]
_BOOLEAN_AT = [FIELDS.index(name) for name in ("stream", "billable", "forced")]
_NO_AMOUNT = (None, None)
_encode = msgspec.json.Encoder(order="deterministic").encode


def to_row(call: Call) -> Row:
    values = list(msgspec.structs.astuple(call))
    for at in _JSON_AT:
        if (value := values[at]) is not None:
            values[at] = _encode(value).decode()
    for at in _BOOLEAN_AT:
        values[at] = 1 if values[at] else 0
    values += _NO_AMOUNT if call.cost is None else money.split(money.to_picos(call.cost))
    values += _NO_AMOUNT if call.cache_savings is None else money.split(money.to_picos(call.cache_savings))
    return tuple(values)


def from_row(row: Row) -> Call:
    values: list[Any] = list(row[: len(FIELDS)])
    for at in _JSON_AT:
        if values[at] is not None:
            values[at] = msgspec.json.decode(values[at])
    return msgspec.convert(dict(zip(FIELDS, values, strict=True)), Call, strict=False)


def to_record(call: Call) -> dict[str, Any]:
    """The call as plain data, with every field present."""
    record: dict[str, Any] = msgspec.to_builtins(msgspec.structs.asdict(call))
    return record
