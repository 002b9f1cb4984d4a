"""A page's URL, which holds all of its state, and the links that lead on from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import parse_qsl, quote, urlencode

# These follow the reader from page to page.
_SHARED = ("period", "since", "until", "tz", "where")


@dataclass(frozen=True)
class Address:
    path: str
    pairs: tuple[tuple[str, str], ...]

    @classmethod
    def parse(cls, path: str, query: str) -> "Address":
        # No stored text has a NUL or a lone surrogate, and a database may refuse to look for one.
        pairs = parse_qsl(query.encode(errors="replace").decode())
        return cls(path, tuple(dict.fromkeys((name, value.replace("\0", "\ufffd")) for name, value in pairs)))

    def get(self, name: str) -> str | None:
        return next(reversed(self.every(name)), None)

    def every(self, name: str) -> list[str]:
        return [value for key, value in self.pairs if key == name]

    def but(self, *names: str) -> list[tuple[str, str]]:
        return [pair for pair in self.pairs if pair[0] not in names]

    def link(self, **changes: str | None) -> str:
        """This page, with these parameters set, or with None removed."""
        return _url(self.path, self.but(*changes), changes)

    def to(self, path: str, **changes: str | None) -> str:
        """Another page, with the same period and filters."""
        return _url(path, [pair for pair in self.but(*changes) if pair[0] in _SHARED], changes)

    def narrowed(self, dimension: str, value: str | None, path: str | None = None, **changes: str | None) -> str:
        """With one more filter, in place of any other on that dimension."""
        kept = [(name, text) for name, text in self.pairs if name != "where" or not text.startswith(f"{dimension}=")]
        address = Address(self.path, (*kept, ("where", f"{dimension}={value or ''}")))
        return address.to(path, **changes) if path else address.link(**changes)

    def without_filter(self, condition: str) -> str:
        return _url(self.path, [pair for pair in self.but("before") if pair != ("where", condition)], {})


def _url(path: str, pairs: Sequence[tuple[str, str]], changes: dict[str, str | None]) -> str:
    query = urlencode([*pairs, *((name, value) for name, value in changes.items() if value is not None)], safe=":")
    return quote(path, errors="replace") + (f"?{query}" if query else "")
