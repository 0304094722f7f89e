"""The sandbox as Ubuntu 22.04's kernel enforces it."""

import torch

from harness.models import networks
from tests.cuda.gpu import Gpu
from tests.support.sandbox import needs_landlock


@needs_landlock
def test_triton_fills_its_cache_under_the_first_landlock(card, tmp_path):
    model = networks.export(tmp_path / "model.pt2", networks.mlp(), torch.ones(2, 8))
    config = networks.QUICK | {"runners": ["TorchCompileCUDA"], "batch_sizes": [2]}
    with Gpu(card, tmp_path / "work", max_landlock_abi=1) as gpu:
        outcome = gpu.run(model, config)
        assert outcome.error is None
        assert outcome.statuses == [(2, "ok")]
        assert list(outcome.outputs.parent.rglob("*.cubin"))
