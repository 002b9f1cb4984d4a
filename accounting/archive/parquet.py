"""Writes rows to a Parquet file in its own types, and reads them back as the ledger had them."""

import hashlib
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tallygate.accounting import money
from tallygate.accounting.archive.rows import COLUMNS
from tallygate.accounting.database.interface import Row
from tallygate.accounting.errors import UserError

ROWS_PER_GROUP = 10_000
_TIME = pa.timestamp("us", "UTC")
_OF_KIND = {
    "text": pa.string(),
    "json": pa.string(),
    "int": pa.int64(),
    "real": pa.float64(),
    "money": pa.decimal128(38, 12),
}
_OF_COLUMN = {
    **dict.fromkeys(("started_at", "first_token_at", "completed_at"), _TIME),
    **dict.fromkeys(("stream", "billable", "forced"), pa.bool_()),
}
_SCHEMA = pa.schema([(name, _OF_COLUMN.get(name, _OF_KIND[kind])) for name, kind in COLUMNS.items()])


class FileFault(UserError):
    """A file could not be written or read, or does not hold what it should."""


def write_verified(path: Path, groups: Iterable[Sequence[Row]]) -> int:
    """Returns the number of rows, once the file is on the disk and has given every value back."""
    sent, count = hashlib.sha256(), 0
    with _explained("write", path), path.open("wb") as file:
        with pq.ParquetWriter(file, _SCHEMA, compression="zstd", write_page_checksum=True) as writer:
            for rows in filter(None, groups):
                writer.write_batch(_to_batch(rows))
                sent.update(msgspec.json.Encoder().encode_lines(rows))
                count += len(rows)
        file.flush()
        os.fsync(file.fileno())
    read_back = hashlib.sha256()
    for rows in read(path, ROWS_PER_GROUP):
        read_back.update(msgspec.json.Encoder().encode_lines(rows))
    if read_back.digest() != sent.digest():
        raise FileFault(f"{path} does not give back what was written to it; check the disk")
    return count


def read(path: Path, at_once: int) -> Iterator[list[Row]]:
    with _explained("read", path), pq.ParquetFile(path, page_checksum_verification=True) as file:
        for batch in file.iter_batches(at_once, use_threads=False):
            yield _to_rows(batch)


def read_matching(path: Path, wanted: Mapping[str, Collection[str]]) -> Iterator[list[Row]]:
    """The rows that have one of these values in any of these columns. Only those columns are read of the others."""
    with _explained("read", path), pq.ParquetFile(path, page_checksum_verification=True) as file:
        for group in range(file.num_row_groups):
            names = file.read_row_group(group, columns=list(wanted))
            matches = pa.repeat(False, names.num_rows)
            for column, values in wanted.items():
                matches = pc.or_(matches, pc.is_in(names[column], pa.array(list(values), pa.string())))
            if pc.any(matches).as_py():
                yield _to_rows(file.read_row_group(group).filter(matches))


def count_rows(path: Path) -> int:
    with _explained("read", path):
        return int(pq.read_metadata(path).num_rows)


def _to_batch(rows: Sequence[Row]) -> Any:
    arrays = []
    for field, values in zip(_SCHEMA, zip(*rows, strict=True), strict=True):
        if values.count(None) == len(values):
            arrays.append(pa.nulls(len(values), field.type))
        else:
            # A cast that would lose a digit raises.
            arrays.append(pa.array(values).cast(field.type))
    return pa.record_batch(arrays, schema=_SCHEMA)


def _to_rows(batch: Any) -> list[Row]:
    """A column that is newer than the file is null."""
    stored = set(batch.schema.names)
    columns = [_to_values(batch[name]) if name in stored else [None] * batch.num_rows for name in COLUMNS]
    return list(zip(*columns, strict=True))


def _to_values(column: Any) -> list[Any]:
    if column.null_count == len(column):
        return [None] * len(column)
    if pa.types.is_decimal(column.type):
        return [None if amount is None else money.spell(amount) for amount in column.to_pylist()]
    if column.type == _TIME:
        column = pc.replace_substring(column.cast(pa.string()), " ", "T")
    elif column.type == pa.bool_():
        column = column.cast(pa.int64())
    return list(column.to_pylist())


@contextmanager
def _explained(action: str, path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        raise FileFault(f"cannot {action} {path}: {getattr(error, 'strerror', None) or error}") from error
