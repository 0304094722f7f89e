"""The software and hardware that a job ran on."""

import importlib.util
import os
import platform
import sys
from importlib import metadata

import torch

from batchgauge.errors import ModelError
from batchgauge.host.nvml import driver_version
from batchgauge.report import Environment
from batchgauge_profiling.failures import MISSING_LIBRARY
from batchgauge_profiling.system.devices import Device

_LIBRARIES = (
    *("batchgauge", "numpy", "onnx", "onnxruntime", "onnxruntime-gpu", "tensorrt"),
    "transformers",
)


def installed(module: str) -> bool:
    """Whether a module can be imported. It is not run, though its parent packages are."""
    if sys.modules.get(module) is not None:
        return True
    try:
        return importlib.util.find_spec(module) is not None
    except (ImportError, ValueError):
        return False


def require(user: str, *libraries: str, extra: str) -> None:
    """Raise unless the libraries are installed. `extra` names our extra that has them."""
    for library in libraries:
        if not installed(library):
            message = f"{user} needs {library}, which the worker lacks."
            raise ModelError(MISSING_LIBRARY, message, f"Install batchgauge's `{extra}` extra.")


def library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version(), "torch": str(torch.__version__)}
    if torch.version.cuda:
        versions["cuda"] = torch.version.cuda
        if driver := driver_version():
            versions["driver"] = driver
    return versions | _INSTALLED


def _installed() -> dict[str, str]:
    versions = {}
    for name in _LIBRARIES:
        try:
            versions[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return versions


_INSTALLED = _installed()


def describe_environment(device: Device, device_id: str) -> Environment:
    on_gpu = device.torch_device.type == "cuda"
    return Environment(
        host=platform.node(),
        device_kind=device.torch_device.type,
        device_name=device.name(),
        device_id=device_id,
        versions=library_versions(),
        threads=torch.get_num_threads(),
        flush_denormal=(torch.tensor(1e-39) * 1).item() == 0,
        tf32_matmul=torch.get_float32_matmul_precision() != "highest" if on_gpu else None,
        tf32_convolution=torch.backends.cudnn.allow_tf32 if on_gpu else None,
        description=info(cuda=on_gpu),
    )


def info(general: bool = True, cuda: bool = True) -> str:
    """Describe the host and its GPUs. With `cuda=False`, CUDA is left untouched."""
    sections = []
    if general:
        sections.append(_section("General", _host()))
    if cuda:
        sections.append(_section("CUDA", _gpus()))
    return "\n".join(sections)


def _section(title: str, facts: dict[str, object]) -> str:
    return "\n".join([title, *(f"  {name}: {value}" for name, value in facts.items())])


def _host() -> dict[str, object]:
    return {
        "OS": f"{platform.system()} {platform.release()} ({platform.machine()})",
        "Python": platform.python_version(),
        "PyTorch": torch.__version__,
        "CPU": f"{os.cpu_count()} logical cores, {torch.backends.cpu.get_cpu_capability()}",
        "Threads": torch.get_num_threads(),
    }


def _gpus() -> dict[str, object]:
    if not torch.cuda.is_available():
        built = torch.backends.cuda.is_built()
        return {
            "Available": "no, no GPU was found" if built else "no, PyTorch was built without it"
        }
    facts: dict[str, object] = {
        "Available": "yes",
        "Version": torch.version.cuda,
        "cuDNN": torch.backends.cudnn.version(),
    }
    for index in range(torch.cuda.device_count()):
        gpu = torch.cuda.get_device_properties(index)
        facts[f"GPU {index}"] = (
            f"{gpu.name}, compute capability {gpu.major}.{gpu.minor}, "
            f"{gpu.total_memory / 2**30:.1f} GiB, {gpu.multi_processor_count} multiprocessors"
        )
    return facts
