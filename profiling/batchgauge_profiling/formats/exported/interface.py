"""Read an exported program's example inputs, and how its graph uses them."""

from typing import Any

import torch
from torch.export import ExportedProgram

from batchgauge_profiling.inputs.interface import Interface
from batchgauge_profiling.inputs.plan import Address, leaves_of
from batchgauge_profiling.inputs.signature import example_signature
from batchgauge_profiling.inputs.usage import Flow, Usage, UsageReader


def program_interface(program: ExportedProgram) -> Interface:
    args, kwargs = _example_inputs(program)
    call = program.module_call_graph[0].signature
    known = [name for name in (call and call.forward_arg_names) or [] if name not in kwargs]
    names = known if len(known) == len(args) else [f"arg{i}" for i in range(len(args))]
    example = {**dict(zip(names, args, strict=True)), **kwargs}
    usages = _usages(program, list(leaves_of(example)))
    return Interface(example_signature(example, len(args)), example, usages)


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
            args = [known.get(a) if isinstance(a, torch.fx.Node) else a for a in node.args]
            name = getattr(node.target, "__name__", "").partition(".")[0]
            if outputs := reader.step("__getitem__" if name == "getitem" else name, args, 1):
                known[node] = outputs[0]
    return reader.usages
