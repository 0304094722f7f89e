"""Read a TorchScript method: scripted, traced or frozen."""

import functools
import operator
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from batchgauge_profiling.graph.inlining import MARKER, Flattened
from batchgauge_profiling.graph.nodes import blocks_of, inputs_of, outputs_of
from batchgauge_profiling.graph.ops import kind_of
from batchgauge_profiling.graph.reader import (
    RANGE_PREFIX,
    UNKNOWN,
    Call,
    GraphReader,
    Known,
    Probe,
    listed,
    mixed,
)
from batchgauge_profiling.graph.source import script_line

_INDEX = "batchgauge_index"
_UNINITIALIZED = Known()
_TO_HOST = frozenset(
    {"item", "Bool", "Int", "Float", "IntImplicit", "FloatImplicit", "ScalarImplicit"}
    | {"tolist", "is_nonzero", "equal", "allclose"}
)
_OPAQUE = frozenset({"prim::Print", "prim::CallMethod", "prim::PythonOp", "prim::fork"})
_SIZE_ARITHMETIC = frozenset(
    {"add", "sub", "rsub", "mul", "div", "floor_divide", "remainder", "neg", "pow", "sqrt"}
    | {"floor", "ceil", "eq", "ne", "lt", "le", "gt", "ge", "detach"}
)
_CONDITIONS: dict[str, Callable[..., object]] = {
    "aten::__not__": operator.not_,
    "aten::__is__": operator.is_,
    "aten::__isnot__": operator.is_not,
}


