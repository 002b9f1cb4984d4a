"""A page's URL, which holds all of its state, and the links that lead on from it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import parse_qsl, quote, urlencode

from tallygate.accounting.ledger.selection_text import spell_filter

# These follow the reader from page to page.
_SHARED = ("period", "since", "until", "tz", "where")
# A plus that is typed into a link arrives as a space. These find such a space, before an offset from UTC.
_OFFSET = r" +(?=\d\d?(?::?\d\d)?$)"
_AFTER_A_TIME = re.compile(rf"([T ]\d\d:\d\d[\d:.]*|T\d+){_OFFSET}", re.IGNORECASE)
_LOST_PLUS = {
    "tz": re.compile(rf"(^|UTC|GMT){_OFFSET}", re.IGNORECASE),
    "since": _AFTER_A_TIME,
    "until": _AFTER_A_TIME,
}


@dataclass(frozen=True)
class Address:
    """A path, and the parameters of its query in order. A parameter may come more than once."""

    path: str
    pairs: tuple[tuple[str, str], ...]

    @classmethod
    def parse(cls, path: str, query: str) -> "Address":
        # No stored text has a NUL or a lone surrogate, and a database may refuse to look for one.
        pairs = parse_qsl(query.encode(errors="replace").decode())
        cleaned = [(name, _with_plus(name, value).replace("\0", "\ufffd")) for name, value in pairs if value.strip()]
        return cls(path, tuple(dict.fromkeys(cleaned)))

    def get(self, name: str) -> str | None:
        """The last value that is given for it."""
        values = self.every(name)
        return values[-1] if values else None

    def every(self, name: str) -> list[str]:
        return [value for key, value in self.pairs if key == name]

    def but(self, *names: str) -> list[tuple[str, str]]:
        """All the other parameters."""
        return [(name, value) for name, value in self.pairs if name not in names]

    def without(self, pairs: Sequence[tuple[str, str]]) -> "Address":
        return Address(self.path, tuple(pair for pair in self.pairs if pair not in pairs))

    def link(self, **changes: str | None) -> str:
        """This page, with these parameters set, or with None removed."""
        return _url(self.path, self.but(*changes), changes)

    def to(self, path: str, **changes: str | None) -> str:
        """Another page, with the same period and filters."""
        shared = [(name, value) for name, value in self.but(*changes) if name in _SHARED]
        return _url(path, shared, changes)

    def narrowed(self, dimension: str, value: str | None, path: str | None = None, **changes: str | None) -> str:
        """With one more filter, in place of any other on that dimension."""
        address = self.with_filters([spell_filter(dimension, value)])
        return address.to(path, **changes) if path else address.link(**changes)

    def with_filters(self, conditions: Sequence[str]) -> "Address":
        """In place of any others on the same dimensions."""
        replaced = tuple(f"{condition.partition('=')[0]}=" for condition in conditions)
        kept = [(name, text) for name, text in self.pairs if name != "where" or not text.startswith(replaced)]
        return Address(self.path, (*kept, *(("where", condition) for condition in conditions)))

    def without_filter(self, condition: str) -> str:
        """From the top of the list, since more calls match without it."""
        kept = [pair for pair in self.but("before") if pair != ("where", condition)]
        return _url(self.path, kept, {})


def _with_plus(name: str, value: str) -> str:
    return _LOST_PLUS[name].sub(r"\1+", value) if name in _LOST_PLUS else value


def _url(path: str, pairs: Sequence[tuple[str, str]], changes: dict[str, str | None]) -> str:
    added = [(name, value) for name, value in changes.items() if value is not None]
    query = urlencode([*pairs, *added], safe=":")
    quoted_path = quote(path, errors="replace")
    return f"{quoted_path}?{query}" if query else quoted_path
