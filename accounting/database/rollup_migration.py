"""The migration that gives the roll-ups the requested model and a count of incomplete prices, and sums them anew.

Like every migration it must never change, so it spells out its own sums and does not use the ledger's.
"""

_DAY = "substr(started_at, 1, 11) || '00:00:00.000000Z'"
_QUARTER = (
    "substr(started_at, 1, 14) || substr('00153045', CAST(substr(started_at, 15, 2) AS INTEGER) / 15 * 2 + 1, 2)"
    " || ':00.000000Z'"
)
# Each table, with its bucket, its own columns, and what it is summed from. Reading the calls is what takes time.
_TABLES: tuple[tuple[str, str, list[str], str], ...] = (
    ("_tag_quarters", _QUARTER, ["tags"], "calls"),
    ("_tag_days", _DAY, ["tags"], "_tag_quarters"),
    ("_quarters", _QUARTER, [], "_tag_quarters"),
    ("_days", _DAY, [], "_quarters"),
    ("_user_days", _DAY, ["user"], "calls"),
    ("_prompt_days", _DAY, ["prompt_hash"], "calls"),
)
_NAMES = ["kind", "upstream", "provider", "model", "request_model", "key", "currency"]
_PLAIN_SUMS = (
    *("prompt_tokens", "completion_tokens", "total_tokens", "cache_read_tokens", "cache_write_tokens"),
    *("reasoning_tokens", "cost_micros", "cost_picos", "savings_micros", "savings_picos"),
)
_WAS_USED = "(usage_source <> 'none' OR api = 'other' AND outcome = 'ok')"
_SUMS = {
    "calls": "1",
    **{name: name for name in _PLAIN_SUMS},
    "estimated_calls": "CASE WHEN usage_source = 'estimated' THEN 1 END",
    "estimated_micros": "CASE WHEN usage_source = 'estimated' THEN cost_micros END",
    "estimated_picos": "CASE WHEN usage_source = 'estimated' THEN cost_picos END",
    "unpriced_calls": "CASE WHEN cost IS NULL THEN 1 END",
    "no_price_calls": f"CASE WHEN cost IS NULL AND {_WAS_USED} THEN 1 END",
    "failed_calls": "CASE WHEN outcome IN ('upstream_error', 'timeout') THEN 1 END",
    "rejected_calls": "CASE WHEN outcome = 'rejected' THEN 1 END",
    "incomplete_calls": "CASE WHEN CAST(flags AS TEXT) LIKE '%price_incomplete%' THEN 1 END",
}


def _statements(table: str, bucket: str, extra_names: list[str], source: str) -> str:
    names = [f'"{name}"' for name in _NAMES + extra_names]
    groups = [bucket, *(f"COALESCE(CAST({name} AS TEXT), '')" for name in names)]
    summed = _SUMS.values() if source == "calls" else _SUMS.keys()
    sums = [f"COALESCE(SUM({value}), 0)" for value in summed]
    # A digest only has to be unique. Later calls of the same group go into a second row, and reports add the two.
    digest = "CAST(MIN(seq) AS TEXT)" if source == "calls" else "MIN(digest)"
    return f"""
        DELETE FROM {table};
        ALTER TABLE {table} ADD COLUMN request_model {{text}};
        ALTER TABLE {table} ADD COLUMN incomplete_calls {{int}} DEFAULT 0;
        INSERT INTO {table} (started_at, {", ".join(names)}, {", ".join(_SUMS)}, digest)
        SELECT {", ".join(groups + sums)}, {digest} FROM {source}
        GROUP BY {", ".join(str(place + 1) for place in range(len(groups)))}"""


BY_REQUEST_MODEL = ";".join(_statements(*table) for table in _TABLES)
