"""How a job's time and memory grow at ten times the samples, the points and the file's size."""

import argparse
import statistics
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
from torch import nn

from batchgauge.limits import MIB
from harness.models.networks import mlp, trace
from harness.profiler import Profiler, open_profiler

Job = tuple[Path, dict[str, Any], list[Path]]


def seconds(profiler: Profiler, job: Job) -> float:
    """The job's time, less that of the model's timed calls."""
    path, config, samples = job
    started = time.perf_counter()
    outcome = profiler.run(path, config, samples=samples)
    assert outcome.error is None, outcome.error
    own = sum(point.avg_latency * point.request_count for point in outcome.report.points)
    return time.perf_counter() - started - own / 1000


def memory_mib(profiler: Profiler, job: Job) -> float:
    """The peak of the job's processes over the idle fork server. Watching slows the job."""

    def in_use() -> int:
        total = 0
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                total += process.memory_full_info().pss
        return total

    peak = idle = in_use()
    running = threading.Thread(target=seconds, args=(profiler, job))
    running.start()
    while running.is_alive():
        peak = max(peak, in_use())
    return (peak - idle) / MIB


def jobs(folder: Path) -> dict[str, tuple[Job, Job]]:
    config = {"batch_sizes": [1], "threads": 1, "repeat": 25, "warmup": 3}
    small = trace(folder / "mlp.pt", mlp(), torch.ones(1, 8))
    samples = [folder / f"{index}.npz" for index in range(100)]
    for path in samples:
        np.savez(path, input=np.ones((1, 8), np.float32))
    ids = torch.zeros(1, 8, dtype=torch.int64)
    tables = [trace(folder / f"{mib}.pt", nn.Embedding(mib * 1024, 256), ids) for mib in (50, 500)]
    sweeps = [config | {"batch_sizes": list(range(1, count + 1))} for count in (20, 200)]
    return {
        "10 to 100 samples": ((small, config, samples[:10]), (small, config, samples)),
        "20 to 200 points": ((small, sweeps[0], []), (small, sweeps[1], [])),
        "50 to 500 MiB of weights": ((tables[0], config, []), (tables[1], config, [])),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=5)
    pairs = parser.parse_args().pairs
    with tempfile.TemporaryDirectory() as name, open_profiler(f"{name}/worker") as profiler:
        for label, both in jobs(Path(name)).items():
            times = [[seconds(profiler, job) for job in both] for _ in range(pairs)]
            usual, tenfold = (statistics.median(column) for column in zip(*times, strict=True))
            less, more = (memory_mib(profiler, job) for job in both)
            print(
                f"{label}: {usual:.2f} to {tenfold:.2f} s ({tenfold / usual:.1f} times), "
                f"{less:.0f} to {more:.0f} MiB ({more / less:.1f} times); target at most 10 times",
                flush=True,
            )


if __name__ == "__main__":
    main()
