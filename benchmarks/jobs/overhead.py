"""A job's reported latency against a bare timing loop, each in its own process, in turns."""

import argparse
import random
import statistics
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from benchmarks.jobs.reference_child import MODULE, PLAIN
from harness.models.networks import trace
from harness.profiler import Profiler, open_profiler


def against_plain_timer(
    profiler: Profiler, path: Path, config: dict[str, Any], pairs: int
) -> tuple[float, list[float]]:
    """The plain timer's median latency, and each pair's ratio of ours to it."""
    order = random.Random(0)
    plain, ratios = [], []
    for _ in range(pairs):
        ms = {}
        for is_plain in order.sample([True, False], 2):
            outcome = profiler.run(path, config | PLAIN if is_plain else config)
            assert outcome.error is None, outcome.error
            ms[is_plain] = outcome.report.points[0].avg_latency
        plain.append(ms[True])
        ratios.append(ms[False] / ms[True])
    return statistics.median(plain), ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=60)
    pairs = parser.parse_args().pairs
    small = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 10))
    large = nn.Sequential(*(nn.Linear(256, 256) for _ in range(4)))
    with (
        tempfile.TemporaryDirectory() as name,
        open_profiler(f"{name}/w", module=MODULE) as profiler,
    ):
        for label, model, shape, target in (
            ("MLP", small, [1, 32], 10),
            ("1 ms", large, [128, 256], 2),
        ):
            path = trace(Path(name) / "model.pt", model, torch.ones(shape))
            config = {"inputs": [{"shape": shape}], "batch_sizes": shape[:1], "threads": 1}
            plain_ms, ratios = against_plain_timer(profiler, path, config, pairs)
            resampled = np.median(np.random.default_rng(0).choice(ratios, (2000, pairs)), axis=1)
            low, high = np.percentile(resampled, [2.5, 97.5])
            print(
                f"{label}: bare loop {plain_ms:.4f} ms; "
                f"ours over it {statistics.median(ratios):.3f} "
                f"(95%: {low:.3f} to {high:.3f}, {pairs} pairs); target within {target}%",
                flush=True,
            )


if __name__ == "__main__":
    main()
