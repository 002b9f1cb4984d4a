"""A newer price table, downloaded on request and kept in a file."""

import hashlib
import json
import urllib.request
from http.client import HTTPException
from pathlib import Path

from genai_prices.types import Provider
from genai_prices.units import UnitRegistry

from tallygate.accounting import timestamps
from tallygate.accounting.errors import UserError

_LARGEST = 64 << 20
_UNREADABLE = (ValueError, TypeError, KeyError, AssertionError, AttributeError, ImportError)


def download(url: str, file: Path) -> None:
    """The file is replaced only by a table that reads correctly."""
    try:
        with urllib.request.urlopen(
            urllib.request.Request(url, headers={"User-Agent": "tallygate"}), timeout=30
        ) as reply:
            data = reply.read(_LARGEST)
    except (OSError, ValueError, HTTPException) as error:
        raise UserError(f"cannot download the price table from {url}: {error}; the present one stays") from error
    try:
        table = json.loads(data)
        _providers(table)
    except _UNREADABLE as error:
        raise UserError(f"{url} gave no price table that this version can read; the present one stays") from error
    fetched_at = timestamps.now()
    stored = {
        "version": f"{fetched_at[:10]} {hashlib.sha256(data).hexdigest()[:8]}",
        "fetched_at": fetched_at,
        "table": table,
    }
    try:
        partial = file.with_name(file.name + ".new")
        partial.write_text(json.dumps(stored))
        partial.replace(file)
    except OSError as error:
        raise UserError(f"cannot write {file}: {error.strerror}; set `price_table`") from error


def load(file: Path) -> tuple[list[Provider], str, str]:
    """The providers, the table's version, and when it was fetched."""
    try:
        stored = json.loads(file.read_bytes())
        return _providers(stored["table"]), stored["version"], stored["fetched_at"]
    except (OSError, *_UNREADABLE) as error:
        raise UserError(f"cannot read the price table {file}; delete it, or run `tallygate prices update`") from error


def _providers(table: object) -> list[Provider]:
    # A private name: should it go, only refreshed tables must fail.
    from genai_prices.types import _providers_from_raw

    if isinstance(table, dict):
        providers = _providers_from_raw(table["providers"], UnitRegistry(table["units"]))
    else:
        providers = _providers_from_raw(table)
    if not providers:
        raise ValueError("no providers")
    return providers
