"""How fast several processes book into one PostgreSQL, and which locks they wait for."""

import multiprocessing
import os
import time
from collections import Counter
from contextlib import closing
from multiprocessing.synchronize import Barrier

from benchmarks import big_ledger
from benchmarks.processes import Servers, Target
from benchmarks.slices import show
from tallygate.accounting.clues import Clues, Link
from tallygate.accounting.database.connect import open_database
from tallygate.accounting.database.interface import Database
from tallygate.accounting.journal.writer import Entry
from tallygate.accounting.ledger import cap_store, rollups
from tallygate.accounting.ledger.booking import Ledger
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.settings import Cap
from tallygate.service.serving.proxy_server import collect_garbage_rarely
from tests.support.postgres import PostgresServer, find_programs

CALLS = 40_000
_BATCH = 500
_SECONDS_BETWEEN_SAMPLES = 0.01
_MOST_SECONDS = 300
# A row for each writer in a transaction, with the kind of lock that it waits for, if any.
_WAITS = """
    SELECT (SELECT MIN(locktype) FROM pg_locks WHERE pg_locks.pid = writer.pid AND NOT granted)
    FROM pg_stat_activity writer
    WHERE datname = current_database() AND application_name = 'tallygate' AND pid <> pg_backend_pid()
        AND xact_start IS NOT NULL
"""


def writers(servers: Servers, peers: list[Target]) -> None:
    if not find_programs():
        print("\nWriters: left out, as no PostgreSQL server is installed")
        return
    print(f"\nCalls booked a second into PostgreSQL, in batches of {_BATCH}, on {os.cpu_count()} cores for all of it")
    server = servers.enter_context(closing(PostgresServer(durable=True)))
    for name, count, caps, in_turn in (
        ("1 writer", 1, [], False),
        ("4 writers", 4, [], False),
        ("4 writers, under one cap", 4, [Cap(amount=10**6, period="day")], False),
        ("4 writers, made to take turns", 4, [], True),
    ):
        location = server.new_database()
        with closing(open_database(location)) as database:
            cap_store.register(database, caps)
            seconds, waits = _race(database, location, count, in_turn)
            if (booked := rollups.count_calls(database, Selection())) != CALLS:
                raise SystemExit(f"{name}: the roll-ups have {booked} calls of {CALLS}")
        samples = waits.total()
        for_rows = samples - waits[None] - waits["advisory"]
        note = f"of {samples} samples, {waits['advisory']} waited for a global lock and {for_rows} for a row or a page"
        show(name, CALLS / seconds, note=note)


def _race(database: Database, location: str, count: int, in_turn: bool) -> tuple[float, Counter[str | None]]:
    context = multiprocessing.get_context("spawn")
    start = context.Barrier(count + 1)
    processes = [
        context.Process(target=_book, args=(location, number, count, in_turn, start), daemon=True)
        for number in range(count)
    ]
    for process in processes:
        process.start()
    start.wait(_MOST_SECONDS)
    started = time.perf_counter()
    waits: Counter[str | None] = Counter()
    while start.n_waiting < count and all(process.is_alive() for process in processes):
        waits.update(kind for (kind,) in database.query(_WAITS))
        time.sleep(_SECONDS_BETWEEN_SAMPLES)
    seconds = time.perf_counter() - started
    start.wait(_MOST_SECONDS)
    for process in processes:
        process.join()
    return seconds, waits


def _book(location: str, number: int, count: int, in_turn: bool, start: Barrier) -> None:
    collect_garbage_rarely()  # as the server does
    database = open_database(location)
    if in_turn:  # the yardstick, which also shows that the samples can see a wait
        database.shared_transaction = database.transaction  # type: ignore[method-assign]
    ledger, entries = Ledger(database, big_ledger.PRICER), _share_of_traffic(number, count)
    start.wait(_MOST_SECONDS)
    for first in range(0, len(entries), _BATCH):
        ledger.book(entries[first : first + _BATCH], patiently=True)
    start.wait(_MOST_SECONDS)


def _share_of_traffic(number: int, count: int) -> list[Entry]:
    """All writers have the same models, users, tags and minutes, and each call offers a reply, as a chat's does."""
    entries = [entry for batch in big_ledger.traffic(CALLS // count, days=10 / 86400) for entry in batch]
    for place, entry in enumerate(entries):
        entry.clues = Clues(offers=Link(place * count + number))
    return entries
