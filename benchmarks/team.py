"""What keys, rate limits and caps cost, and how fast PostgreSQL takes calls in."""

import subprocess
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from statistics import median

from benchmarks import big_ledger, load
from benchmarks.processes import TALLYGATE, Servers, Target
from benchmarks.relay import SMALL, small_calls
from benchmarks.slices import compare_cpu, show
from tallygate.accounting.database.connect import open_database
from tallygate.accounting.ledger.booking import Ledger
from tallygate.service.serving.proxy_server import collect_garbage_rarely
from tests.support.postgres import PostgresServer, find_programs

CAPS = {"caps": [{"amount": 10**6, "period": "day"}]}
RATE_LIMITS = {"rate_limits": {"requests": 10**9, "tokens": 10**9}}


def keys(servers: Servers, peers: list[Target]) -> None:
    folder = servers.folder()
    keyed = _with_a_key(servers, "with a key", folder)
    compare_cpu("CPU per 1 KB call, with a key check", [servers.tallygate(), keyed], small_calls)


def limits(servers: Servers, peers: list[Target]) -> None:
    """A key, a cap and a rate limit on requests and tokens, against none of them on the same kind of database."""
    locations: dict[str, Callable[[], dict]] = {"SQLite": dict}
    if find_programs():
        server = servers.enter_context(closing(PostgresServer(durable=True)))
        locations["PostgreSQL"] = lambda: {"database": server.new_database()}
    for name, new_location in locations.items():
        plain = servers.tallygate("without", servers.folder(new_location()))
        limited = _with_a_key(servers, "with all three", servers.folder(new_location() | CAPS | RATE_LIMITS))
        compare_cpu(f"CPU per 1 KB call, with a key, a cap and a rate limit, on {name}", [plain, limited], small_calls)
        for target in (plain, limited):
            show(f"memory {target.name}", target.megabytes(), "MB")


def _with_a_key(servers: Servers, name: str, folder: Path) -> Target:
    key = subprocess.run([TALLYGATE, "keys", "create", "bench"], cwd=folder, capture_output=True, text=True, check=True)
    keyed = servers.tallygate(name, folder)
    keyed.key = key.stdout.strip()
    return keyed


def rates(servers: Servers, peers: list[Target]) -> None:
    limits = {"requests": {"requests": 10**9}, "requests and tokens": {"requests": 10**9, "tokens": 10**9}}
    limited = [servers.tallygate(name, servers.folder({"rate_limits": limit})) for name, limit in limits.items()]
    compare_cpu("CPU per 1 KB call, with a rate limit on", [servers.tallygate(), *limited], small_calls)


def caps(servers: Servers, peers: list[Target]) -> None:
    configs = {"SQLite": {}, "SQLite with a cap": CAPS}
    if find_programs():
        server = servers.enter_context(closing(PostgresServer(durable=True)))
        configs |= {"PostgreSQL": {"database": server.new_database()}}
        configs |= {"PostgreSQL with a cap": CAPS | {"database": server.new_database()}}
    targets = [servers.tallygate(name, servers.folder(config)) for name, config in configs.items()]
    title = "The proxy's CPU per 1 KB call, with a cap"
    compare_cpu(title, targets, lambda target: len(load.drive(target, SMALL, 32, 30)))
    print("\nMedian latency, one connection")
    for target in targets:
        show(target.name, median(load.drive(target, SMALL, 1, 500)) * 1000, "ms")


def intake(servers: Servers, peers: list[Target]) -> None:
    print("\nCalls booked a second, in batches of 5,000, roll-ups included")
    collect_garbage_rarely()  # as the server does
    locations = {"SQLite": str(servers.folder() / "intake.db")}
    if find_programs():
        locations["PostgreSQL"] = servers.enter_context(closing(PostgresServer(durable=True))).new_database()
    for name, location in locations.items():
        ledger, rates = Ledger(open_database(location), big_ledger.PRICER), []
        # As dense in time as 10,000 calls a second would be.
        for batch in big_ledger.traffic(100_000, days=10 / 86400):
            started = time.perf_counter()
            ledger.book(batch)
            rates.append(len(batch) / (time.perf_counter() - started))
        show(name, median(rates))
