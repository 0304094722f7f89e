"""AOTInductor: an exported program, compiled ahead of time into a package."""

import os
from dataclasses import replace
from pathlib import Path

import torch

from batchgauge.config.runners import Runner
from batchgauge.config.schema import Config
from batchgauge.errors import ModelError
from batchgauge_profiling.failures import MISSING_LIBRARY
from batchgauge_profiling.fixes.base import Recipe
from batchgauge_profiling.formats import load_model
from batchgauge_profiling.formats.base import ModelFile
from batchgauge_profiling.formats.exported import ProgramModel
from batchgauge_profiling.inputs.batch import Batch
from batchgauge_profiling.inputs.plan import Sample
from batchgauge_profiling.runtimes.base import Runtime, Variant
from batchgauge_profiling.runtimes.torch_plain import TorchRuntime
from batchgauge_profiling.system.compiler import require_compiler
from batchgauge_profiling.system.devices import Device

_OPTIONS = {"freezing": True, "aot_inductor.check_lowerbound": False}
"""Freezing folds the weights, and packs them for the device. The check would refuse one row."""


class AotRuntime(TorchRuntime):
    builds = True

    def __init__(self, variant: Variant, device: Device, config: Config) -> None:
        Runtime.__init__(self, variant, device, config)
        # Unchecked, a shape that the program excludes reads outside its buffers.
        os.environ["AOTI_RUNTIME_CHECK_INPUTS"] = "1"
        self.entry = torch._inductor.aoti_load_package(str(variant.file.path))

    def reset(self) -> None:
        return

    @classmethod
    def check_installed(cls, runner: Runner) -> None:
        require_compiler(runner.name)

    @classmethod
    def build(cls, file: ModelFile, batch: Batch, device: Device, target: Path) -> ModelFile:
        from torch.utils.cpp_extension import CUDA_HOME

        has_toolkit = CUDA_HOME and Path(CUDA_HOME, "include/cuda.h").exists()
        if device.torch_device.type == "cuda" and not has_toolkit:
            message = "AOTInductor needs the CUDA toolkit's headers and libraries."
            raise ModelError(
                MISSING_LIBRARY, message, "Install it on the worker, and set CUDA_HOME."
            )
        model = load_model(file, device.torch_device)
        assert isinstance(model, ProgramModel)
        model.program.example_inputs = (
            (tuple(batch.tensors), {}) if file.flat else batch.arguments()
        )
        # Export records 2 as the least size of any free axis, and the program itself still takes 1.
        has_minimum = any(sizes.lower > 2 for sizes in model.program.range_constraints.values())
        options = _OPTIONS | {"aot_inductor.check_lowerbound": has_minimum}
        torch._inductor.aoti_compile_and_package(
            model.program, package_path=str(target), inductor_configs=options
        )
        return replace(file, path=target)

    @classmethod
    def build_code(cls, recipe: Recipe, sample: Sample) -> str:
        free = ", ".join(
            f"dict.fromkeys({list(plan.dynamic_axes)}, Dim.AUTO)" for plan in sample.tensors
        )
        return (
            "from torch.export import Dim\n\n"
            "# An axis stays free only if it is longer than 1 in `inputs`.\n"
            f"program = torch.export.export(model, inputs, dynamic_shapes=[{free}])\n"
            "with torch.no_grad():\n"
            "    path = torch._inductor.aoti_compile_and_package(\n"
            f'        program, package_path="model.pt2", inductor_configs={_OPTIONS!r}\n'
            "    )"
        )

    @classmethod
    def open_code(cls, recipe: Recipe) -> str:
        return (
            "import os\n\nimport torch._inductor.codecache\n\n"
            'os.environ["AOTI_RUNTIME_CHECK_INPUTS"] = "1"  # Or a wrong shape can crash it.\n'
            "model = torch._inductor.aoti_load_package(path)"
        )


RUNTIME = AotRuntime
