"""`batchgauge_profiling.profile`, called as Navigator's users call theirs."""

import enum
import inspect

import pytest
import torch
import yaml
from torch import Tensor, nn

import batchgauge_profiling
from batchgauge.errors import InputError, ModelError
from harness.models.networks import mlp, script


class DeviceKind(enum.Enum):
    CPU = "cpu"


class Scaled(nn.Module):
    def forward(self, x: Tensor, extra: dict[str, Tensor], rate: int) -> Tensor:
        assert rate == 16000
        return x + extra["bias"]


def test_takes_navigators_arguments_in_its_order():
    assert list(inspect.signature(batchgauge_profiling.profile).parameters)[:-1] == [
        *("package", "dataloader", "target_formats", "target_device", "runners", "max_batch_size"),
        *("batch_sizes", "window_size", "stability_percentage", "stabilization_windows"),
        *("min_trials", "max_trials", "throughput_cutoff_threshold", "throughput_backoff_limit"),
        "verbose",
    ]


def test_profiles_each_item_of_a_dataloader(tmp_path):
    dataloader = [(torch.ones(2, n), {"bias": torch.ones(2, n).numpy()}, 16000) for n in (4, 9)]
    results = batchgauge_profiling.profile(
        script(tmp_path / "m.pt", Scaled()),
        dataloader,
        target_device=DeviceKind.CPU,
        batch_sizes=(1, 4),
        repeat=5,
    )
    detailed = results.models["torchscript"].runners["TorchScriptCPU"].detailed
    measured = {
        key: [(r.batch_size, r.request_count) for r in rows] for key, rows in detailed.items()
    }
    assert measured == {0: [(1, 5), (4, 5)], 1: [(1, 5), (4, 5)]}
    assert list(results.samples_data[1].values()) == [[2, 9], [2, 9]]
    results.to_file(tmp_path / "results.yaml")
    assert yaml.safe_load((tmp_path / "results.yaml").read_text()) == results.to_dict()


def test_failures_are_raised_with_their_code(tmp_path):
    path = script(tmp_path / "m.pt", mlp())
    with pytest.raises(InputError, match="max_batch_size"):
        batchgauge_profiling.profile(path, max_batch_size=4, batch_sizes=[1])
    with pytest.raises(ModelError) as late:
        batchgauge_profiling.profile(path, timeout_s=0.2)
    with pytest.raises(ModelError) as unknown:
        batchgauge_profiling.profile(path)
    assert (late.value.code, unknown.value.code) == ("timeout", "inputs_required")
