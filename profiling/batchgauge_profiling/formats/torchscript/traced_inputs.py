"""The shapes and dtypes that a trace was made with.

`torch.jit.load(_restore_shapes=True)` would give them too, but it fails on a dict or a list of
tensors, and it specialises the graph that is then timed.
"""

import io
import pickle
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

_LARGEST_BYTES = 1 << 20
_STORAGES = {
    "Half": torch.float16,
    "BFloat16": torch.bfloat16,
    "Float": torch.float32,
    "Double": torch.float64,
    "Char": torch.int8,
    "Byte": torch.uint8,
    "Short": torch.int16,
    "Int": torch.int32,
    "Long": torch.int64,
    "Bool": torch.bool,
}


def traced_inputs(path: Path, method: str) -> list[Any] | None:
    """The method's example arguments, with meta tensors. None where the file keeps none."""
    if not zipfile.is_zipfile(path):  # A lite model may be a flatbuffer.
        return None
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if member.filename.partition("/")[2] == "traced_inputs.pkl":
                with archive.open(member) as file:
                    data = file.read(_LARGEST_BYTES)
                try:
                    return list(_ShapeReader(io.BytesIO(data)).load()[method])
                except (pickle.UnpicklingError, EOFError, KeyError, TypeError):
                    return None
    return None


class _ShapeReader(pickle.Unpickler):
    """Runs none of the pickle's own code."""

    def find_class(self, module: str, name: str) -> Any:
        if module == "torch.jit._pickle":
            return lambda value, *_: value
        if name == "_rebuild_tensor_v2":
            return _meta_tensor
        if name == "OrderedDict":
            return dict
        if dtype := _STORAGES.get(name.removesuffix("Storage")):
            return dtype
        raise pickle.UnpicklingError(f"{module}.{name}")

    def persistent_load(self, pid: Any) -> Any:
        return pid[1]


def _meta_tensor(dtype: torch.dtype, offset: int, size: Sequence[int], *_: object) -> torch.Tensor:
    return torch.empty(size, dtype=dtype, device="meta")
