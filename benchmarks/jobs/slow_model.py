"""A default job of a traced ResNet-50, against one with 25 calls in every window.

Both numbers of calls are then replayed on one long run, which takes the machine's drift
between two jobs out of the comparison of their medians.
"""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.jobs.real_models import traced_model
from harness.profiler import open_profiler


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("benchmarks/out"))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--long-run", type=int, default=450)
    options = parser.parse_args()
    threads, calls = {"threads": options.threads}, 75
    path = traced_model(options.folder, "resnet50")
    with tempfile.TemporaryDirectory() as folder, open_profiler(folder) as profiler:
        jobs = {"default": {}, "25 calls": {"window_size": 25}}
        for label, config in [*jobs.items()] * options.rounds:
            started = time.monotonic()
            report = profiler.run(path, config | threads).report
            calls = min(calls, report.points[0].request_count)
            medians = {
                p.batch_size: (round(p.p50_latency or 0, 1), p.request_count, p.status)
                for p in report.points
            }
            stages = {name: round(seconds, 1) for name, seconds in report.stages.items()}
            print(f"{label}: {time.monotonic() - started:.1f} s {stages}; {medians}", flush=True)
        outcome = profiler.run(path, threads | {"batch_sizes": [1], "repeat": options.long_run})
        [latencies] = json.loads((outcome.outputs / "timings.jsonl").read_text())["windows_ms"]
    whole = statistics.median(latencies)
    for count in (calls, 75):
        starts = range(len(latencies) - count + 1)
        gaps = sorted(abs(statistics.median(latencies[s : s + count]) / whole - 1) for s in starts)
        print(
            f"The median of {count} calls in a row is off that of {len(latencies)} by "
            f"{statistics.median(gaps):.2%}, and by {gaps[int(0.95 * len(gaps))]:.2%} at p95"
        )


if __name__ == "__main__":
    main()
