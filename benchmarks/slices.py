"""Compares servers in interleaved slices, so that the machine's moods hit them all alike."""

import time
from collections.abc import Callable, Sequence
from statistics import median

from benchmarks.processes import Target

ROUNDS = 15


def compare_cpu(title: str, targets: Sequence[Target], load: Callable[[Target], int]) -> None:
    """`load` returns how many units of work it sent. Ratios are to the first target, slice by slice."""
    micros: dict[str, list[float]] = {target.name: [] for target in targets}
    last = {}
    for round_number in range(ROUNDS + 1):
        for target in targets if round_number % 2 else reversed(targets):
            units = load(target)
            time.sleep(0.3)  # the ledger's writes belong to the slice
            now = target.cpu_seconds()
            if round_number:
                micros[target.name].append((now - last[target.name]) / units * 1e6)
            last[target.name] = now
    print(f"\n{title}")
    for name, values in micros.items():
        ratios = [value / base for value, base in zip(values, micros[targets[0].name], strict=True)]
        spread = f"({min(ratios):.2f} to {max(ratios):.2f}) {median(values):.1f} µs"
        show(name, median(ratios), "x", spread)


def show(name: str, value: float, unit: str = "", note: str = "") -> None:
    print(f"  {name:44}{value:10.2f} {unit:4}{note}", flush=True)