class ScriptReader(GraphReader):
    def __init__(self, module: torch.jit.ScriptModule, method: str) -> None:
        super().__init__()
        self._module: Any = module._c
        self._parameters = self._module._get_method(method).schema.arguments[1:]
        flat = Flattened(self._module, method)
        self._graph, self._places, self._place = flat.graph, flat.places, flat.places[0]
        self._assigned = {node.s("name") for node in self._graph.findAllNodes("prim::SetAttr")}
        self._open_inputs: list[list[int]] = []

        this, *inputs = self._graph.inputs()
        self._known = {value.unique(): Known(from_input=True) for value in inputs}
        self._known[this.unique()] = Known(self._module)
        self._results = mixed(self._read_block(self._graph)).producers
        flat.remove_markers()

    def with_ranges(self) -> Call:
        graph = self._graph.copy()
        for index, node in self._operators(graph):
            graph.setInsertPoint(node)
            name = graph.insertConstant(f"{RANGE_PREFIX}{index}")
            handle = graph.insert("profiler::_record_function_enter_new", [name])
            graph.create("profiler::_record_function_exit", [handle], 0).insertAfter(node)
        return self._compile(graph)

    def _with_probe(self, probe: Probe) -> Call:
        graph, callback = self._graph.copy(), _as_graph(probe)
        for index, node in self._operators(graph):
            inputs = [node.inputsAt(position) for position in self._open_inputs[index]]
            graph.setInsertPoint(node)
            values = [
                value if _crosses_to_python(value) else graph.insertConstant(None)
                for value in (*inputs, *outputs_of(node))
            ]
            bundle = graph.create("prim::TupleConstruct", values, 1).insertAfter(node)
            bundle.output().setType(torch._C.TupleType([value.type() for value in values]))
            # Nodes can only be inserted before another.
            anchor = graph.create(MARKER, 0).insertAfter(bundle)
            graph.setInsertPoint(anchor)
            graph.insertGraph(callback, [graph.insertConstant(index), bundle.output()])
            anchor.destroy()
        return self._compile(graph)

    def _operators(self, copy: Any) -> list[tuple[int, Any]]:
        """The nodes that were read as operators, found again by the tag that a copy keeps."""
        names = {op.name for op in self._ops}
        nodes = (node for name in names for node in copy.findAllNodes(name))
        return [(node.i(_INDEX), node) for node in nodes if node.hasAttribute(_INDEX)]

    def _compile(self, graph: Any) -> Call:
        graph.setInsertPoint(graph.return_node())
        (result,) = graph.outputs()
        if not _crosses_to_python(result):
            graph.eraseOutput(0)
            graph.registerOutput(graph.insert("aten::__is__", [result, graph.insertConstant(None)]))
        function = torch._C._create_function_from_graph("watched", graph)

        def call(args: Sequence[Any], kwargs: Mapping[str, Any]) -> object:
            rest = [kwargs.get(p.name, p.default_value) for p in self._parameters[len(args) :]]
            # The optimiser would spend the first calls on profiling runs of its own.
            with torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
                return function(self._module, *args, *rest)

        return call

    def _read_block(self, block: Any) -> list[Known]:
        for node in block.nodes():
            inputs = [self._known[value.unique()] for value in inputs_of(node)]
            outputs = self._read_node(node, inputs)
            for position, value in enumerate(outputs_of(node)):
                known = outputs if isinstance(outputs, Known) else outputs[position]
                self._known[value.unique()] = known
        return [self._known[value.unique()] for value in block.outputs()]

    def _read_node(self, node: Any, inputs: list[Known]) -> Known | list[Known]:
        """What is known of each of a node's outputs, or of them all."""
        kind = node.kind()
        match kind:
            case "prim::Constant":
                value = node.output().toIValue()
                is_number = isinstance(value, torch.Tensor) and value.dim() == 0
                return Known(value, literal=True, on_host=is_number)
            case "prim::GetAttr":
                return self._attribute(node, inputs[0])
            case "prim::ListConstruct" | "prim::TupleConstruct":
                return listed(inputs)
            case "prim::unchecked_cast" | "aten::_unwrap_optional":
                return inputs[0]
            case "prim::Uninitialized":
                return _UNINITIALIZED
            case "prim::NumToTensor":
                return Known(on_host=True)
            case "prim::If":
                return self._branches(node, inputs[0])
            case _ if kind == MARKER:
                self._place = self._places[node.i("index")]
                return []
            case _ if kind in _CONDITIONS and all(known.value is not UNKNOWN for known in inputs):
                return Known(_CONDITIONS[kind](*(known.value for known in inputs)))
        blocks = blocks_of(node)
        return self._loop(blocks, inputs) if blocks else self._operator(node, inputs)

    def _attribute(self, node: Any, owner: Known) -> Known:
        name, kind = node.s("name"), node.output().type().kind()
        # Lists and dicts may be changed without an assignment, though lists of weights aren't.
        mutable = kind == "DictType" or (kind == "ListType" and "_flat_weights" not in name)
        if name in self._assigned or mutable or not isinstance(owner.value, torch.ScriptObject):
            return mixed([owner])
        try:
            return Known(owner.value.getattr(name))  # type: ignore[attr-defined]
        except RuntimeError:
            # An instance of a script class whose Python class is not in this process.
            return Known()

    def _branches(self, node: Any, condition: Known) -> list[Known]:
        then, otherwise = blocks_of(node)
        if isinstance(condition.value, bool):
            return self._read_block(then if condition.value else otherwise)
        return list(map(_either, self._read_block(then), self._read_block(otherwise)))

    def _loop(self, blocks: list[Any], inputs: list[Known]) -> Known:
        carried = mixed(inputs)
        for block in blocks:
            self._known.update((value.unique(), carried) for value in block.inputs())
        return mixed([carried, *(known for block in blocks for known in self._read_block(block))])

    def _operator(self, node: Any, inputs: list[Known]) -> Known:
        name, schema = node.kind(), _schema(node.kind(), node.schema())
        values = inputs_of(node)
        tensors = [known for known, v in zip(inputs, values, strict=True) if _holds_tensor(v)]
        from_host = all(known.on_host for known in tensors)
        if kind_of(name) in _SIZE_ARITHMETIC and tensors and from_host:
            return Known(on_host=True)
        computes = schema is not None and any("Tensor" in str(r.type) for r in schema.returns)
        if not (computes or name in _OPAQUE or (kind_of(name) in _TO_HOST and not from_host)):
            if schema is not None and schema.is_mutable and values:
                self._known[values[0].unique()] = mixed(inputs)
            return mixed(inputs) if any(map(_holds_tensor, outputs_of(node))) else Known()

        names = [argument.name for argument in schema.arguments] if schema else []
        names += map(str, range(len(names), len(inputs)))
        arguments = {
            key: known if _holds_tensor(value) else Known(known.value, known.literal)
            for key, known, value in zip(names, inputs, values, strict=False)
        }
        place = replace(self._place, source=script_line(node.sourceRange(), self._place.source))
        index, output = self._add(name, schema, arguments, place)
        self._open_inputs.append([names.index(key) for key in self._open_arguments[index]])
        node.i_(_INDEX, index)
        return output


def _either(first: Known, second: Known) -> Known:
    """A branch that raises leaves its outputs uninitialized."""
    if first is second or second is _UNINITIALIZED:
        return first
    return second if first is _UNINITIALIZED else mixed([first, second])


@functools.cache
def _schema(name: str, text: str) -> Any:
    return next((s for s in torch._C._jit_get_schemas_for_operator(name) if str(s) == text), None)


def _holds_tensor(value: Any) -> bool:
    return "Tensor" in value.type().annotation_str


def _crosses_to_python(value: Any) -> bool:
    """An instance of a script class can't: its Python class is not in this process."""
    return "__torch__." not in value.type().annotation_str.replace("__torch__.torch.classes.", "")


def _as_graph(probe: Probe) -> Any:
    """A graph that calls back into Python."""

    def receive(index: int, values: Any) -> None:
        probe(index, values)

    def send(index: int, values: Any) -> None:
        receive(index, values)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # TorchScript is deprecated, and is what users upload.
        torch.jit.ignore(receive)
        return torch.jit.script(send).graph
