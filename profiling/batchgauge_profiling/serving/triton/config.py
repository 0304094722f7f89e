"""Write a model's config.pbtxt."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from batchgauge.config.schema import ExportOptions
from batchgauge.serving import ServingPlan
from batchgauge_profiling.fixes.base import Recipe
from batchgauge_profiling.runtimes import runtime_of
from batchgauge_profiling.runtimes.base import ONNX_RUNTIME, PYTHON, PYTORCH

_TYPES = {
    **{name: name.upper() for name in ("bool", "uint8", "int8", "int16", "int32", "int64")},
    **{name: name.upper() for name in ("uint16", "uint32", "uint64")},
    **{f"float{bits}": f"FP{bits}" for bits in (16, 32, 64)},
}
_THREAD_KEYS = {
    PYTORCH: "INTRA_OP_THREAD_COUNT",
    ONNX_RUNTIME: "intra_op_thread_count",
    PYTHON: "threads",
}
_GRAPH_LEVELS = {"none": 2, "basic": -1, "extended": 1}


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: str
    shape: tuple[int, ...]
    """With the batch axis, if it has one. -1 is any size."""


@dataclass(frozen=True)
class Endpoint:
    """What Triton must be told of a model."""

    backend: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    outputs_have_rows: bool
    """Whether each output's first axis is the batch, along which Triton splits it."""


def model_name(job_name: str | None) -> str:
    """It is a folder's name and a part of a URL."""
    stem = re.sub(r"\.(pt2?|pth|onnx|nav|mar|zip)$", "", job_name or "", flags=re.IGNORECASE)
    return re.sub(r"[^A-Za-z0-9_-]+", "_", stem).strip("_-")[:100] or "model"


def config_text(
    name: str, endpoint: Endpoint, plan: ServingPlan, recipe: Recipe, export: ExportOptions
) -> str:
    on_gpu, batched = recipe.runner.device == "cuda", plan.max_batch_size > 0
    lines = [
        f"name: {_string(name)}",
        f"backend: {_string(endpoint.backend)}",
        f"max_batch_size: {plan.max_batch_size}",
        *(f"input {{ {_tensor(tensor, batched)} }}" for tensor in endpoint.inputs),
        *(f"output {{ {_tensor(tensor, batched)} }}" for tensor in endpoint.outputs),
        f"instance_group {{ count: {plan.instances} kind: KIND_{'GPU' if on_gpu else 'CPU'} }}",
    ]
    if plan.max_batch_size > 1:
        delay = round(1000 * plan.max_queue_delay_ms)
        lines.append(f"dynamic_batching {{ max_queue_delay_microseconds: {delay} }}")
    if plan.threads:
        key = _THREAD_KEYS[endpoint.backend]
        lines.append(f'parameters {{ key: "{key}" value {{ string_value: "{plan.threads}" }} }}')
    if endpoint.backend == ONNX_RUNTIME and (options := list(_onnx_options(recipe, export))):
        lines += ["optimization {", *(f"  {option}" for option in options), "}"]
    return "\n".join(lines) + "\n"


def _onnx_options(recipe: Recipe, export: ExportOptions) -> Iterator[str]:
    if export.optimization in _GRAPH_LEVELS:
        yield f"graph {{ level: {_GRAPH_LEVELS[export.optimization]} }}"
    if accelerators := runtime_of(recipe.runner).triton_accelerators(recipe):
        yield "execution_accelerators {"
        for name, parameters in accelerators.items():
            settings = (f'parameters {{ key: "{k}" value: "{v}" }}' for k, v in parameters.items())
            yield f'  gpu_execution_accelerator {{ name: "{name}" {" ".join(settings)} }}'
        yield "}"


def _tensor(tensor: Tensor, batched: bool) -> str:
    if tensor.dtype not in _TYPES:
        raise ValueError(f"Triton has no type for `{tensor.name}`, which is {tensor.dtype}.")
    dims = [size or -1 for size in tensor.shape[batched:]]
    text = (
        f"name: {_string(tensor.name)} data_type: TYPE_{_TYPES[tensor.dtype]} dims: {dims or [1]}"
    )
    # `dims` can't be empty. Only beside a batch axis may a reshape take the extra axis away.
    return f"{text} reshape {{ shape: [] }}" if batched and not dims else text


def _string(text: str) -> str:
    plain = (chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:03o}" for b in text.encode())
    return f'"{"".join(plain)}"'
