"""Find a loaded model's inputs and outputs, and the Triton back end that runs it as measured."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from batchgauge_profiling.inputs.batch import Batch
from batchgauge_profiling.inputs.plan import Sample, TensorPlan
from batchgauge_profiling.outputs.arrays import flatten
from batchgauge_profiling.runtimes.base import ONNX_RUNTIME, PYTHON, PYTORCH, Runtime
from batchgauge_profiling.runtimes.onnx_runtime import OnnxRuntime
from batchgauge_profiling.runtimes.torch_plain import TorchRuntime
from batchgauge_profiling.serving.triton.config import Endpoint, Tensor

_ONNX_TYPES = {"float": "float32", "double": "float64"}


def describe(runtime: Runtime, calls: Sequence[tuple[Batch, object]]) -> Endpoint:
    """`calls` holds the inputs and outputs of each shape, and of a second batch size if any."""
    sample, outputs = calls[0][0].sample, calls[0][1]
    given = [_tensors(dict(enumerate(batch.tensors))) for batch, _ in calls]
    inputs = [
        replace(t, name=plan.name, shape=_freed(t.shape, set(plan.named_axes)))
        for t, plan in zip(_merged(given), sample.tensors, strict=True)
    ]
    returned = [_tensors(flatten(each)) for _, each in calls]
    have_rows = all(
        tensor.shape[:1] == batch.tensors[0].shape[:1]
        for (batch, _), tensors in zip(calls, returned, strict=True)
        for tensor in tensors
    )
    backend = runtime.triton_backend(runtime.variant.recipe)
    if backend == ONNX_RUNTIME:
        assert isinstance(runtime, OnnxRuntime)
        return _onnx(runtime, calls[0][0], inputs, have_rows)
    results = [replace(t, name=_output_name(t.name, i)) for i, t in enumerate(_merged(returned))]
    names = _libtorch_names(runtime, sample) if backend == PYTORCH else None
    flat = isinstance(outputs, torch.Tensor) or (
        isinstance(outputs, tuple) and all(isinstance(each, torch.Tensor) for each in outputs)
    )
    # The PyTorch back end has no bfloat16 and no scalars.
    if names and flat and all(t.dtype != "bfloat16" and t.shape for t in inputs + results):
        inputs = [replace(t, name=name) for t, name in zip(inputs, names, strict=True)]
        return Endpoint(PYTORCH, tuple(inputs), tuple(results), have_rows)
    return Endpoint(PYTHON, _in_numpy(inputs), _in_numpy(results), have_rows)


def _libtorch_names(runtime: Runtime, sample: Sample) -> list[str] | None:
    """None unless Triton's own call of `forward` is the one that was measured."""
    file = runtime.variant.file
    if file.method != "forward":
        return None
    assert isinstance(runtime, TorchRuntime)
    module: Any = runtime.entry
    parameters = module.forward.schema.arguments[1:]
    args: tuple[Any, ...] = tuple(sample.tensors) if file.flat else sample.args
    if len(args) != len(parameters):
        return None
    kinds = {str(parameter.type) for parameter in parameters}
    if kinds == {"Tensor"} and all(isinstance(each, TensorPlan) for each in args):
        if file.flat:
            return [_indexed(plan.name, index) for index, plan in enumerate(args)]
        return [parameter.name for parameter in parameters]
    return list(args[0]) if len(args) == 1 and kinds == {"Dict[str, Tensor]"} else None


def _onnx(runtime: OnnxRuntime, batch: Batch, inputs: list[Tensor], have_rows: bool) -> Endpoint:
    """Triton wants the file's own names, and its outputs' shapes exactly."""
    by_tensor = {id(tensor): spec for tensor, spec in zip(batch.tensors, inputs, strict=True)}
    fed = [replace(by_tensor[id(t)], name=name) for name, t in runtime.feeds(batch).items()]
    outputs = []
    for output in runtime.declared_outputs():
        element = output.type.removeprefix("tensor(").removesuffix(")")
        shape = tuple(size if isinstance(size, int) else -1 for size in output.shape)
        outputs.append(Tensor(output.name, _ONNX_TYPES.get(element, element), shape))
    have_rows = have_rows and all(tensor.shape[:1] == (-1,) for tensor in outputs)
    return Endpoint(ONNX_RUNTIME, tuple(fed), tuple(outputs), have_rows)


def _tensors(leaves: dict[Any, Any]) -> list[Tensor]:
    values = (v if isinstance(v, torch.Tensor) else np.asarray(v) for v in leaves.values())
    return [
        Tensor(str(name), str(value.dtype).removeprefix("torch."), tuple(value.shape))
        for name, value in zip(leaves, values, strict=True)
    ]


def _merged(calls: Sequence[Sequence[Tensor]]) -> list[Tensor]:
    """With -1 for each size that differs between the calls."""
    merged = []
    for same in zip(*calls, strict=False):
        axes = enumerate(zip(*(tensor.shape for tensor in same), strict=False))
        varying = {axis for axis, sizes in axes if len(set(sizes)) > 1}
        merged.append(replace(same[0], shape=_freed(same[0].shape, varying)))
    return merged


def _freed(shape: tuple[int, ...], axes: set[int]) -> tuple[int, ...]:
    return tuple(-1 if axis in axes else size for axis, size in enumerate(shape))


def _output_name(path: str, index: int) -> str:
    return _indexed(path if re.search("[A-Za-z]", path) else "output", index)


def _indexed(name: str, index: int) -> str:
    """The PyTorch back end reads the position from what follows the first `__`."""
    return f"{re.sub('[^A-Za-z0-9]+', '_', name).strip('_') or 'input'}__{index}"


def _in_numpy(tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """NumPy has no bfloat16, so those tensors travel as float32."""
    return tuple(replace(t, dtype="float32") if t.dtype == "bfloat16" else t for t in tensors)
