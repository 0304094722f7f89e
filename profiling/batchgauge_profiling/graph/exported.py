"""Read the module of an exported program, which is what a `.pt2` file holds."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import fx, nn
from torch._ops import HigherOrderOperator, OpOverload
from torch.fx._pytree import tree_flatten_spec
from torch.utils._pytree import tree_unflatten

from batchgauge_profiling.graph.ops import Place, kind_of
from batchgauge_profiling.graph.reader import (
    RANGE_PREFIX,
    Call,
    GraphReader,
    Known,
    Probe,
    listed,
    mixed,
)
from batchgauge_profiling.graph.source import exported_line

_TO_HOST = frozenset({"item", "local_scalar_dense", "is_nonzero", "equal", "allclose", "print"})
_BRANCHING = frozenset({"cond", "while_loop"})

Instrument = Callable[[fx.Graph, fx.Node, int], None]


def is_exported(module: nn.Module) -> bool:
    """A symbolic trace is a GraphModule too, but calls modules and is read as an eager one."""
    return isinstance(module, fx.GraphModule) and any(
        isinstance(node.target, OpOverload | HigherOrderOperator) for node in module.graph.nodes
    )


class ExportedReader(GraphReader):
    def __init__(self, module: fx.GraphModule) -> None:
        super().__init__()
        self._module = module
        self._indices: dict[fx.Node, int] = {}
        # Where every size is fixed, the code can't show which of them the author fixed.
        self._sizes_are_literal = _has_dynamic_inputs(module)
        self._results = self._read(module, []).producers

    def with_ranges(self) -> Call:
        def instrument(graph: fx.Graph, node: fx.Node, index: int) -> None:
            with graph.inserting_before(node):
                handle = graph.call_function(_open_range, (f"{RANGE_PREFIX}{index}",))
            graph.call_function(_close_range, (handle,))

        return self._compile(instrument)

    def _with_probe(self, probe: Probe) -> Call:
        def instrument(graph: fx.Graph, node: fx.Node, index: int) -> None:
            arguments = _bind(node)
            inputs = [arguments[name] for name in self._open_arguments[index]]
            graph.call_function(probe, (index, (*inputs, node)))

        return self._compile(instrument)

    def _compile(self, instrument: Instrument) -> Call:
        forward = self._copy(self._module, instrument).forward
        signature = inspect.signature(self._module.forward)
        spec: Any = self._module._in_spec
        positional, named = tree_unflatten([None] * spec.num_leaves, spec)

        def call(args: Sequence[Any], kwargs: Mapping[str, Any]) -> object:
            values = list(signature.bind(*args, **kwargs).arguments.values())
            split = len(positional)
            as_exported = tuple(values[:split]), dict(zip(named, values[split:], strict=True))
            return forward(*tree_flatten_spec(as_exported, spec))

        return call

    def _copy(self, module: fx.GraphModule, instrument: Instrument) -> fx.GraphModule:
        """The copy shares the weights, and takes its inputs as a flat list."""
        graph = fx.Graph()
        copies: dict[fx.Node, fx.Node] = {}
        for node in module.graph.nodes:
            copies[node] = graph.node_copy(node, copies.__getitem__)
            if node in self._indices:
                instrument(graph, copies[node], self._indices[node])
        copy = fx.GraphModule(module, graph)
        for name, child in module.named_children():
            if isinstance(child, fx.GraphModule):
                setattr(copy, name, self._copy(child, instrument))
        return copy

    def _read(self, module: fx.GraphModule, operands: Sequence[Known]) -> Known:
        values: dict[fx.Node, Known] = {}
        given = iter(operands)

        def known(argument: Any) -> Known:
            if isinstance(argument, fx.Node):
                return values[argument]
            if isinstance(argument, list | tuple):
                items = listed([known(item) for item in argument])
                return replace(items, literal=items.literal and self._sizes_are_literal)
            return Known(argument, literal=True)

        for node in module.graph.nodes:
            if node.op == "placeholder":
                values[node] = next(given, Known(from_input=True))
            elif node.op == "get_attr":
                values[node] = Known(functools.reduce(getattr, node.target.split("."), module))
            elif node.op == "output":
                return mixed(values[source] for source in node.all_input_nodes)
            elif isinstance(node.target, HigherOrderOperator):
                values[node] = self._read_nested(node, known)
            elif isinstance(node.target, OpOverload) and _is_operator(node.target._schema):
                arguments = {name: known(value) for name, value in _bind(node).items()}
                schema = node.target._schema
                self._indices[node], values[node] = self._add(
                    schema.name, schema, arguments, _place(node)
                )
            elif isinstance(node.meta.get("val"), torch.SymInt | torch.SymFloat | torch.SymBool):
                values[node] = Known()
            else:
                values[node] = mixed(values[source] for source in node.all_input_nodes)
        return Known()

    def _read_nested(self, node: fx.Node, known: Callable[[Any], Known]) -> Known:
        """Branches, loops and `no_grad` or `autocast` blocks: graphs, then their operands."""
        arguments = [known(argument) for argument in node.args]
        bodies = [i for i, a in enumerate(arguments) if isinstance(a.value, fx.GraphModule)]
        operands = [
            known(item)
            for argument in node.args[max(bodies, default=-1) + 1 :]
            for item in (argument if isinstance(argument, list | tuple) else [argument])
        ]
        results = [self._read(arguments[position].value, operands) for position in bodies]
        name = node.target.__name__  # type: ignore[union-attr]
        if bodies and name not in _BRANCHING:
            return mixed(results)
        named = {str(position): mixed([argument]) for position, argument in enumerate(arguments)}
        self._indices[node], output = self._add(f"higher_order::{name}", None, named, _place(node))
        return mixed([output, *results])


def _has_dynamic_inputs(module: fx.GraphModule) -> bool:
    examples = (node.meta.get("val") for node in module.graph.find_nodes(op="placeholder"))
    sizes = (size for example in examples for size in getattr(example, "shape", ()))
    return any(isinstance(size, torch.SymInt) for size in sizes)


def _is_operator(schema: Any) -> bool:
    return kind_of(schema.name) in _TO_HOST or any("Tensor" in str(r.type) for r in schema.returns)


def _bind(node: fx.Node) -> dict[str, Any]:
    if not isinstance(node.target, OpOverload):
        return {str(position): argument for position, argument in enumerate(node.args)}
    return {
        parameter.name: (
            node.args[position]
            if position < len(node.args)
            else node.kwargs.get(parameter.name, parameter.default_value)
        )
        for position, parameter in enumerate(node.target._schema.arguments)
    }


def _place(node: fx.Node) -> Place:
    stack = list((node.meta.get("nn_module_stack") or {}).values())
    path, qualified = stack[-1] if stack else ("", "")
    module_type = getattr(qualified, "__name__", str(qualified)).rpartition(".")[2]
    return Place(path, module_type, exported_line(node.meta.get("stack_trace")))


def _open_range(name: str) -> Any:
    # `record_function` costs ten times as much, which would swamp small operators.
    handle = torch._C._profiler._RecordFunctionFast(name)
    handle.__enter__()
    return handle


def _close_range(handle: Any) -> None:
    handle.__exit__(None, None, None)
