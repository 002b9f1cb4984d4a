"""Goes through every field of a usage object, so that one which a provider invents cannot pass unseen."""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from tallygate.accounting.storable import clean
from tallygate.proxy.wire_json import LARGEST_COUNT, Json

KnownFields = Mapping[str, str | None]
"""By dotted path: the unit that a count stands for, or None if it needs no rate of its own. An object's path covers
all that is in it."""

_MOST_UNITS = 32
_LONGEST_NAME = 100
_DEEPEST = 16
_NUMBER = re.compile(r"-?\d{1,20}(\.\d{1,20})?")
_NAMES_A_TERM = re.compile(r"(?P<region>geo|region|location|residency)|(?P<tier>tier|speed|traffic)", re.IGNORECASE)
_NAMES_ITS_HOLDER = frozenset({"name", "id", "code", "type", "value"})  # as in `region: {name: eu}`
_PLAIN_TERMS = frozenset({"", "global", "not_available", "none", "default", "standard", "auto", "on_demand"})


class Found(NamedTuple):
    units: dict[str, int]
    terms: list[str]


def read_fields(native: Json, known: KnownFields, prefix: str = "") -> Found:
    """Each non-zero number, under its unit or else its own path, and each tier or region that is not the usual one."""
    found = Found({}, [])
    _walk(native, known, prefix, found, _DEEPEST)
    if not found.units:
        return found
    units: dict[str, int] = {}
    for path, quantity in found.units.items():
        # Gateways repeat a count under each of its spellings, and it is still one count.
        unit = known.get(path) or path
        units[unit] = max(units.get(unit, 0), quantity)
    return Found(units, found.terms)


def term_named(field: str, value: Any) -> str | None:
    """Such as `region:us`, if the field names a region or a tier that may have its own price."""
    kind = _NAMES_A_TERM.search(field) if type(value) is str else None
    if kind is None or value.lower() in _PLAIN_TERMS:
        return None
    return unit_name(f"{kind.lastgroup}:{value.lower()}")


def unit_name(name: str) -> str:
    return clean(name[:_LONGEST_NAME])


def count_unit(units: dict[str, int], name: str, quantity: int = 1) -> None:
    if name not in units and len(units) >= _MOST_UNITS:
        name = "others"
    units[name] = min(units.get(name, 0) + quantity, LARGEST_COUNT)


def whole_quantity(value: Any) -> int:
    """A number, however it is spelt, rounded up. 0 for anything else."""
    if type(value) is str and _NUMBER.fullmatch(value):
        value = float(value)
    if type(value) is int or (type(value) is float and math.isfinite(value)):
        return min(math.ceil(abs(value)), LARGEST_COUNT)
    return 0


def _walk(holder: Json, known: KnownFields, prefix: str, found: Found, depth: int) -> None:
    """Counts each number under its path."""
    for field, value in holder.items():
        if not value:
            continue
        path = prefix + field
        if known.get(path, path) is None:
            continue
        term_field = path if field in _NAMES_ITS_HOLDER else field
        for item in value if type(value) is list else (value,):
            if type(item) is dict and depth:
                _walk(item, known, f"{path}.", found, depth - 1)
            elif quantity := whole_quantity(item):
                count_unit(found.units, unit_name(path), quantity)
            elif (term := term_named(term_field, item)) and len(found.terms) < _MOST_UNITS:
                found.terms.append(term)
