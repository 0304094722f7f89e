"""The tensors that a model holds, wherever its format keeps them."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Weights:
    """`parameters` counts learned values; `bytes` adds buffers. The commonest dtype is first."""

    parameters: int
    bytes: int
    dtypes: list[str]


def describe_weights(module: nn.Module) -> Weights:
    """Count a module's weights, with a frozen file's constants and a quantized one's packs."""
    learned: list[Tensor] = list(module.parameters())
    held = list(module.buffers())
    constants: list[Tensor] = []
    for part in module.modules():
        for value in _attributes(part):
            (learned if isinstance(value, torch.ScriptObject) else held).extend(tensors_in(value))
        # Tracing stores each Python number as a tensor with no axes.
        constants.extend(t for value in _constants(part) for t in tensors_in(value) if t.dim())
    if not learned:
        # Freezing turned the parameters into constants.
        learned = [t for t in constants if t.is_floating_point() or t.is_quantized]

    learned = _distinct(learned)
    everything = _distinct([*learned, *held, *constants])
    values_by_dtype: dict[str, int] = {}
    for tensor in learned or everything:
        name = dtype_name(tensor.dtype)
        values_by_dtype[name] = values_by_dtype.get(name, 0) + tensor.numel()
    return Weights(
        parameters=sum(tensor.numel() for tensor in learned),
        bytes=sum(map(tensor_bytes, everything)),
        dtypes=sorted(values_by_dtype, key=lambda name: -values_by_dtype[name]),
    )


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def tensor_bytes(tensor: Tensor) -> int:
    if tensor.layout == torch.sparse_coo:
        return tensor_bytes(tensor._indices()) + tensor_bytes(tensor._values())
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        return sum(
            map(tensor_bytes, (tensor.crow_indices(), tensor.col_indices(), tensor.values()))
        )
    if tensor.layout in (torch.sparse_csc, torch.sparse_bsc):
        return sum(
            map(tensor_bytes, (tensor.ccol_indices(), tensor.row_indices(), tensor.values()))
        )
    return tensor.numel() * tensor.element_size()


def tensors_in(value: object) -> Iterator[Tensor]:
    """The tensors in a value, through containers and the packs that quantized layers keep."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)
    elif isinstance(value, dict):
        yield from tensors_in(list(value.values()))
    elif isinstance(value, torch.ScriptObject) and not isinstance(value, torch.ScriptModule):
        pack: Any = value
        for method in ("unpack", "__getstate__"):
            if pack._has_method(method):
                yield from tensors_in(pack._get_method(method)())
                return


def fingerprint(value: Any) -> tuple[int, str]:
    """The size of a module's attribute, and a text that changes when the attribute does."""
    if isinstance(value, torch.Tensor):
        # Batch norm updates its running statistics without raising their version.
        small = value.numel() <= _SUMMED_ELEMENTS and value.is_floating_point()
        total = value.sum().item() if small else None
        return value.numel(), repr((value.shape, value._version, total))
    if isinstance(value, list | tuple | dict):
        parts = [fingerprint(v) for v in (value.values() if isinstance(value, dict) else value)]
        return sum(size for size, _ in parts), repr(parts)
    return 1, repr(value) if isinstance(value, int | float | str | None) else ""


def count_subnormals(tensor: Tensor) -> int:
    """Read the bits, since a comparison sees zeros when the processor flushes subnormals."""
    if tensor.dtype not in _FLOAT_BITS or tensor.layout != torch.strided or tensor.is_meta:
        return 0
    as_integer, exponent = _FLOAT_BITS[tensor.dtype]
    magnitude = torch.iinfo(as_integer).max
    bits = tensor.detach().reshape(-1).view(as_integer)
    return sum(
        int(torch.count_nonzero(chunk & magnitude) - torch.count_nonzero(chunk & exponent))
        for chunk in bits.split(_SCAN_CHUNK)
    )


# float16 is absent: its subnormals are normal numbers in the float32 that computes on them.
_FLOAT_BITS = {
    torch.bfloat16: (torch.int16, 0x7F80),
    torch.float32: (torch.int32, 0x7F80_0000),
    torch.float64: (torch.int64, 0x7FF0_0000_0000_0000),
}
_SCAN_CHUNK = 1 << 20
_SUMMED_ELEMENTS = 1 << 16


def _attributes(module: nn.Module) -> Iterable[object]:
    if not isinstance(module, torch.jit.ScriptModule):
        return [value for name, value in vars(module).items() if name not in _MODULE_STATE]
    compiled: Any = module._c
    names = torch._C.ConcreteModuleType.from_jit_type(compiled._type()).get_attributes()  # type: ignore[attr-defined]
    return [compiled.getattr(name) for name in names]


_MODULE_STATE = frozenset(vars(nn.Module())) | {"meta"}


def _constants(module: nn.Module) -> Iterator[object]:
    if not isinstance(module, torch.jit.ScriptModule):
        return
    compiled: Any = module._c
    for name in compiled._method_names():
        yield from _graph_constants(compiled._get_method(name).graph)


def _graph_constants(graph: Any) -> Iterator[object]:
    for node in graph.findAllNodes("prim::Constant"):
        if node.hasAttribute("value") and node.kindOf("value") in ("t", "ival"):
            yield node.output().toIValue()
    for fork in graph.findAllNodes("prim::fork"):
        yield from _graph_constants(fork.g("Subgraph"))


def _distinct(tensors: Iterable[Tensor]) -> list[Tensor]:
    """Tied weights count once."""

    def identity(tensor: Tensor) -> Hashable:
        if tensor.layout != torch.strided or not tensor.data_ptr():
            return id(tensor)
        return tensor.data_ptr(), tensor.numel(), tensor.dtype

    return list({identity(tensor): tensor for tensor in tensors}.values())
