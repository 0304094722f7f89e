"""How much memory an object takes."""

import sys

import torch

from batchgauge_profiling.weights import describe_weights, tensor_bytes


def sizeof(obj: object) -> int:
    """The bytes of a tensor, of a module's weights and buffers, or else `sys.getsizeof`."""
    if isinstance(obj, torch.Tensor):
        return tensor_bytes(obj)
    if isinstance(obj, torch.nn.Module):
        return describe_weights(obj).bytes
    return sys.getsizeof(obj)
