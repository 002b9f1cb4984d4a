"""Archiving 200,000 calls: the bytes that they take in Parquet, the speed, and the memory."""

import json
import os
import subprocess
import time

import psutil

from benchmarks.big_ledger import PRICER, traffic
from benchmarks.processes import TALLYGATE, Servers, Target
from benchmarks.slices import show
from tallygate.accounting import timestamps
from tallygate.accounting.database.connect import open_database
from tallygate.accounting.ledger.booking import Ledger
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.reports.cost_report import cost_report

CALLS = int(os.environ.get("BENCH_ARCHIVED_CALLS", 200_000))


def archive(servers: Servers, peers: list[Target]) -> None:
    file = servers.folder() / "archived.db"
    folder = servers.folder({"database": str(file)})
    database = open_database(str(file))
    ledger = Ledger(database, PRICER)
    for batch in traffic(CALLS, days=2):
        ledger.book(batch)
    report = cost_report(database, Selection(), ["day", "model"])
    database.rewrite_files()
    ledger_bytes = database.size_in_bytes()

    command = [TALLYGATE, "archive", "--before", timestamps.now(), "--format", "json"]
    started, most_bytes, cpu_seconds = time.perf_counter(), 0, 0.0
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as process:
        watched = psutil.Process(process.pid)
        while process.poll() is None:
            most_bytes = max(most_bytes, watched.memory_info().rss)
            cpu_seconds = sum(watched.cpu_times()[:2])
            time.sleep(0.05)
        seconds = time.perf_counter() - started
        moved = json.load(process.stdout)
    if cost_report(database, Selection(), ["day", "model"]) != report:
        raise SystemExit("archiving changed the cost report")
    database.rewrite_files()

    calls = moved["calls"]
    print(f"\nArchiving {calls:,} calls of two days, from SQLite")
    show("ledger before", ledger_bytes / calls, "bytes a call")
    show("ledger after", database.size_in_bytes() / calls, "bytes a call", "  (sums and ids)")
    show("Parquet", sum(os.path.getsize(each["file"]) for each in moved["files"]) / calls, "bytes a call")
    show("speed", calls / seconds, "calls a second")
    show("CPU", cpu_seconds / calls * 1e6, "µs a call")
    show("peak memory", most_bytes / 1e6, "MB")
