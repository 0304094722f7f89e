"""Load a TorchScript file onto a device, and find where its code chooses devices."""

import pickletools
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.jit._recursive import wrap_cpp_module

from batchgauge_profiling.formats.placement import (
    HOST_ARGUMENTS,
    Placement,
    Retargeting,
    Site,
    apply_placement,
    is_available,
)
from batchgauge_profiling.formats.torchscript.rewriting import replace_input, script_nodes
from batchgauge_profiling.graph.source import script_line

_COPIES = {"aten::cpu": torch.device("cpu"), "aten::cuda": torch.device("cuda")}


def load_script(
    path: Path, placement: Placement, device: torch.device
) -> tuple[Any, list[Any], Retargeting]:
    """The module, the graphs of all its methods and functions, and what was changed in them."""
    gpus = _gpus_of_weights(path) if device.type != "cpu" else set()
    as_saved = gpus and all(is_available(gpu, device) for gpu in gpus) and not placement.everything
    # This is `torch.jit.load`, which does not give out its functions. Editing those, and not an
    # inlined copy, keeps the modules' paths for the layer times.
    unit: Any = torch._C.CompilationUnit()
    location = None if as_saved else device
    compiled = torch._C.import_ir_module(unit, str(path), location, {}, False)  # type: ignore[call-arg]
    graphs = [function.graph for function in unit.get_functions()]
    changes = apply_placement(list(_sites(graphs)), placement, device)
    autocast = not gpus and _retarget_autocast(graphs, device)
    if device.type != "cpu" and not as_saved:
        for graph in graphs:
            _return_host_constants(graph)
    return wrap_cpp_module(compiled), graphs, Retargeting(changes, autocast)


def _gpus_of_weights(path: Path) -> set[torch.device]:
    if not zipfile.is_zipfile(path):  # A lite model may be a flatbuffer.
        return set()
    with zipfile.ZipFile(path) as archive:
        names = (
            name
            for name in archive.namelist()
            if name.partition("/")[2] in ("data.pkl", "constants.pkl")
        )
        words = {value for name in names for _, value, _ in pickletools.genops(archive.read(name))}
    gpus = (word for word in words if isinstance(word, str) and word.startswith("cuda:"))
    return {torch.device(gpu) for gpu in gpus if gpu.removeprefix("cuda:").isdecimal()}


def _sites(graphs: Sequence[Any]) -> Iterator[Site]:
    for graph in graphs:
        for node in script_nodes(graph):
            kind, schema = node.kind(), node.schema()
            if kind in _COPIES:
                yield _Copy(graph, node)
            elif "Device" in schema or kind in HOST_ARGUMENTS:
                names = [argument.name for argument in torch._C.parse_schema(schema).arguments]
                if HOST_ARGUMENTS.get(kind) in names:
                    yield _HostArgument(graph, node, names.index(HOST_ARGUMENTS[kind]))
                elif "device" in names and _chooses_device(node, names.index("device")):
                    yield _DeviceArgument(graph, node, names.index("device"))


def _chooses_device(node: Any, position: int) -> bool:
    """Not `device=x.device`, nor a default that follows another tensor, as `ones_like`'s does."""
    if node.outputsSize() != 1 or node.output().type().kind() != "TensorType":
        return False
    device = node.inputsAt(position)
    if device.type().kind() == "NoneType":
        return all(value.type().kind() != "TensorType" for value in node.inputs())
    return bool(device.node().kind() != "prim::device")


class _ScriptSite(Site):
    def __init__(self, graph: Any, node: Any, position: int = 0) -> None:
        self.graph, self.node, self.position = graph, node, position
        self.line = script_line(node.sourceRange())

    def mark(self, index: int) -> None:
        output = self.node.output()
        with self.graph.insert_point_guard(self.node):
            marked = self._marked(output, index)
        marked.node().moveAfter(self.node)
        output.replaceAllUsesAfterNodeWith(marked.node(), marked)

    def _marked(self, tensor: Any, index: int) -> Any:
        constants = [self.graph.insertConstant(value) for value in (index, self.needs_host)]
        return self.graph.insert("batchgauge::mark", [tensor, *constants])


class _DeviceArgument(_ScriptSite):
    def __init__(self, graph: Any, node: Any, position: int) -> None:
        super().__init__(graph, node, position)
        self.written = node.inputsAt(position).toIValue()

    def move(self, device: torch.device) -> None:
        replace_input(self.graph, self.node, self.position, device)


class _Copy(_ScriptSite):
    """`tensor.cpu()` or `tensor.cuda()`."""

    def __init__(self, graph: Any, node: Any) -> None:
        super().__init__(graph, node)
        self.written = _COPIES[node.kind()]

    def move(self, device: torch.device) -> None:
        with self.graph.insert_point_guard(self.node):
            moved = self.graph.insert(f"aten::{device.type}", [self.node.input()])
        self.node.output().replaceAllUsesWith(moved)
        self.node.destroy()


class _HostArgument(_ScriptSite):
    needs_host = True

    def move(self, device: torch.device) -> None:
        with self.graph.insert_point_guard(self.node):
            copy = self.graph.insert("aten::cpu", [self.node.inputsAt(self.position)])
        self.node.replaceInput(self.position, copy)

    def mark(self, index: int) -> None:
        with self.graph.insert_point_guard(self.node):
            marked = self._marked(self.node.inputsAt(self.position), index)
        self.node.replaceInput(self.position, marked)


def _return_host_constants(graph: Any) -> None:
    """Loading moved every constant to the GPU. Reading these there would make the host wait."""
    for node in graph.findAllNodes("prim::Constant"):
        output = node.output()
        if output.type().kind() != "TensorType" or (tensor := output.toIValue()) is None:
            continue
        # A trace holds Python's numbers as 0-d tensors.
        is_number = not tensor.ndim and tensor.element_size() == 8
        if is_number or all(_copies_to_host(use.user) for use in output.uses()):
            node.t_("value", tensor.cpu())
            output.setType(torch._C.TensorType.get())


def _copies_to_host(node: Any) -> bool:
    devices = (v.toIValue() for v in node.inputs() if v.type().kind() == "DeviceObjType")
    return bool(node.kind() == "aten::cpu") or (
        node.kind() == "aten::to" and torch.device("cpu") in devices
    )


def _retarget_autocast(graphs: Sequence[Any], device: torch.device) -> bool:
    """Point scripted `torch.autocast` blocks at `device`, if none of them names it."""
    calls = [
        (graph, node)
        for graph in graphs
        for node in graph.findAllNodes("prim::CallMethod")
        if node.s("name") == "__init__"
        and node.inputsAt(0).type().annotation_str.endswith("torch.amp.autocast_mode.autocast")
    ]
    if not calls or any(node.inputsAt(1).toIValue() == device.type for _, node in calls):
        return False
    for graph, node in calls:
        replace_input(graph, node, 1, device.type)
    return True
