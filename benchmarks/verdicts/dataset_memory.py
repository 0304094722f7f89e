"""A quality gate's peak memory with 100,000 rows of 4 KiB, over that with 10,000."""

import tempfile
from pathlib import Path

import numpy as np
import torch

from batchgauge.limits import MIB
from harness.memory import watching_children
from harness.models.networks import QUICK, mlp, trace
from harness.profiler import open_profiler


def main() -> None:
    config = QUICK | {"batch_sizes": [64], "gate": {"max_slowdown_percent": 1000}}
    config["quality"] = {"metric": "cosine", "min": 0.99}
    with tempfile.TemporaryDirectory() as name, open_profiler(f"{name}/worker") as profiler:
        model, rows = trace(Path(name, "m.pt"), mlp(1024), torch.ones(1, 1024)), Path(name, "d.npz")
        for count in (10_000, 100_000):
            np.savez(rows, np.random.default_rng(0).random((count, 1024), np.float32))
            with watching_children() as sizes:
                report = profiler.run(model, config, baseline=model, dataset=[rows]).report
            assert report.row_checks[0].rows == count
            seconds = report.stages["outputs"]
            print(f"{count:,} rows: a peak of {max(sizes) / MIB:.0f} MiB, {seconds:.1f} s")


if __name__ == "__main__":
    main()
