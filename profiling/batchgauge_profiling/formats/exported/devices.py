"""Load an exported program onto a device, and find where its code chooses devices."""

import contextlib
import dataclasses
import zipfile
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import fx
from torch._export.serde import schema, serialize
from torch._ops import OpOverload
from torch.export import ExportedProgram
from torch.export.pt2_archive import _package
from torch.utils import _pytree as pytree

from batchgauge_profiling.formats.exported.classes import plain_containers
from batchgauge_profiling.formats.placement import (
    HOST_ARGUMENTS,
    Placement,
    Retargeting,
    Site,
    apply_placement,
)
from batchgauge_profiling.graph.source import exported_line

_ASSERTION = "aten::_assert_tensor_metadata"
_AUTOCAST_BLOCKS = ("wrap_with_autocast", "_enter_autocast")


def load_program(
    path: Path, placement: Placement, device: torch.device
) -> tuple[ExportedProgram, Retargeting]:
    # An open file, since torch goes by the extension of a path.
    with path.open("rb") as stream, _gpus_mapped_to(device), plain_containers() as replaced:
        try:
            program = torch.export.load(stream)
        except (RuntimeError, zipfile.BadZipFile):
            # torch only logs why it failed, tries its older format, and reports that attempt.
            stream.seek(0)
            _package.load_pt2(stream)
            raise
    if replaced.inputs:
        program._example_inputs = None
    stored = pytree.tree_leaves((program.state_dict, program.constants))
    from_gpu = any(isinstance(tensor, torch.Tensor) and tensor.is_cuda for tensor in stored)
    if device.type != "cpu" and (placement.everything or not from_gpu):
        _move_weights(program, device)
    changes = apply_placement(list(_sites(program)), placement, device)
    autocast = not from_gpu and _retarget_autocast(program, device)
    relax_assertions(program.graph_module, "device")
    _retie_parameters(program)
    return program, Retargeting(changes, autocast)


@contextlib.contextmanager
def _gpus_mapped_to(device: torch.device) -> Iterator[None]:
    """`torch.export.load` has no `map_location`, and fails on a GPU that the job lacks."""
    read_meta = serialize.GraphModuleDeserializer.deserialize_tensor_meta
    restore = torch.serialization.default_restore_location

    def mapped(kind: str) -> torch.device:
        return torch.device(kind) if kind in ("cpu", "meta") else device

    def read_mapped_meta(reader: Any, meta: Any) -> Any:
        target = mapped(meta.device.type)
        return read_meta(
            reader, dataclasses.replace(meta, device=schema.Device(target.type, target.index))
        )

    with (
        patch.object(serialize.GraphModuleDeserializer, read_meta.__name__, read_mapped_meta),
        patch.object(_package, "deserialize_device", lambda saved: mapped(saved.type)),
        patch.object(
            torch.serialization,
            restore.__name__,
            lambda storage, saved: restore(storage, str(mapped(saved))),  # type: ignore[no-untyped-call]
        ),
    ):
        yield


def _move_weights(program: ExportedProgram, device: torch.device) -> None:
    """Unlike torch's `move_to_device_pass`, this keeps tied weights tied."""
    storages: dict[int, torch.UntypedStorage] = {}

    def move(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.layout != torch.strided or type(tensor.data) is not torch.Tensor:
            return tensor.detach().to(device)
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in storages:
            storages[storage.data_ptr()] = storage.to(device=device)
        empty = torch.empty(0, dtype=tensor.dtype, device=device)
        layout = tensor.storage_offset(), tensor.shape, tensor.stride()
        return empty.set_(storages[storage.data_ptr()], *layout)

    tables: list[dict[str, Any]] = [program.state_dict, program.constants]
    # The originals stay alive until the end, so that no two of them have had one address.
    for table, name, tensor in [(t, *item) for t in tables for item in t.items()]:
        if isinstance(tensor, torch.nn.Parameter):
            table[name] = torch.nn.Parameter(move(tensor), tensor.requires_grad)
        elif isinstance(tensor, torch.Tensor):
            table[name] = move(tensor)

    def moved(tree: Any) -> Any:
        return pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), tree)

    if program.example_inputs is not None:
        program.example_inputs = moved(program.example_inputs)
    for node in _nodes(program.graph_module):
        if "val" in node.meta:
            node.meta["val"] = moved(node.meta["val"])


