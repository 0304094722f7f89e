"""ONNX Runtime, on the CPU or on CUDA. A fallback to another device is reported."""

import importlib
import json
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch

from batchgauge.config.runners import Runner
from batchgauge.config.schema import Config
from batchgauge.errors import ModelError
from batchgauge.report import Notice
from batchgauge_profiling.failures import MISSING_LIBRARY, gist
from batchgauge_profiling.fixes.base import Recipe
from batchgauge_profiling.formats.onnx.exporting import feeds, input_names
from batchgauge_profiling.graph.onnx.module import CPU, CUDA, LEVELS
from batchgauge_profiling.inputs.batch import Batch
from batchgauge_profiling.inputs.plan import Sample
from batchgauge_profiling.runtimes.base import ONNX_RUNTIME, Call, Runtime, Variant
from batchgauge_profiling.system.devices import Device, side_stream
from batchgauge_profiling.system.environment import require

_SHAPE_ARITHMETIC = {
    *("Gather", "Unsqueeze", "Squeeze", "Concat", "Slice", "Reshape", "Cast", "Equal", "Where"),
    *("Add", "Sub", "Mul", "Div", "Shape", "ConstantOfShape", "Range", "Expand", "Split"),
}
"""ONNX Runtime keeps these on the CPU on purpose when they work on sizes."""
_NO_LIBRARY = re.compile("Failed to load library|install TensorRT|cannot open shared object")


