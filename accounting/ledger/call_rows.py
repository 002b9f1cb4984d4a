"""Turns calls into rows of the `calls` table, and back."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import msgspec

from tallygate.accounting import money
from tallygate.accounting.call import Call
from tallygate.accounting.database.interface import Database, Row, quoted
from tallygate.accounting.shape import unpack, whole_tokens

FIELDS = Call.__struct_fields__
SELECT_FIELDS = quoted(FIELDS)
COLUMNS = (*FIELDS, "cost_micros", "cost_picos", "savings_micros", "savings_picos")
Columns = dict[str, Sequence[Any]]

_JSON_FIELDS = (
    "flags",
    "tool_names",
    "native_usage",
    "extra_units",
    "other_models",
    "cost_lines",
    "trimmed",
    "tags",
    "terms",
    "left_out",
)
_BOOLEAN_FIELDS = ("stream", "billable", "forced")
_MONEY_FIELDS = ("cost", "cache_savings", "provider_charge")
# The amounts that are summed, and the two integer columns in which each is also stored.
_INTEGER_COLUMNS = {"cost": ("cost_micros", "cost_picos"), "cache_savings": ("savings_micros", "savings_picos")}
_encode_lines = msgspec.json.Encoder(order="deterministic").encode_lines


def last_seq(database: Database) -> int:
    """The highest `seq` so far, even if its call is archived. A booking that is under way may yet add lower ones."""
    [highest] = database.query("SELECT (SELECT MAX(seq) FROM calls), (SELECT MAX(seq) FROM _seq_used)")
    return max(int(seq or 0) for seq in highest)


def settled_seq(database: Database) -> int:
    """A `seq` up to which no more calls can come. Every call that was booked before now is within it."""
    last = last_seq(database)
    database.outwait_lanes()
    return last


def to_columns(calls: Sequence[Call]) -> Columns:
    """Column by column, so that the loops run in C. A column that is null throughout is left out."""
    rows = map(msgspec.structs.astuple, calls)
    columns: Columns = {}
    for name, values in zip(FIELDS, zip(*rows, strict=True), strict=False):
        if values.count(None) < len(values):
            columns[name] = values
    if "task" in columns:
        columns["task"] = [None if call.task == call.id else call.task for call in calls]
    for name in columns.keys() & _JSON_FIELDS:
        columns[name] = _as_json(columns[name])
    for name in columns.keys() & _BOOLEAN_FIELDS:
        columns[name] = list(map(int, columns[name]))
    for name, (micros, picos) in _INTEGER_COLUMNS.items():
        if name in columns:
            columns[micros], columns[picos] = _as_integers(columns[name])
    return columns


def _as_json(values: Sequence[Any]) -> Sequence[str | None]:
    """Encodes them all in one go, a value to a line. None stays None, rather than becoming JSON's null."""
    texts = _encode_lines(values).decode().split("\n")[:-1]
    if "null" not in texts:
        return texts
    return [None if text == "null" else text for text in texts]


def _as_integers(amounts: Sequence[str | None]) -> tuple[Sequence[int | None], Sequence[int | None]]:
    pairs = [(None, None) if amount is None else money.split(money.to_picos(amount)) for amount in amounts]
    micros, picos = zip(*pairs, strict=True)
    return micros, picos


def from_row(row: Row) -> Call:
    """Reads a row that begins with `SELECT_FIELDS`."""
    values = dict(zip(FIELDS, row, strict=False))
    for name in _JSON_FIELDS:
        if values[name] is not None:
            values[name] = msgspec.json.decode(values[name])
    for name in _MONEY_FIELDS:
        if isinstance(values[name], Decimal):  # as it is from PostgreSQL
            values[name] = money.spell(values[name])
    values["task"] = values["task"] or values["id"]
    return msgspec.convert(values, Call, strict=False)


def to_record(call: Call) -> dict[str, Any]:
    """The call as plain data, with every field present."""
    record: dict[str, Any] = msgspec.to_builtins(msgspec.structs.asdict(call))
    if call.prompt_shape:  # its hashes would tell a reader nothing
        total = call.prompt_tokens
        parts = whole_tokens(unpack(call.prompt_shape).tokens(total), total) if total else None
        record["prompt_shape"] = parts and {"estimated_tokens": parts}
    return record
