"""Reports over a month of five million calls."""

import os
import random
import subprocess
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median
from zoneinfo import ZoneInfo

import psutil

from benchmarks import load
from benchmarks.processes import TALLYGATE, Servers, Target
from benchmarks.slices import show
from tallygate.accounting import timestamps
from tallygate.accounting.call import Call, Usage, new_id
from tallygate.accounting.database.connect import open_database
from tallygate.accounting.journal.writer import VERSION, Entry
from tallygate.accounting.ledger.booking import Ledger
from tallygate.accounting.ledger.selection import Selection
from tallygate.accounting.reports.cost_report import cost_report
from tallygate.accounting.reports.latency_report import latency_report
from tallygate.config import Config, load_config
from tallygate.service.prices import Prices

CALLS = int(os.environ.get("BENCH_CALLS", 5_000_000))
MODELS = ("gpt-4o", "gpt-4o-mini", "gpt-4.1", "gpt-5", "gpt-5-mini", "o3")
PRICER = Prices.of(Config()).pricer


def traffic(count: int, days: float = 30) -> Iterator[list[Entry]]:
    """Batches of calls up to now: 6 models, 20 sets of tags and 1,000 users, evenly mixed."""
    dice, end = random.Random(1), time.time_ns() // 1000
    step = int(days * 86400e6 / count)
    tag_sets = [{"team": f"team-{n % 10}", "env": ("prod", "staging")[n // 10]} for n in range(20)]
    for first in range(0, count, 5000):
        batch = []
        for number in range(first, min(first + 5000, count)):
            micros = end - (count - number) * step + dice.randrange(step)
            moment, model, ttft = timestamps.from_micros(micros), dice.choice(MODELS), dice.lognormvariate(6, 0.5)
            call = Call(new_id(micros), moment, "app", "chat", "POST /chat/completions", "main", "openai", model, model)
            call.outcome, call.status, call.completed_at, call.ttft_ms, call.duration_ms = (
                "ok",
                200,
                moment,
                ttft,
                ttft * 4,
            )
            call.user, call.tags = f"user-{dice.randrange(1000)}", dice.choice(tag_sets)
            call.set_usage(Usage(dice.randrange(1100, 4000), dice.randrange(600), dice.choice((0, 1024))), "reported")
            call.native_usage = {"prompt_tokens": call.prompt_tokens, "completion_tokens": call.completion_tokens}
            PRICER.price(call)
            batch.append(Entry(VERSION, "ended", call))
        yield batch


def big_ledger(servers: Servers) -> Path:
    """A project with a full ledger. Filling takes minutes, so BENCH_LEDGER may name a file that keeps it."""
    kept = os.environ.get("BENCH_LEDGER")
    file = Path(kept).absolute() if kept else servers.folder() / "big.db"
    if not file.exists():
        ledger = Ledger(open_database(str(file)), PRICER)
        for batch in traffic(CALLS):
            ledger.book(batch)
        ledger.database.close()
    return servers.folder({"database": str(file)})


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