class OnnxRuntime(Runtime):
    keeps_memory = True

    @classmethod
    def providers(cls, runner: Runner) -> list[str]:
        """The one that must run the model, then those that may take what it can't."""
        return [CUDA] if runner.device == "cuda" else [CPU]

    @classmethod
    def check_installed(cls, runner: Runner) -> None:
        require(runner.name, "onnxruntime", extra="onnx")
        available = importlib.import_module("onnxruntime").get_available_providers()
        if (provider := cls.providers(runner)[0]) not in available:
            message = f"{runner.name} needs ONNX Runtime's {provider}, which this build lacks."
            raise ModelError(MISSING_LIBRARY, message, "Install onnxruntime-gpu in its place.")

    @classmethod
    def build_code(cls, recipe: Recipe, sample: Sample) -> str:
        names = input_names(sample)
        axes = {name: plan.dynamic_axes for name, plan in zip(names, sample.tensors, strict=True)}
        return (
            'path = "model.onnx"\n'
            f"torch.onnx.export(\n    model, inputs, path, dynamo=False, input_names={names!r},\n"
            f"    dynamic_axes={axes!r},\n)"
        )

    @classmethod
    def open_code(cls, recipe: Recipe) -> str:
        cuda = f'("{CUDA}", {{"use_tf32": {int(recipe.tf32)}}})'
        provider = cuda if recipe.runner.device == "cuda" else f'"{CPU}"'
        opening = f"session = onnxruntime.InferenceSession(path, providers=[{provider}])"
        return f"import onnxruntime\n\n{opening}"

    @classmethod
    def code(cls, recipe: Recipe) -> str:
        return (
            "feeds = {i.name: x.cpu().numpy() for i, x in zip(session.get_inputs(), inputs)}\n"
            "outputs = session.run(None, feeds)"
        )

    @classmethod
    def triton_backend(cls, recipe: Recipe) -> str:
        return ONNX_RUNTIME

    @classmethod
    def triton_accelerators(cls, recipe: Recipe) -> dict[str, dict[str, object]]:
        return {"cuda": {"use_tf32": int(recipe.tf32)}} if recipe.runner.device == "cuda" else {}

    def provider_options(self, provider: str) -> dict[str, object]:
        if self.stream is None:
            return {}
        stream, tf32 = str(self.stream.cuda_stream), int(self.variant.recipe.tf32)
        return {"user_compute_stream": stream, "use_tf32": tf32}

    def __init__(self, variant: Variant, device: Device, config: Config) -> None:
        super().__init__(variant, device, config)
        runner = variant.recipe.runner
        self._runtime = runtime = importlib.import_module("onnxruntime")
        self._provider = self.providers(runner)[0]
        self._placement_unknown = self._provider != CPU
        options = runtime.SessionOptions()
        level = LEVELS[config.export.optimization]
        options.graph_optimization_level = getattr(runtime.GraphOptimizationLevel, level)
        options.intra_op_num_threads = torch.get_num_threads()
        options.enable_profiling = self._placement_unknown
        options.profile_file_prefix = str(Path(tempfile.gettempdir()) / "placement")
        if self._provider != CPU:
            self.stream = side_stream()
        try:
            self._session = runtime.InferenceSession(
                str(variant.file.path),
                options,
                providers=[(name, self.provider_options(name)) for name in self.providers(runner)],
                enable_fallback=0,
            )
        except Exception as error:
            if _NO_LIBRARY.search(str(error)):
                raise self._not_started(f": {gist(error)}") from error
            raise
        self._session.disable_fallback()
        if self._provider not in self._session.get_providers():
            raise self._not_started(".")
        self._binding: Any = None
        self._output_names = [output.name for output in self._session.get_outputs()]

    def _not_started(self, cause: str) -> ModelError:
        return ModelError(
            MISSING_LIBRARY,
            f"ONNX Runtime could not start its {self._provider}{cause}",
            "The job's log names the CUDA, cuDNN or TensorRT library that it needs.",
        )

    def bind(self, batch: Batch) -> Call:
        if self._provider == CPU or self.copies_are_timed:
            feeds = {name: tensor.numpy() for name, tensor in self.feeds(batch).items()}
            return partial(self._session.run, None, feeds)
        self._binding = self._bind_on_gpu(batch)
        return partial(self._session.run_with_iobinding, self._binding)

    def bind_queued(self, batch: Batch) -> Call:
        options = self._runtime.RunOptions()
        options.add_run_config_entry("disable_synchronize_execution_providers", "1")
        binding = self._bind_on_gpu(batch)
        # The binding holds only the tensors' addresses, so the call keeps them alive.
        return lambda: (self._session.run_with_iobinding(binding, options), batch)

    def reset(self) -> None:
        self._binding = None

    def peak_memory(self, call: Call) -> int | None:
        return self.device.peak_memory(call, own_allocator=True)

    def _bind_on_gpu(self, batch: Batch) -> Any:
        binding = self._session.io_binding()
        for name, tensor in self.feeds(batch).items():
            element = torch.empty(0, dtype=tensor.dtype).numpy().dtype
            binding.bind_input(name, "cuda", 0, element, tuple(tensor.shape), tensor.data_ptr())
        for output in self._session.get_outputs():
            binding.bind_output(output.name, "cuda", 0)
        if self.device.synchronize:  # It reads the inputs on a stream of its own.
            self.device.synchronize()
        return binding

    def outputs(self, call: Call) -> object:
        outputs = call()
        arrays: Any = outputs if self._binding is None else self._binding.copy_outputs_to_cpu()
        return dict(zip(self._output_names, arrays, strict=True))

    def declared_outputs(self) -> list[Any]:
        """Each has a `name`, a `type` and a `shape`."""
        return list(self._session.get_outputs())

    def feeds(self, batch: Batch) -> dict[str, torch.Tensor]:
        return feeds([each.name for each in self._session.get_inputs()], batch)

    def notices(self) -> list[Notice]:
        if not self._placement_unknown:
            return []
        self._placement_unknown = False
        events = json.loads(Path(self._session.end_profiling()).read_text())
        recipe = self.variant.recipe
        notices = judge_placement(events, self._provider, recipe.runner.name)
        convolves = any("Conv" in event.get("args", {}).get("op_name", "") for event in events)
        if convolves and self.device.abilities().tf32 and not recipe.tf32:
            message = (
                f"{recipe.runner.name} has one TF32 switch, which is off, as it is for torch's "
                "matrix products. So its convolutions don't use TF32, while torch's do."
            )
            notices.append(Notice(code="tf32_off", message=message))
        return notices


def judge_placement(events: Iterable[Mapping[str, Any]], wanted: str, runner: str) -> list[Notice]:
    """Read ONNX Runtime's profile for the operators that ran somewhere else."""
    ran = [e["args"] for e in events if e.get("cat") == "Node" and "provider" in e.get("args", {})]
    if ran and all(node["provider"] != wanted for node in ran):
        raise ModelError("runner_fell_back", f"{wanted} took none of the model's operators.")
    elsewhere = Counter(
        f"{node['op_name']} on {node['provider']}"
        for node in ran
        if node["provider"] != wanted and node["op_name"] not in _SHAPE_ARITHMETIC
    )
    if not elsewhere:
        return []
    places = ", ".join(place for place, _ in elsewhere.most_common(8))
    return [
        Notice(code="runner_fell_back", message=f"{runner} ran some operators elsewhere: {places}.")
    ]


RUNTIME = OnnxRuntime
