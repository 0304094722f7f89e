"""A call's outputs as plain arrays."""

from dataclasses import dataclass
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
    if isinstance(outputs, np.ndarray) and outputs.dtype.hasobject:
        return {}  # An ONNX model's strings, such as class names.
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


def aligned(actual: Arrays, expected: Arrays) -> Arrays:
    """`actual` under `expected`'s names. A converted model gives its outputs only in order."""
    ours = [actual[path] for path in (expected if actual.keys() == expected.keys() else actual)]
    got, wanted = ([list(array.shape) for array in side] for side in (ours, expected.values()))
    if got != wanted:
        raise ModelError(OUTPUT_MISMATCH, f"The outputs' shapes are {got}, not {wanted}.")
    return dict(zip(expected, ours, strict=True))


@dataclass(frozen=True)
class RowLayout:
    """How a call's rows lie in its outputs."""

    batch_size: int | None = None
    axis: int = 0
    """The inputs' batch axis."""
    real: int | None = None
    """How many rows come before the padding. None for all."""

    def rows_of(self, array: NDArray[Any]) -> NDArray[Any] | None:
        """The output with its rows first, or None if no axis is as long as the batch."""
        if self.batch_size is None or (
            self.batch_size == 1 and array.shape[self.axis :][:1] != (1,)
        ):
            return array[np.newaxis]
        for axis in (self.axis, *range(array.ndim)):
            if axis < array.ndim and array.shape[axis] == self.batch_size:
                return np.moveaxis(array, axis, 0)[: self.real]
        return None
