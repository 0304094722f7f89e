"""Read an exported program's example inputs, and how its graph uses them."""

import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from batchgauge_profiling.inputs.declared.interface import FreeAxes, FreeAxis, Interface
from batchgauge_profiling.inputs.declared.signature import example_signature
from batchgauge_profiling.inputs.declared.usage import Flow, Usage, UsageReader
from batchgauge_profiling.inputs.plan import Address, leaves_of


def program_interface(program: ExportedProgram, axis_names: Sequence[str] = ()) -> Interface:
    args, kwargs = _example_inputs(program)
    call = program.module_call_graph[0].signature
    known = [name for name in (call and call.forward_arg_names) or [] if name not in kwargs]
    names = known if len(known) == len(args) else [f"arg{i}" for i in range(len(args))]
    example = {**dict(zip(names, args, strict=True)), **kwargs}
    addresses = list(leaves_of(example))
    usages, axes = _usages(program, addresses), _free_axes(program, addresses, axis_names)
    return Interface(example_signature(example, len(args)), example, usages, axes, True)


def _free_axes(
    program: ExportedProgram, addresses: list[Address], names: Sequence[str]
) -> FreeAxes:
    by_symbol: dict[object, str] = {}
    axes: dict[Address, dict[int, FreeAxis]] = {}
    for address, node in zip(addresses, user_inputs(program), strict=False):
        for index, size in enumerate(getattr(node.meta.get("val"), "shape", ())):
            if isinstance(size, int) or (symbol := size.node.expr).is_number:
                continue
            own = by_symbol.setdefault(symbol, f"{'_'.join(address)}_{index}")
            name = names[index] if index < len(names) else own
            bounds: Any = program.range_constraints.get(symbol)
            high = int(bounds.upper) if bounds and bounds.upper < sys.maxsize - 1 else None
            low = max(int(bounds.lower), 1) if bounds else 1
            # Dim.AUTO writes a lower bound of 2 on its own, and such a program runs on one row.
            low = 1 if low == 2 and (high is None or names) else low
            axes.setdefault(address, {})[index] = FreeAxis(name, low, high)
    return axes


def _example_inputs(program: ExportedProgram) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if program.example_inputs is not None:
        args, kwargs = program.example_inputs
        return args, kwargs
    leaves = [
        torch.empty([_hint(size) for size in value.shape], dtype=value.dtype, device="meta")
        if isinstance(value, torch.Tensor)
        else value
        for value in (node.meta.get("val") for node in user_inputs(program))
    ]
    args, kwargs = program.call_spec.in_spec.unflatten(leaves)
    return args, kwargs


def _hint(size: int | torch.SymInt) -> int:
    return size if isinstance(size, int) else int(size.node.hint or 2)


def user_inputs(program: ExportedProgram) -> list[torch.fx.Node]:
    placeholders = program.graph.find_nodes(op="placeholder")
    specs = program.graph_signature.input_specs
    return [
        n for n, spec in zip(placeholders, specs, strict=True) if spec.kind.name == "USER_INPUT"
    ]


def _usages(program: ExportedProgram, addresses: list[Address]) -> dict[Address, Usage]:
    reader = UsageReader()
    known: dict[torch.fx.Node, Any] = {
        node: node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")
    }
    known.update(zip(user_inputs(program), map(Flow, addresses), strict=False))
    for node in program.graph.nodes:
        if node.op == "call_function":
            args: Any = pytree.tree_map_only(torch.fx.Node, known.get, list(node.args))
            name = getattr(node.target, "__name__", "").partition(".")[0]
            if outputs := reader.step("__getitem__" if name == "getitem" else name, args, 1):
                known[node] = outputs[0]
    return reader.usages
