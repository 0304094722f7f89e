"""The gate's verdicts beside those of two separate runs, on an idle and on a busy machine.

Each trial is appended to a file as it ends, so a run that was stopped goes on where it was.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import nn

from harness.models.networks import trace
from harness.profiler import Profiler, open_profiler

CASES = {"2%": (2, {"same": 20, "+5%": 21}), "0.5%": (0.5, {"same": 100, "+1%": 101})}
"""By the gate's limit: the convolutions of each candidate."""
TARGETS = {
    ("2%", "idle", "same"): "of 100, at most 1 fail, 90 passes, 0 held in 90, under 10 s",
    ("2%", "idle", "+5%"): "of 100, at least 95 fails, at most 1 pass, under 10 s",
    ("2%", "busy", "same"): "of 100, at most 1 fail, 0 held in 90",
    ("2%", "busy", "+5%"): "of 100, at least 85 fails, at most 1 pass",
    ("0.5%", "idle", "same"): "of 40, no fail, at least 36 passes, 0 held in 37",
    ("0.5%", "idle", "+1%"): "of 40, at least 38 fails",
}
HOG = """
import os, random, sys, time
random.seed(sys.argv[1])
parent, block = os.getppid(), bytearray(8 << 20)
while os.getppid() == parent:
    end = time.monotonic() + random.uniform(0.02, 0.5)
    while time.monotonic() < end:
        bytes(block)
    time.sleep(random.uniform(0.02, 0.5))
"""


@contextlib.contextmanager
def hogs(count: int) -> Iterator[None]:
    """Processes that copy memory for up to half a second, and then rest as long."""
    running = [subprocess.Popen([sys.executable, "-c", HOG, str(seed)]) for seed in range(count)]
    try:
        yield
    finally:
        for process in running:
            process.kill()
            process.wait()


def network(path: Path, layers: int, side: int) -> Path:
    torch.manual_seed(0)
    net = nn.Sequential(*(nn.Conv2d(16, 16, 3, padding=1) for _ in range(layers)))
    return trace(path, net, torch.ones(1, 16, side, side))


def trial(profiler: Profiler, baseline: Path, candidate: Path, options: Any) -> dict[str, Any]:
    config = {"batch_sizes": [1], "threads": options.threads}
    gate = {"max_slowdown_percent": CASES[options.limit][0], "max_time_s": options.max_time_s}
    started = time.monotonic()
    report = profiler.run(candidate, config | {"gate": gate}, baseline=baseline).report
    seconds = time.monotonic() - started
    assert report.comparison is not None
    # A gated job's own sweep is a separate run under Navigator's rule.
    sweep_ms = report.points[0].avg_latency
    return report.comparison.points[0].model_dump() | {"seconds": seconds, "sweep_ms": sweep_ms}


def summarise(cell: tuple[str, str, str], rows: list[dict[str, Any]]) -> str:
    verdicts = [row["verdict"] for row in rows]
    counts = ", ".join(f"{verdicts.count(v)} {v}" for v in ("pass", "fail", "inconclusive"))
    known = [row for row in rows if row["change_percent"] is not None]
    change = statistics.median(row["change_percent"] for row in known)
    truth = 0 if cell[2] == "same" else change
    held = sum(row["low_percent"] <= truth <= row["high_percent"] for row in known)
    median = {
        key: statistics.median(row[key] for row in known)
        for key in ("seconds", "pairs", "baseline_latency_ms")
    }
    flagged = sum(row["separate"] > CASES[cell[0]][0] for row in rows)
    return (
        f"{' '.join(cell)}, {len(rows)} trials: {counts}; median change {change:+.2f}%; "
        f"the interval held {truth:+.2f}% in {held}; "
        f"{median['seconds']:.1f} s and {median['pairs']:g} pairs a job "
        f"at {median['baseline_latency_ms']:.2f} ms a call; separate runs flagged {flagged}\n"
        f"  target: {TARGETS[cell]}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--limit", choices=CASES, default="2%")
    parser.add_argument("--trials", type=int, default=100, help="for each cell")
    parser.add_argument("--machine", choices=["idle", "busy"], action="append")
    parser.add_argument("--side", type=int, default=20, help="of the input; aim for 1 ms a call")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--max-time-s", type=float, default=30)
    parser.add_argument("--log", type=Path, default=Path("benchmarks/out/gate.jsonl"))
    options = parser.parse_args()
    options.log.parent.mkdir(parents=True, exist_ok=True)
    options.log.touch()
    rows = [json.loads(line) for line in options.log.read_text().splitlines()]

    layers = CASES[options.limit][1]

    def of(machine: str, change: str) -> list[dict[str, Any]]:
        return [row for row in rows if row["cell"] == [options.limit, machine, change]]

    with tempfile.TemporaryDirectory() as name, open_profiler(f"{name}/worker") as profiler:
        paths = {c: network(Path(name) / f"{n}.pt", n, options.side) for c, n in layers.items()}
        for machine in options.machine or ["idle", "busy"]:
            with hogs((os.cpu_count() or 1) if machine == "busy" else 0):
                while due := [c for c in layers if len(of(machine, c)) < options.trials]:
                    for change in due:
                        row = trial(profiler, paths["same"], paths[change], options)
                        if earlier := of(machine, "same"):
                            before_ms = earlier[-1]["sweep_ms"]
                        else:
                            config = {"batch_sizes": [1], "threads": options.threads}
                            first = profiler.run(paths["same"], config)
                            before_ms = first.report.points[0].avg_latency
                        row["separate"] = 100 * (row["sweep_ms"] / before_ms - 1)
                        rows.append(row | {"cell": [options.limit, machine, change]})
                        with options.log.open("a") as log:
                            print(json.dumps(rows[-1]), file=log)
    for cell in TARGETS:
        if cell[0] == options.limit and of(*cell[1:]):
            print(summarise(cell, of(*cell[1:])))


if __name__ == "__main__":
    main()
