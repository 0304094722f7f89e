"""Runners: each engine of `batchgauge.runners` is one session class and one line here."""

from batchgauge.config.runners import Engine
from batchgauge.config.schema import Config
from batchgauge_profiling.runtimes.base import Session, Variant
from batchgauge_profiling.runtimes.onnx_runtime import OnnxSession
from batchgauge_profiling.runtimes.torch_plain import CompiledSession, GraphSession, TorchSession
from batchgauge_profiling.system.devices import Device

_SESSIONS: dict[Engine, type[Session]] = {
    "script": TorchSession,
    "exported": TorchSession,
    "compile": CompiledSession,
    "cuda_graph": GraphSession,
    "onnx": OnnxSession,
    "tensorrt": OnnxSession,
}


def open_session(variant: Variant, device: Device, config: Config) -> Session:
    return _SESSIONS[variant.recipe.runner.engine](variant, device, config)
