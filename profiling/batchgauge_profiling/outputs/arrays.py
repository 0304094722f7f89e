"""A call's outputs as plain arrays, and the distance between two sets of them."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from batchgauge.errors import ModelError

Arrays = dict[str, NDArray[Any]]
OUTPUT_MISMATCH = "output_mismatch"


def flatten(outputs: object, name: str = "") -> dict[str, Any]:
    """The tensors and numbers by their path, in the order that the exporters give them."""
    if isinstance(outputs, dict | list | tuple):
        items = outputs.items() if isinstance(outputs, dict) else enumerate(outputs)
        parts = (flatten(item, f"{name}/{key}") for key, item in items)
        return {path: leaf for part in parts for path, leaf in part.items()}
    return {name: outputs} if isinstance(outputs, torch.Tensor | np.ndarray | int | float) else {}


def to_arrays(outputs: object) -> Arrays:
    return {path: _to_array(leaf) for path, leaf in flatten(outputs).items()}


def _to_array(leaf: object) -> NDArray[Any]:
    if not isinstance(leaf, torch.Tensor):
        return np.array(leaf)
    tensor = leaf.detach()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    if tensor.is_nested:
        tensor = tensor.to_padded_tensor(0)
    tensor = tensor.to_dense().cpu()
    if tensor.is_floating_point() and tensor.element_size() < 4:
        tensor = tensor.float()
    # A copy, since the output may be a view of an input or of the model's state.
    return tensor.numpy(force=True).copy()


def all_finite(arrays: Arrays) -> bool:
    return all(np.isfinite(array).all() for array in arrays.values())


def identical(first: Arrays, second: Arrays) -> bool:
    return first.keys() == second.keys() and all(
        np.array_equal(first[path], second[path], equal_nan=True) for path in first
    )


def output_error(actual: Arrays, expected: Arrays) -> float | None:
    """The largest max|a - b| / max|b| over the outputs, or None if they hold no finite number."""
    # A converted model gives its outputs in a row, without their names.
    ours = [actual[path] for path in (expected if actual.keys() == expected.keys() else actual)]
    got, wanted = ([list(array.shape) for array in side] for side in (ours, expected.values()))
    if got != wanted:
        raise ModelError(OUTPUT_MISMATCH, f"The outputs' shapes are {got}, not {wanted}.")
    errors = []
    for a, b in zip(ours, expected.values(), strict=True):
        finite = np.isfinite(b)
        if not np.array_equal(np.isfinite(a), finite):
            raise ModelError(OUTPUT_MISMATCH, "The outputs are NaN or infinite in other places.")
        if finite.any():
            wide = np.result_type(a, b, np.float64)
            reference = b[finite].astype(wide)
            distance = np.abs(a[finite] - reference).max()
            errors.append(float(distance / (np.abs(reference).max() or 1.0)))
    return max(errors, default=None)
