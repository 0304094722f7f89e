from types import SimpleNamespace

import pytest
import torch
from torch import nn

from batchgauge.errors import ModelError
from batchgauge_profiling.formats import load_model
from batchgauge_profiling.formats.base import ModelFile
from batchgauge_profiling.formats.placement import Placement
from batchgauge_profiling.system.devices import CudaDevice, Sensors
from harness.models.networks import trace
from tests.support import nvml


@pytest.fixture
def cuda_showing(monkeypatch, tmp_path):
    """torch is told that it has a GPU; NVML is the real pynvml on the stand-in library."""

    def show(uuid):
        properties = SimpleNamespace(uuid=uuid.removeprefix("GPU-"))
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: properties)
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (1, 2))

    with nvml.loaded_nvml(nvml.build_nvml(tmp_path)):
        yield show


def test_sensors_are_matched_by_uuid_and_may_be_unsupported(cuda_showing):
    cuda_showing(nvml.FULL)
    reading = CudaDevice("").read()
    assert reading.clock_mhz > 0 and reading.energy_joules > 0 and reading.throttling is not None
    cuda_showing(nvml.BARE)
    assert CudaDevice(nvml.BARE).read() == Sensors(None, None, ["sw_thermal_slowdown"])
    with pytest.raises(ModelError, match="pinned to"):
        CudaDevice(nvml.FULL)


class Filled(nn.Module):
    def forward(self, x):
        return x + torch.ones(2, device=x.device)


def test_a_device_in_a_submodule_is_retargeted(tmp_path):
    path = trace(tmp_path / "m.pt", nn.Sequential(Filled()), torch.ones(2))
    file = ModelFile(path, "torchscript", placement=Placement(frozenset([0])))
    model = load_model(file, torch.device("meta"))
    assert model.retargeting.devices == ["cpu"]
    assert model.entry(torch.ones(2, device="meta")).is_meta
