"""Read sample files: `.npz`, without pickles, and `.safetensors`."""

from pathlib import Path

import numpy as np
import torch

from batchgauge.errors import InputError
from batchgauge.limits import Limits
from batchgauge.packages.samples import inspect_sample
from batchgauge_profiling.inputs.plan import Stored, TensorPlan


def stored_plans(path: Path, limits: Limits) -> dict[str, TensorPlan]:
    """A plan for each array of a file, by its key."""
    format = inspect_sample(path, limits)
    if format == "npz":
        with np.load(path, allow_pickle=False) as archive:
            keys = list(archive)
    else:
        from safetensors import safe_open

        with safe_open(path, framework="pt") as file:
            keys = list(file.keys())
    plans = {}
    for key in keys:
        stored = Stored(path, key, format)
        tensor = read_tensor(stored)
        plans[key] = TensorPlan(
            key, tuple(tensor.shape), tensor.dtype, fill="stored", stored=stored
        )
    return plans


def read_tensor(stored: Stored) -> torch.Tensor:
    try:
        if stored.format == "safetensors":
            from safetensors import safe_open

            with safe_open(stored.path, framework="pt") as file:
                tensor: torch.Tensor = file.get_tensor(stored.key)
                return tensor.clone()
        with np.load(stored.path, allow_pickle=False) as archive:
            array = archive[stored.key]
        return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C", copy=False))
    except (TypeError, ValueError) as error:
        raise InputError(
            "invalid_sample",
            f"The sample's array {stored.key!r} cannot become a tensor: {error}",
            "Save numeric arrays only, and give other arguments as `value` under `inputs`.",
        ) from None
