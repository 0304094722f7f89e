"""The parts of the profiler that a CPU job does not reach, or reaches only when things go wrong."""

import subprocess
import sys
import textwrap
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from batchgauge.config.runners import RUNNERS
from batchgauge.errors import ModelError
from batchgauge_profiling.failures import gist, is_out_of_memory
from batchgauge_profiling.formats.base import ModelFile, load_model
from batchgauge_profiling.formats.placement import Placement
from batchgauge_profiling.outputs import output_error, to_arrays
from batchgauge_profiling.runtimes.onnx_runtime import CPU, CUDA, judge_placement, require_onnx
from batchgauge_profiling.system.devices import CudaDevice, Sensors
from harness.networks import trace
from tests.support import nvml


def python(code):
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_preloading_never_asks_about_cuda_and_a_fork_crashes_alone():
    assert python("""
        import ctypes, signal, torch
        torch.cuda.is_available = torch.cuda.device_count = lambda: print("asked")
        from batchgauge.errors import ModelError
        from batchgauge_profiling import child
        from batchgauge_profiling.system.forks import in_fork
        child.preload()
        for work in ((ctypes.string_at, 0), (signal.raise_signal, signal.SIGKILL)):
            try:
                in_fork(*work)
            except ModelError as error:
                print(error.code, "SIGSEGV" in error.message)
        print(in_fork(abs, -7))
    """) == ["model_crashed True", "out_of_memory False", "7"]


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


def test_onnx_runtimes_cuda_errors_keep_their_cause():
    place = (
        "/onnxruntime_src/onnxruntime/core/providers/cuda/cuda_call.cc:129 "
        "std::conditional_t<THRW, void, onnxruntime::common::Status> onnxruntime::CudaCall("
        "ERRTYPE, const char*, const char*, SUCCTYPE, const char*, const char*, int) [with ERRTYPE "
        "= cudaError; bool THRW = true; SUCCTYPE = cudaError; std::conditional_t<THRW, void, "
        "common::Status> = void] "
    )
    cause = "CUDA failure 2: out of memory ; GPU=0 ; expr=cudaMalloc((void**)&p, size)"
    error = RuntimeError(f"Exception during initialization: {place}{place}{cause}")
    assert gist(error) == f"Exception during initialization: {cause}."
    assert is_out_of_memory(error)
    assert gist(RuntimeError("wrapped " * 500 + "the cause")).endswith("the cause.")


def test_output_error_is_relative_to_the_largest_expected_value():
    def error(actual, expected):
        return output_error(to_arrays(actual), to_arrays(expected))

    scores, flags = np.array([1.0, -4.0, np.nan]), np.array([True, False])
    expected = {"scores": scores, "flags": flags}
    assert error([np.array([2.0, -4.0, np.nan]), flags], expected) == 0.25
    assert error({"flags": flags, "scores": scores}, expected) == 0
    assert error(np.array([0], np.uint8), np.array([2], np.uint8)) == 1
    assert error("text", "text") is None
    for wrong in ([np.array([1.0, np.nan, np.nan]), flags], [scores]):
        with pytest.raises(ModelError):
            error(wrong, expected)


def test_onnx_runtime_never_leaves_its_device_in_silence():
    def ran(*places):
        events = [{"cat": "Node", "args": {"op_name": op, "provider": on}} for op, on in places]
        return judge_placement([{"cat": "Session"}, *events], CUDA, "OnnxCUDA")

    assert ran(("Conv", CUDA), ("Gather", CPU)) == []
    assert f"Resize on {CPU}" in ran(("Conv", CUDA), ("Resize", CPU))[0].message
    with pytest.raises(ModelError, match="none of the model's operators"):
        ran(("Conv", CPU))


def test_a_missing_library_is_named(monkeypatch):
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: [CPU])
    with pytest.raises(ModelError, match="onnxruntime-gpu") as provider:
        require_onnx(RUNNERS["OnnxTensorRT"])
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ModelError, match="needs onnxruntime") as library:
        require_onnx(RUNNERS["OnnxCPU"])
    assert provider.value.code == library.value.code == "missing_library"
