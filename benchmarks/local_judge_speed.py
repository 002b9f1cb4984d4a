"""The local judge's time and memory, beside another checkout's: python -m benchmarks.local_judge_speed FILE [CHECKOUT]

The two take turns at each row, so that other load on the machine meets both alike.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

from benchmarks import labelled


def child_module(checkout: Path) -> str:
    """Its place differs between versions."""
    [file] = checkout.glob("evaluators/**/local/child.py")
    return ".".join(["tallygate", *file.relative_to(checkout).with_suffix("").parts])


class Contestant:
    """The model process of one checkout."""

    def __init__(self, checkout: Path) -> None:
        self.checkout = checkout
        self.seconds = self.cpu_seconds = 0.0
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", child_module(checkout), "default"],
            env=os.environ | {"PYTHONPATH": str(checkout)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )

    def judge(self, row: labelled.Row) -> None:
        assert self.process.stdin and self.process.stdout
        request = {"task": "support", "documents": row["context"], "answer": row["answer"], "question": row["question"]}
        print(json.dumps(request), file=self.process.stdin, flush=True)
        reply = next(reply for reply in map(json.loads, self.process.stdout) if "downloading" not in reply)
        if "result" not in reply:
            sys.exit(f"{self.checkout}: {reply}")

    def time(self, row: labelled.Row) -> None:
        started, cpu_before = time.perf_counter(), self._cpu_so_far()
        self.judge(row)
        self.seconds += time.perf_counter() - started
        self.cpu_seconds += self._cpu_so_far() - cpu_before

    def peak_megabytes(self) -> int:
        """Only Linux keeps it."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) // 1024

    def _cpu_so_far(self) -> float:
        times = psutil.Process(self.process.pid).cpu_times()
        return float(times.user + times.system)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("checkouts", nargs="*", type=Path)
    parser.add_argument("--rows", type=int, default=20)
    options = parser.parse_args()
    rows = labelled.read(options.file)[: options.rows]
    contestants = [Contestant(checkout.absolute()) for checkout in (Path(__file__).parents[1], *options.checkouts)]
    with ExitStack() as running:
        for contestant in contestants:
            running.enter_context(contestant.process)
            contestant.judge(rows[0])  # Loading the models is not timed.
        for row in rows:
            for contestant in contestants:
                contestant.time(row)
        for each in contestants:
            seconds = f"{each.seconds / len(rows):.2f} s an answer, {each.cpu_seconds / len(rows):.2f} s of CPU"
            print(f"{each.checkout}: {seconds}, at most {each.peak_megabytes()} MB")


if __name__ == "__main__":
    main()
