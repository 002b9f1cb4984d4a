"""Takes forgotten calls out of the journals on this machine, whether their processes are alive or dead."""

import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from tallygate.accounting.database.interface import RowRefused
from tallygate.accounting.database.migrations import ledger_id
from tallygate.accounting.journal.editing import Line, lines_in
from tallygate.accounting.journal.writer import Entry
from tallygate.accounting.ledger import bookkeeper, forgotten
from tallygate.accounting.ledger.booking import Ledger
from tallygate.accounting.storable import to_json
from tallygate.service.forgetting.subject import Subject


def ids_waiting(folder: Path, ledger: Ledger, subject: Subject) -> set[str]:
    lines = lines_in(folder, ledger_id(ledger.database))
    return {line.entry.call.id for line in lines if line.entry and subject.covers(line.entry.call)}


def strip_lines(folder: Path, ledger: Ledger, subject: Subject, call_ids: Collection[str]) -> list[Line]:
    """Returns the lines that could not be stripped."""
    lines = [line for line in lines_in(folder, ledger_id(ledger.database)) if _is_about(line, subject, call_ids)]
    # Once a call is on the books, nothing depends on what its lines say.
    for line in lines:
        if line.entry and line.entry.event != "began":
            with suppress(RowRefused):
                ledger.book([line.entry], patiently=True)
    if lines:
        # A bookkeeper that read a line in the very moment of its overwriting would find it torn. Let it pass first.
        time.sleep(2 * bookkeeper.SECONDS_BETWEEN_BATCHES)
    return [line for line in lines if not _strip(line, subject)]


def _is_about(line: Line, subject: Subject, call_ids: Collection[str]) -> bool:
    if line.entry:
        return line.entry.call.id in call_ids or line.entry.call.parent_call_id in call_ids
    fields = [("user", user) for user in subject.users] + [("session", session) for session in subject.sessions]
    fields += [("id", call_id) for call_id in subject.call_ids]
    return any(to_json({field: value})[1:-1] in line.data for field, value in fields)


def _strip(line: Line, subject: Subject) -> bool:
    if line.entry is None:
        is_torn = not line.data.rstrip().endswith(b"}")
        # An append takes an instant, so a line that has not grown since it was read will never be finished.
        if not (is_torn and _is_still_torn(line)):
            return not line.path.exists()
        line.blank()
        return True
    version, event, call = line.entry.version, line.entry.event, line.entry.call
    if event == "settled":
        line.blank()
        return True
    # A judge's call does not say whose tags it has.
    left = forgotten.stripped(call, call.tags if call.parent_call_id else subject.tags)
    left.response_id = None  # if it is still needed, the ledger has it
    others_tags = {tag: value for tag, value in left.tags.items() if value != forgotten.NOBODY}
    shorter = replace(left, user=None, tags=others_tags, flags=call.flags)
    return line.overwrite(Entry(version, event, left)) or line.overwrite(Entry(version, event, shorter))


def _is_still_torn(line: Line) -> bool:
    with suppress(FileNotFoundError), line.path.open("rb") as file:
        file.seek(line.offset + len(line.data))
        return file.read(1) in (b"", b"\n")
    return False
