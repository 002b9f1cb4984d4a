"""What the proxy adds to a call."""

import json
import sqlite3
import subprocess
import time
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from statistics import median

from benchmarks import load, upstream
from benchmarks.processes import TALLYGATE, Servers, Target
from benchmarks.slices import ROUNDS, compare_cpu, show

SMALL, LARGE, STREAM = load.body_of(1000), load.body_of(100_000), load.body_of(1000, stream=True)
_LAUNCHES = 7


def small_calls(target: Target) -> int:
    return len(load.drive(target, SMALL, 32, target.share_of(100)))


def calls(servers: Servers, peers: list[Target]) -> None:
    yardsticks, plain = servers.yardsticks(), servers.tallygate()
    traced = servers.tallygate("with a span for each call", OTEL_EXPORTER_OTLP_ENDPOINT=servers.origin)
    compare_cpu("CPU per 1 KB call, 32 connections", [*yardsticks, plain, traced, *peers], small_calls)
    show("spans dropped", load.health(traced)["spans_dropped"])
    title = "CPU per 100 KB call that fits its window"
    compare_cpu(title, [*yardsticks, plain, *peers], lambda t: len(load.drive(t, LARGE, 32, t.share_of(60))))


def streams(servers: Servers, peers: list[Target]) -> None:
    def chunks(target: Target) -> int:
        return len(load.drive(target, STREAM, target.share_of(200), 2, spread=0.2)) * upstream.CHUNKS

    title = "CPU per chunk, 200 streams paced 10 ms apart"
    compare_cpu(title, [*servers.yardsticks(), servers.tallygate(), *peers], chunks)
    target = servers.tallygate()
    print("\n1,000 such streams at once")
    show("complete", len(load.drive(target, STREAM, 1000, 1)))
    time.sleep(1)
    report = subprocess.check_output(
        [TALLYGATE, "report", "--where", "outcome=ok", "--format", "json"], cwd=target.folder
    )
    show("on the books", json.loads(report)["totals"][0]["calls"])


def latency(servers: Servers, peers: list[Target]) -> None:
    targets = [servers.upstream, *servers.yardsticks(), servers.tallygate(), *peers]
    rounds = [
        [median(load.drive(target, SMALL, 1, target.share_of(2000))) for target in targets] for _ in range(ROUNDS)
    ]
    print("\nAdded median latency, one connection")
    for at, target in list(enumerate(targets))[1:]:
        ratio = median((times[at] - times[0]) / (times[1] - times[0]) for times in rounds)
        added = median(times[at] - times[0] for times in rounds)
        show(target.name, ratio, "x", f"{added * 1e6:.0f} µs")


def stalls(servers: Servers, peers: list[Target]) -> None:
    # `footprint` measures the one pause in which the vocabulary is loaded.
    target = servers.tallygate(folder=servers.folder({"context": {"preload_vocabulary": True}}))
    spaces = json.dumps({"model": "gpt-4o", "messages": [{"role": "user", "content": " " * 1_000_000}]}).encode()
    many = json.dumps({"model": "gpt-4o", "messages": [{"role": "user", "content": "word " * 40}] * 44_000}).encode()
    print("\nLongest gap in a stream paced 10 ms apart, the worst of three tries, beside")
    for name, body, status in (
        ("a 10 MB prompt", load.body_of(10_000_000), 400),
        ("a 10 MB prompt in 44,000 messages", many, 400),
        ("a million spaces", spaces, 200),
        ("a 2 MB event", load.body_of(1000, huge_event=True, stream=True), 200),
    ):
        show(name, max(load.longest_gap(target, body, status) for _ in range(3)) * 1000, "ms")


def footprint(servers: Servers, peers: list[Target]) -> None:
    bare, plain = _launches(servers)
    helps = []
    for _ in range(5):
        started = time.perf_counter()
        subprocess.run([TALLYGATE, "--help"], capture_output=True, check=True)
        helps.append(time.perf_counter() - started)
    show("tallygate --help", median(helps), "s")
    for total, each in ((10_000, 400), (100_000, 3600)):
        print(f"\nMemory after {total:,} calls that fit their window")
        for target in (bare, plain):
            load.drive(target, SMALL, 25, each)
            show(target.name, target.megabytes() / bare.megabytes(), "x", f"{target.megabytes():.0f} MB")
    plain.stop()
    _show_ledger_size(plain.folder / "tallygate.db")
    _first_count(servers)


def _launches(servers: Servers) -> list[Target]:
    """Bare and Tallygate start by turns, each time on a new ledger. The last two are left running."""
    seconds, cpu_seconds, targets = defaultdict(list), defaultdict(list), []
    for _ in range(_LAUNCHES):
        for target in targets:
            target.stop()
        targets = []
        for start in (servers.bare, servers.tallygate):
            started = time.perf_counter()
            target = start()
            load.drive(target, SMALL, 1, 1)
            seconds[target.name].append(time.perf_counter() - started)
            cpu_seconds[target.name].append(target.cpu_seconds())
            targets.append(target)
    for title, figures in (("Launch to first reply", seconds), ("CPU time until then", cpu_seconds)):
        print(f"\n{title}")
        for name, values in figures.items():
            ratio = median(value / base for value, base in zip(values, figures["bare"], strict=True))
            show(name, ratio, "x", f"{median(values):.2f} s")
    return targets


def _show_ledger_size(file: Path) -> None:
    size = file.stat().st_size
    with closing(sqlite3.connect(file)) as ledger:
        (booked,) = ledger.execute("select count(*) from calls").fetchone()
        parts = ledger.execute("select name, sum(pgsize) from dbstat group by name order by 2 desc").fetchall()
    print(f"\nLedger bytes per call, after {booked:,} calls and a clean stop")
    show("the whole file", size / booked, "B")
    large = {name: part for name, part in parts if part >= booked}
    for name, part in large.items():
        show(f"  {name}", part / booked, "B")
    show("  the rest, and free pages", (size - sum(large.values())) / booked, "B")


def _first_count(servers: Servers) -> None:
    target = servers.tallygate()
    gap = load.longest_gap(target, load.body_of(1_000_000), 400)
    print("\nThe first count, which loads a vocabulary")
    show("longest gap in a stream paced 10 ms apart", gap * 1000, "ms")
    show("memory afterwards", target.megabytes(), "MB")


def stalled_judge(servers: Servers, peers: list[Target]) -> None:
    def judged_by(path: str, name: str) -> Target:
        upstreams = {
            "main": {"base_url": f"{servers.origin}/v1", "provider": "openai"},
            "judge": {"base_url": servers.origin + path},
        }
        evaluation = {"sample_rate": 0.05, "judge": {"upstream": "judge", "model": "judge"}}
        return servers.tallygate(name, servers.folder({"upstreams": upstreams, "evaluation": evaluation}))

    targets = [
        servers.tallygate("no judge"),
        judged_by("/v1", "a judge that answers"),
        judged_by("/stalled/v1", "a stalled judge"),
    ]
    rounds = [[median(load.drive(target, SMALL, 1, 1000)) for target in targets] for _ in range(ROUNDS)]
    print("\nMedian latency, one connection, with one answer in twenty sampled")
    for at, target in enumerate(targets):
        show(target.name, median(times[at] / times[0] for times in rounds), "x")