def _retie_parameters(program: ExportedProgram) -> None:
    """Tied weights load as separate parameters on one storage, which a cast would copy apart."""
    first: dict[Hashable, torch.Tensor] = {}
    for name, tensor in program.state_dict.items():
        if type(tensor) is torch.nn.Parameter and tensor.layout == torch.strided and tensor.numel():
            view = tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype
            program.state_dict[name] = first.setdefault(view, tensor)


def relax_assertions(module: fx.GraphModule, attribute: str) -> None:
    """An export asserts the `device` and the `dtype` that each cast's input had at the time."""
    for node in _nodes(module):
        if isinstance(node.target, OpOverload) and node.target._schema.name == _ASSERTION:
            _set_argument(node, attribute, None)
    _recompile(module)


def _retarget_autocast(program: ExportedProgram, device: torch.device) -> bool:
    """Point the `torch.autocast` blocks at `device`, if none of them names it."""
    blocks = [
        node
        for node in _nodes(program.graph_module)
        if getattr(node.target, "__name__", "") in _AUTOCAST_BLOCKS
    ]
    if not blocks or any(node.args[0] == device.type for node in blocks):
        return False
    for node in blocks:
        node.update_arg(0, device.type)
    return True


def _nodes(module: fx.GraphModule) -> list[fx.Node]:
    graphs = (part.graph for part in module.modules() if isinstance(part, fx.GraphModule))
    return [node for graph in graphs for node in graph.nodes]


def _recompile(module: fx.GraphModule) -> None:
    for part in module.modules():
        if isinstance(part, fx.GraphModule):
            part.recompile()


def _arguments(node: Any) -> dict[str, Any]:
    names = (argument.name for argument in node.target._schema.arguments)
    return {**dict(zip(names, node.args, strict=False)), **node.kwargs}


def _set_argument(node: fx.Node, name: str, value: Any) -> None:
    given = list(_arguments(node))
    if name in node.kwargs:
        node.update_kwarg(name, value)
    elif name in given:
        node.update_arg(given.index(name), value)


def _sites(program: ExportedProgram) -> Iterator[Site]:
    for node in _nodes(program.graph_module):
        if isinstance(node.target, OpOverload) and node.target._schema.name != _ASSERTION:
            arguments = _arguments(node)
            if (name := HOST_ARGUMENTS.get(node.target._schema.name, "")) in arguments:
                yield _HostArgument(node, name)
            elif arguments.get("device") is not None:
                yield _DeviceArgument(node)


class _DeviceArgument(Site):
    def __init__(self, node: fx.Node) -> None:
        self.node, self.line = node, exported_line(node.meta.get("stack_trace"))
        self.written = torch.device(_arguments(node)["device"])

    def move(self, device: torch.device) -> None:
        _set_argument(self.node, "device", device)

    def mark(self, index: int) -> None:
        node = self.node
        with node.graph.inserting_after(node):
            marked = node.graph.call_function(
                torch.ops.batchgauge.mark.default, (node, index, False)
            )
        marked.meta = dict(node.meta)
        node.replace_all_uses_with(marked, lambda user: user is not marked)


class _HostArgument(Site):
    needs_host = True

    def __init__(self, node: fx.Node, name: str) -> None:
        self.node, self.name, self.line = node, name, exported_line(node.meta.get("stack_trace"))

    def move(self, device: torch.device) -> None:
        self._pass_through(torch.ops.aten._to_copy.default, device=torch.device("cpu"))

    def mark(self, index: int) -> None:
        self._pass_through(torch.ops.batchgauge.mark.default, index, True)

    def _pass_through(self, operator: Any, *args: Any, **kwargs: Any) -> None:
        tensor = _arguments(self.node)[self.name]
        with self.node.graph.inserting_before(self.node):
            passed = self.node.graph.call_function(operator, (tensor, *args), kwargs)
        passed.meta = {**self.node.meta, "val": tensor.meta.get("val")}
        _set_argument(self.node, self.name, passed)
