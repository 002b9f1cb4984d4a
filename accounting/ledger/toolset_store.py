"""The names and sizes of the tools that examined calls were sent with."""

from collections.abc import Iterable

import msgspec

from tallygate.accounting.database.interface import Database
from tallygate.accounting.journal.writer import Entry
from tallygate.accounting.storable import to_json


class ToolsetStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, entries: Iterable[Entry]) -> None:
        toolsets = dict(entry.toolset for entry in entries if entry.toolset)
        if toolsets:
            rows = [(str(toolset), to_json(sizes).decode()) for toolset, sizes in toolsets.items()]
            self._database.insert("_toolsets", ("id", "sizes"), rows, "ON CONFLICT DO NOTHING")

    def sizes_of(self, toolsets: Iterable[int]) -> dict[int | None, dict[str, int]]:
        is_among, params = self._database.one_of("id", [str(toolset) for toolset in toolsets])
        rows = self._database.query(f"SELECT id, sizes FROM _toolsets WHERE {is_among}", params)
        return {int(toolset): msgspec.json.decode(sizes) for toolset, sizes in rows}
