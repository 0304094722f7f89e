"""Steps, drifts and false alarms on seeded histories, beside Apache Otava's on their raw latencies.

Otava is optional: pip install --no-deps apache-otava
"""

import argparse
import json
import math
import random
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from importlib.util import find_spec
from pathlib import Path
from statistics import median, stdev

from batchgauge.stats.paired import FIRST_LOOK, change_interval, look_at
from batchgauge.stats.trends import Entry, Shift, find_changes

NOISE = Path(__file__).with_name("gate_noise.jsonl")
COMMITS = 100
STEP, DRIFT = math.log(1.02), math.log(1.005)
LAST_IN_TIME = math.floor(math.log(1.10) / DRIFT)
"""After so many commits, the drift is still under 10%."""


def history(rng: random.Random, jobs: list[dict], steps: list[float], options: argparse.Namespace):
    """Each commit's gate draws recorded pairs, and stops as the real one does."""
    pairs = [ratio for job in jobs for ratio in job["log_ratios"]]
    entries, level, raw_noise = [], 0.0, options.raw_noise
    for number, step in enumerate(steps):
        ratios = []
        while len(ratios) < options.most_pairs:
            ratios.append(step + rng.choice((-1, 1)) * rng.choice(pairs))
            if len(ratios) >= FIRST_LOOK and look_at(len(ratios))[1]:
                interval = change_interval(ratios)
                if interval.verdict(options.limit) != "inconclusive":
                    break
        level += step
        run_ms = rng.gauss(1, raw_noise) if raw_noise else rng.choice(jobs)["p50_latency_ms"]
        time = datetime(2025, 1, 1, tzinfo=UTC) + timedelta(hours=number)
        shift = Shift.of(interval.change, interval.low, interval.high, len(ratios))
        entry = Entry(str(number), time, run_ms * math.exp(level), shift, str(number - 1))
        entries.append(replace(entry, limit_percent=options.limit))
    return entries


def paired(entries):
    return [(found.kind, int(found.entry.job_id)) for found in find_changes(entries)]


def raw(entries):
    return paired([replace(entry, shift=None) for entry in entries])


def otava(entries):
    from otava.analysis import compute_change_points

    points, _ = compute_change_points([entry.latency_ms for entry in entries])
    return [("step", point.index) for point in points]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--histories", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--raw-noise", type=float, help="as 0.01, in place of the recorded runs")
    parser.add_argument("--pair-noise", type=float, help="as 0.006: rescale the recorded pairs")
    parser.add_argument("--limit", type=float, default=5, help="of each gate, in percent")
    parser.add_argument("--most-pairs", type=int, default=27, help="that a gate has time for")
    options = parser.parse_args()
    jobs = [json.loads(line) for line in NOISE.read_text().splitlines()]
    if options.pair_noise:
        scale = options.pair_noise / stdev(r for job in jobs for r in job["log_ratios"])
        jobs = [job | {"log_ratios": [r * scale for r in job["log_ratios"]]} for job in jobs]
    latencies = [job["p50_latency_ms"] for job in jobs]
    print(
        f"{len(jobs)} recorded jobs. Standard deviations: of a pair "
        f"{stdev(r for job in jobs for r in job['log_ratios']):.2%}, "
        f"of a separate run {stdev(latencies) / median(latencies):.1%}"
    )
    methods = [paired, raw, *([otava] if find_spec("otava") else [])]
    counts = Counter()
    for seed in range(options.first_seed, options.first_seed + options.histories):
        rng = random.Random(seed)
        at = rng.randrange(10, COMMITS - LAST_IN_TIME)
        flat, stepped, drifting = (
            history(rng, jobs, [truth(number - at) for number in range(COMMITS)], options)
            for truth in (lambda _: 0, lambda n: STEP * (n == 0), lambda n: DRIFT * (n >= 0))
        )
        for method in methods:
            counts[method, "step"] += ("step", at) in method(stepped)
            # Only the commits until then are seen. For raw figures any change counts as the drift.
            early = method(drifting[: at + LAST_IN_TIME])
            kinds = ("drift",) if method is paired else ("step",)
            counts[method, "drift"] += any(kind in kinds and n >= at for kind, n in early)
            counts[method, "flat"] += bool(method(flat))
    for method in methods:
        step, drift, flat = (counts[method, case] for case in ("step", "drift", "flat"))
        print(
            f"{method.__name__}, of {options.histories}: step on its commit {step}, "
            f"drift before 10% {drift}, flat but flagged {flat}"
        )
    print("Targets for paired: the step in 95%, the drift in all, at most 1% flagged")


if __name__ == "__main__":
    main()
