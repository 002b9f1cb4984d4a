"""Reports over a month of five million calls."""

import subprocess
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median
from zoneinfo import ZoneInfo

import psutil

from benchmarks import load
from benchmarks.big_ledger import big_ledger
from benchmarks.processes import TALLYGATE, Servers, Target
from benchmarks.slices import show
from tallygate.accounting.database.connect import open_database
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.reports.cost_report import cost_report
from tallygate.accounting.reports.latency_report import latency_report
from tallygate.config import load_config


def seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return median(times)


def reports(servers: Servers, peers: list[Target]) -> None:
    folder = big_ledger(servers)
    database = open_database(load_location(folder))
    since = datetime.now(UTC) - timedelta(days=29, hours=20)
    month, in_shanghai = Selection(since), Selection(since, zone=ZoneInfo("Asia/Shanghai"))
    print(f"\nQuery time over a month, of {cost_report(database, Selection(), []).totals[0]['calls']:,} calls")
    for name, query in (
        ("cost by day and model", lambda: cost_report(database, month, ["day", "model"])),
        ("the same in Asia/Shanghai", lambda: cost_report(database, in_shanghai, ["day", "model"])),
        ("cost by a tag", lambda: cost_report(database, month, ["tag:team"])),
        ("cost by day and a tag in Asia/Shanghai", lambda: cost_report(database, in_shanghai, ["day", "tag:team"])),
        ("cost by user", lambda: cost_report(database, month, ["user"])),
        ("latency percentiles by model", lambda: latency_report(database, month, ["model"])),
        ("latency percentiles by a tag", lambda: latency_report(database, month, ["tag:team"])),
    ):
        show(name, seconds(query), "s")
    _export(servers.tallygate(folder=folder), folder)


def load_location(folder: Path) -> str:
    return load_config(folder / "config.yaml").database_location


def _export(proxy: Target, folder: Path) -> None:
    def latency() -> float:
        return median(load.drive(proxy, load.body_of(1000), 1, 1000))

    quiet = median(latency() for _ in range(5))
    command = [TALLYGATE, "calls", "--limit", "0", "--since", "3d", "--format", "csv"]
    export, sizes, latencies = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL), [], []
    time.sleep(2)
    while export.poll() is None:
        sizes.append(psutil.Process(export.pid).memory_info().rss / 1e6)
        latencies.append(latency())
    print("\nExporting three days of calls as CSV, with the proxy at work on the same file")
    if latencies:
        show("memory of the export, early", sizes[0], "MB")
        show("memory of the export, at most", max(sizes), "MB")
        show("the proxy's median latency, against idle", median(latencies) / quiet, "x")
