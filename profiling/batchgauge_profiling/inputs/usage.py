"""What a model's graph shows of each input: the table it indexes, the layer it meets first."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.export import ExportedProgram

from batchgauge_profiling.formats.base import LoadedModel, user_inputs
from batchgauge_profiling.formats.torchscript.rewriting import script_nodes
from batchgauge_profiling.inputs.plan import Address, leaves_of

_CASTS = {"to", "_to_copy", "type_as", "long", "int", "float"}
_COPIES = {"contiguous", "clone", "detach", "unchecked_cast", "dropout", "cpu", "cuda"}
_RESHAPES = {
    *("view", "reshape", "flatten", "squeeze", "unsqueeze", "expand", "repeat", "slice", "select"),
    *("narrow", "t", "transpose", "permute", "unbind", "split", "chunk", "flip", "masked_fill"),
}
_ITEMS = {"__getitem__", "TupleIndex"}
_UNPACKS = {"TupleUnpack", "ListUnpack"}
_LOOKUPS = {"embedding", "embedding_bag", "_embedding_bag"}
_CONVOLUTIONS = {"conv1d": 6, "conv2d": 6, "conv3d": 6, "convolution": 8, "_convolution": 8}
"""The place of `groups` among the arguments."""
_RECURRENT = {"gru", "lstm", "rnn_tanh", "rnn_relu"}


@dataclass
class Usage:
    dtype: torch.dtype | None = None
    rows: int | None = None
    """Of the smallest table that it indexes."""
    features: int | None = None
    channels: int | None = None
    rank: int | None = None
    time_first: bool = False


@dataclass(frozen=True)
class _Flow:
    """A value that is still an input's data."""

    address: Address
    same_dtype: bool = True
    same_shape: bool = True
    same_axes: bool = True
    looked_up: bool = False


@dataclass
class _Reader:
    usages: dict[Address, Usage] = field(default_factory=dict)

    def step(self, name: str, args: Sequence[Any], outputs: int) -> list[Any]:
        """Note what one operator shows, and give its outputs as far as they are known."""
        first = args[0] if args else None
        if name in _LOOKUPS and isinstance(args[1], _Flow):
            self._note_lookup(args[1], first)
            return [replace(args[1], looked_up=True)]
        if name == "index_select" and args[1] == 0 and isinstance(args[2], _Flow):
            self._note_lookup(args[2], first)
        if not isinstance(first, _Flow):
            return []
        if name in _COPIES:
            return [first]
        if name in _CASTS:
            return [replace(first, same_dtype=False)]
        if name in _RESHAPES:
            return [replace(first, same_shape=False, same_axes=False)]
        if name in _UNPACKS | _ITEMS and not first.same_shape:
            return [first] * outputs
        if name in _UNPACKS:
            return [_Flow((*first.address, str(index))) for index in range(outputs)]
        if name in _ITEMS and isinstance(args[1], int | str):
            self.usages.setdefault((*first.address, str(args[1])), Usage())
            return [_Flow((*first.address, str(args[1])))]
        self._note_layer(name, first, args)
        return []

    def _note_lookup(self, flow: _Flow, table: object) -> None:
        if isinstance(table, torch.Tensor) and not flow.looked_up:
            usage = self.usages.setdefault(flow.address, Usage())
            usage.rows = min(len(table), usage.rows or len(table))
            usage.dtype = torch.int64

    def _note_layer(self, name: str, flow: _Flow, args: Sequence[Any]) -> None:
        usage = self.usages.setdefault(flow.address, Usage())
        if name in _RECURRENT and flow.same_axes and args[-1] is False:
            usage.time_first = True
        weight = args[1] if len(args) > 1 else None
        is_layer = name == "linear" or name in _CONVOLUTIONS
        if flow.looked_up or not is_layer or not isinstance(weight, torch.Tensor):
            return
        if flow.same_dtype:
            usage.dtype = weight.dtype
        if not flow.same_shape:
            return
        if name == "linear":
            usage.features = weight.shape[-1]
        elif not (name.endswith("convolution") and args[6]):
            groups = args[_CONVOLUTIONS[name]] if len(args) > _CONVOLUTIONS[name] else 1
            usage.channels, usage.rank = weight.shape[1] * (groups or 1), weight.ndim


def read_usage(model: LoadedModel) -> dict[Address, Usage]:
    reader = _Reader()
    if model.program is None:
        _read_script(model, reader)
    else:
        _read_program(model.program, list(leaves_of(model.example())), reader)
    return reader.usages


def _read_script(model: LoadedModel, reader: _Reader) -> None:
    graph = model.script_method.inlined_graph
    names = (_Flow((parameter.name,)) for parameter in model.signature().parameters)
    given = zip(graph.inputs(), (model.module._c, *names), strict=True)
    known: dict[int, Any] = {value.unique(): meaning for value, meaning in given}
    for node in script_nodes(graph):
        name = node.kind().partition("::")[2]
        args = [known.get(value.unique()) for value in node.inputs()]
        if name == "Constant":
            is_code = node.output().type().kind() in ("FunctionType", "ClassType")
            outputs = [] if is_code else [node.output().toIValue()]
        elif name == "GetAttr" and isinstance(args[0], torch._C.ScriptModule):
            owner: Any = args[0]
            outputs = [owner.getattr(node.s("name"))]
        elif name == "If":
            outputs = list(_merge_branches(node, known))
        else:
            outputs = reader.step(name, args, node.outputsSize())
        known.update(zip((value.unique() for value in node.outputs()), outputs, strict=False))


def _merge_branches(node: Any, known: dict[int, Any]) -> Iterator[Any]:
    """Of a value's two origins, the one that is closest to the input as it was given."""
    for values in zip(*(block.outputs() for block in node.blocks()), strict=True):
        meanings = [known.get(value.unique()) for value in values]
        flows = [meaning for meaning in meanings if isinstance(meaning, _Flow)]
        tensors = (meaning for meaning in meanings if isinstance(meaning, torch.Tensor))
        yield max(flows, key=lambda flow: flow.same_shape) if flows else next(tensors, None)


def _read_program(program: ExportedProgram, addresses: list[Address], reader: _Reader) -> None:
    known: dict[torch.fx.Node, Any] = {
        node: node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")
    }
    known.update(zip(user_inputs(program), map(_Flow, addresses), strict=False))
    for node in program.graph.nodes:
        if node.op == "call_function":
            args = [known.get(a) if isinstance(a, torch.fx.Node) else a for a in node.args]
            name = getattr(node.target, "__name__", "").partition(".")[0]
            if outputs := reader.step("__getitem__" if name == "getitem" else name, args, 1):
                known[node] = outputs[0]
