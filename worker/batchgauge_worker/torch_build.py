"""Whether the installed build of torch fits a GPU and its driver, found without importing it."""

import runpy
from dataclasses import dataclass
from importlib.metadata import distribution
from typing import Self

from batchgauge.host import nvml

_FIRST_DRIVER = {12: 525, 13: 580}
"""By CUDA's major version. Any later driver runs all of its minor versions."""
_OLDER_BUILD = "torch's CUDA 12.6 build, from https://download.pytorch.org/whl/cu126"
_IN_AN_IMAGE = (
    "ONNX models then need onnxruntime-gpu==1.26.0. "
    "For the worker's image, the two are TORCH_INDEX_URL and ONNX_RUNTIME."
)


@dataclass(frozen=True)
class Mismatch:
    cause: str
    cure: str


@dataclass(frozen=True)
class TorchBuild:
    version: str
    cuda: tuple[int, int] | None

    @classmethod
    def installed(cls) -> Self:
        facts = runpy.run_path(str(distribution("torch").locate_file("torch/version.py")))
        if not facts["cuda"]:
            return cls(facts["__version__"], None)
        major, minor = map(int, facts["cuda"].split(".")[:2])
        return cls(facts["__version__"], (major, minor))

    def mismatch(self, gpu: nvml.Gpu) -> Mismatch | None:
        if self.cuda is None:
            return Mismatch(
                f"torch {self.version} is a build for the CPU only.",
                "Install a CUDA build of torch, or run the worker with --device cpu.",
            )
        major, minor = self.cuda
        built = f"torch {self.version} is built for CUDA {major}.{minor}"
        # Before the driver, since a newer one would not help such a card.
        if (capability := gpu.compute_capability()) is not None:
            card = f"the {gpu.name} (compute capability {capability[0]}.{capability[1]})"
            if self.cuda >= (12, 8) and capability < (7, 5):
                cure = f"Install {_OLDER_BUILD}. {_IN_AN_IMAGE}"
                return Mismatch(f"{built}, without kernels for {card}.", cure)
            if self.cuda < (12, 8) and capability >= (10, 0):
                cure = "Install torch's CUDA 13 build, from PyPI."
                return Mismatch(f"{built}, without kernels for {card}.", cure)
        supported = nvml.driver_cuda_version()
        if supported is None or supported[0] >= major:
            return None
        needed = f"driver {_FIRST_DRIVER[major]}" if major in _FIRST_DRIVER else "a newer driver"
        instead = f", or install {_OLDER_BUILD}. {_IN_AN_IMAGE}" if supported[0] == 12 else "."
        return Mismatch(
            f"The NVIDIA driver {nvml.driver_version()} is too old: {built}, which needs {needed}.",
            f"Upgrade the driver{instead}",
        )
