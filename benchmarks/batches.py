"""A batch's results of 1 GB on their way through the proxy: its memory, and a small call's time beside them."""

import json
import sqlite3
import time
import urllib.request
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from multiprocessing import get_context
from statistics import median

from benchmarks import load
from benchmarks.neighbours import show_beside_idle, time_calls
from benchmarks.processes import Servers, Target
from benchmarks.slices import show

LINES = 100_000
_MOST_SECONDS = 900
_SMALL = load.body_of(1000)
_MESSAGE = {
    "id": "msg_NUMBER",
    "model": "claude-sonnet-4-5",
    "content": [{"type": "text", "text": "word " * 1960}],
    "stop_reason": "end_turn",
    "usage": {"input_tokens": 1000, "output_tokens": 2000},
}
_LINE = json.dumps({"custom_id": "NUMBER", "result": {"type": "succeeded", "message": _MESSAGE}}).encode() + b"\n"


class _Results(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200)
        self.end_headers()
        for first in range(0, LINES, 20):
            self.wfile.write(b"".join(_LINE.replace(b"NUMBER", b"%d" % number) for number in range(first, first + 20)))

    def log_message(self, format: str, *args: object) -> None:
        pass


def _download(url: str) -> tuple[int, float]:
    """The bytes, and the seconds that they took."""
    started, size = time.perf_counter(), 0
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=60) as reply:
        while piece := reply.read(1 << 20):
            size += len(piece)
    return size, time.perf_counter() - started


def _booked(target: Target) -> int:
    with closing(sqlite3.connect(target.folder / "tallygate.db")) as ledger:
        return ledger.execute("SELECT COALESCE(SUM(batch_lines), 0) FROM _days").fetchone()[0]


def batches(servers: Servers, peers: list[Target]) -> None:
    results = servers.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), _Results))
    sender = get_context("fork").Process(target=results.serve_forever)
    sender.start()
    servers.callback(sender.kill)
    origin = f"http://127.0.0.1:{results.server_port}"
    upstreams = {
        "main": {"base_url": f"{servers.origin}/v1", "provider": "openai"},
        "batch": {"base_url": f"{origin}/v1", "provider": "anthropic", "read_model_list": False},
    }
    target = servers.tallygate(folder=servers.folder({"upstreams": upstreams}))
    load.drive(target, _SMALL, 1, 100)
    alone = time_calls(target, _SMALL, 5)
    before = peak = target.megabytes()
    cpu_before, started, beside = target.cpu_seconds(), time.perf_counter(), []
    with ProcessPoolExecutor(1, get_context("fork")) as app:
        url = target.url.removesuffix("/v1") + "/to/batch/v1/messages/batches/msgbatch_1/results"
        download = app.submit(_download, url)
        while _booked(target) < LINES:
            assert time.perf_counter() < started + _MOST_SECONDS
            beside += time_calls(target, _SMALL, 0.25)
            peak = max(peak, target.megabytes())
        size, seconds = download.result()
    print(f"\n{size / 1e9:.2f} GB of results in {LINES:,} lines")
    show("downloaded in", seconds, "s", f"all booked after {time.perf_counter() - started:.0f} s")
    show("CPU, small calls included", target.cpu_seconds() - cpu_before, "s", "")
    show("growth of memory", peak - before, "MB", f"from {before:.0f} MB")
    show_beside_idle("a small call's p99 alone", alone, median(alone))
    show_beside_idle("and beside the results", beside, median(alone))
    show("its median beside them", median(beside) / median(alone), "x", "")
