import sys

import pytest

from batchgauge.config.runners import RUNNERS
from batchgauge.errors import ModelError
from batchgauge_profiling.failures import gist, is_out_of_memory
from batchgauge_profiling.runtimes import runtime_of
from batchgauge_profiling.runtimes.onnx_runtime import CPU, CUDA, judge_placement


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


def test_onnx_runtime_never_leaves_its_device_in_silence():
    def ran(*places):
        events = [{"cat": "Node", "args": {"op_name": op, "provider": on}} for op, on in places]
        return judge_placement([{"cat": "Session"}, *events], CUDA, "OnnxCUDA")

    assert ran(("Conv", CUDA), ("Gather", CPU)) == []
    assert f"Resize on {CPU}" in ran(("Conv", CUDA), ("Resize", CPU))[0].message
    with pytest.raises(ModelError, match="none of the model's operators"):
        ran(("Conv", CPU))


def check_installed(runner):
    runtime_of(runner).check_installed(runner)


def test_a_missing_library_is_named(monkeypatch):
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: [CPU])
    with pytest.raises(ModelError, match="onnxruntime-gpu") as provider:
        check_installed(RUNNERS["OnnxTensorRT"])
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ModelError, match="needs onnxruntime") as library:
        check_installed(RUNNERS["OnnxCPU"])
    assert provider.value.code == library.value.code == "missing_library"
