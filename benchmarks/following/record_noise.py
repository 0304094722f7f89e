"""Gate a model against itself again and again, and keep the noise for `changes` to draw from."""

import argparse
import json
import tempfile
import time
from pathlib import Path

from batchgauge.stats.paired import pair_log_ratio
from benchmarks.following.changes import NOISE
from benchmarks.verdicts.gate import network
from harness.profiler import open_profiler


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=100)
    deadline = time.monotonic() + parser.parse_args().seconds
    jobs = []
    with tempfile.TemporaryDirectory() as name, open_profiler(f"{name}/worker") as profiler:
        path = network(Path(name, "model.pt"), layers=20, side=20)
        while time.monotonic() < deadline:
            outcome = profiler.run(path, {"batch_sizes": [1], "threads": 1}, baseline=path)
            (point,) = json.loads((outcome.outputs / "pairs.json").read_text())["points"]
            ratios = [round(pair_log_ratio(**pair), 5) for pair in point["pairs"]]
            latency_ms = round(outcome.report.points[0].p50_latency, 4)
            jobs.append(json.dumps({"p50_latency_ms": latency_ms, "log_ratios": ratios}))
            NOISE.write_text("\n".join(jobs) + "\n")
    print(f"Recorded {len(jobs)} jobs in {NOISE}.")


if __name__ == "__main__":
    main()
