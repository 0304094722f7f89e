"""Write model.py, with which Triton's Python back end runs what its others can't."""

import textwrap
from collections.abc import Mapping, Sequence
from string import Template
from typing import Any

from batchgauge_profiling.inputs.plan import Sample, TensorPlan
from batchgauge_profiling.runtimes import runtime_of
from batchgauge_profiling.runtimes.base import Variant
from batchgauge_profiling.serving.triton.config import Endpoint

KEEP_FREED_MEMORY = ((-3, 32 << 20), (-1, 1 << 30))
"""glibc's M_MMAP_THRESHOLD and M_TRIM_THRESHOLD, for `mallopt`.

Left alone, they depend on what a process has freed before. One that gives its activations back
after every layer takes up to twice as long, so the plan is measured and served with these.
"""

_MODEL = Template('''\
"""Runs the model on Triton's Python back end, as batchgauge measured it. It needs torch."""

import contextlib
import ctypes
import json
from math import inf, nan
from pathlib import Path

import numpy as np
import torch
import triton_python_backend_utils as pb_utils

INPUTS = $inputs
OUTPUTS = $outputs


def leaves(value):
    if isinstance(value, (dict, list, tuple)):
        items = value.values() if isinstance(value, dict) else value
        return [leaf for item in items for leaf in leaves(item)]
    return [value] if isinstance(value, (torch.Tensor, int, float)) else []


def to_numpy(value):
    tensor = torch.atleast_1d(torch.as_tensor(value)).cpu()
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()


def load(path, device, sizes):
$load

    return call


class TritonPythonModel:
    def initialize(self, args):
        config = json.loads(args["model_config"])
        self.batched = config["max_batch_size"] > 0
        self.device = torch.device("cpu")
        if args["model_instance_kind"] == "GPU":
            self.device = torch.device("cuda", int(args["model_instance_device_id"]))
            torch.cuda.set_device(self.device)
        with contextlib.suppress(AttributeError):  # Keep freed memory for the next call.
            for option, size in $malloc:
                ctypes.CDLL(None).mallopt(option, size)
        if "threads" in config["parameters"]:
            torch.set_num_threads(int(config["parameters"]["threads"]["string_value"]))
        path = str(Path(__file__).with_name($file))
        self.call = load(path, self.device, $sizes if self.batched else None)

    def execute(self, requests):
        tensors = []
        for name, dtype, is_scalar in INPUTS:
            parts = [pb_utils.get_input_tensor_by_name(r, name).as_numpy() for r in requests]
            tensor = torch.from_numpy(np.concatenate(parts)).to(self.device, getattr(torch, dtype))
            tensors.append(tensor.reshape(()) if is_scalar else tensor)
        with torch.inference_mode():
            outputs = [to_numpy(leaf) for leaf in self.call(tensors)]
        ends = np.cumsum([len(part) for part in parts])
        rows = [slice(end - len(part), end) for part, end in zip(parts, ends)]
        return [
            pb_utils.InferenceResponse(
                [pb_utils.Tensor(name, output[own]) for name, output in zip(OUTPUTS, outputs)]
            )
            for own in (rows if self.batched else [slice(None)])
        ]
''')


def model_script(
    variant: Variant, endpoint: Endpoint, sample: Sample, file_name: str, sizes: Sequence[int]
) -> str:
    """All of the user's names and values go in through `repr`."""
    recipe, file = variant.recipe, variant.file
    runtime = runtime_of(recipe.runner)
    load = [runtime.open_code(recipe)]
    if file.method != "forward":
        load.append(f"model = getattr(model, {file.method!r})")
    if recipe.tf32:
        load.append('torch.set_float32_matmul_precision("high")')
    call = f"return leaves(model({'*tensors' if file.flat else _arguments(sample)}))"
    if recipe.autocast:
        call = (
            f"with torch.autocast(device.type, cache_enabled={runtime.caches_casts}):\n    {call}"
        )
    parts = "\n".join(load), f"def call(tensors):\n{_indented(call)}", runtime.serve_code(recipe)
    inputs = [
        (tensor.name, _dtype(plan, recipe.dtype), not tensor.shape)
        for tensor, plan in zip(endpoint.inputs, sample.tensors, strict=True)
    ]
    return _MODEL.substitute(
        inputs=repr(inputs),
        outputs=repr([tensor.name for tensor in endpoint.outputs]),
        malloc=repr(KEEP_FREED_MEMORY),
        file=repr(file_name),
        sizes=repr(list(sizes)),
        load=_indented("\n\n".join(filter(None, parts))),
    )


def _indented(code: str) -> str:
    return textwrap.indent(code, "    ")


def _dtype(plan: TensorPlan, cast: str | None) -> str:
    own = str(plan.dtype).removeprefix("torch.")
    return (cast or own) if plan.dtype.is_floating_point else own


def _arguments(sample: Sample) -> str:
    places = iter(range(len(sample.tensors)))

    def code(value: Any) -> str:
        if isinstance(value, TensorPlan):
            return f"tensors[{next(places)}]"
        if isinstance(value, Mapping):
            return "{" + ", ".join(f"{key!r}: {code(item)}" for key, item in value.items()) + "}"
        if isinstance(value, list):
            return f"[{', '.join(map(code, value))}]"
        if isinstance(value, tuple):
            return f"({''.join(f'{code(item)}, ' for item in value)})"
        return repr(value)

    args = [code(value) for value in sample.args]
    return ", ".join([*args, f"**{code(sample.kwargs)}"] if sample.kwargs else args)
