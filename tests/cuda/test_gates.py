"""The budgets and the check of real rows, on a GPU."""

import numpy as np
import torch

from harness.models.networks import QUICK, mlp, trace

ROW = torch.ones(1, 8)


def test_budgets_and_quality_take_one_context_at_a_time(gpu, tmp_path):
    old, other = trace(tmp_path / "old.pt", mlp(), ROW), mlp()
    other[2].weight.data.neg_()
    new = trace(tmp_path / "new.pt", other, ROW)
    np.savez(tmp_path / "rows.npz", x=np.random.default_rng(0).normal(size=(50, 8)))
    gate = {"max_slowdown_percent": 10_000, "max_p99_latency_ms": 9000, "max_peak_memory_mib": 99}
    config = QUICK | {"batch_sizes": [8], "gate": gate, "quality": {"metric": "cosine", "min": 0.9}}
    outcome = gpu.run(new, config, old, dataset=[tmp_path / "rows.npz"], exclusive=True)
    verdicts = {check.check: check.verdict for check in outcome.report.gate.checks}
    assert verdicts == {
        "slowdown": "pass",
        "p99_latency": "pass",
        "peak_memory": "pass",
        "quality": "fail",
    }
    assert (outcome.report.comparison.quality.rows, outcome.most_contexts) == (50, 1)
