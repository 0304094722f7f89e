"""What a model's graph shows of each input: the table it indexes, the layer it meets first."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from batchgauge_profiling.inputs.plan import Address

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
    is_state: bool = False
    """Whether it is a recurrent layer's state, whose batch axis is 1."""


@dataclass(frozen=True)
class Flow:
    """A value in the graph that holds an input's data, perhaps cast or reshaped."""

    address: Address
    same_dtype: bool = True
    same_shape: bool = True
    same_axes: bool = True
    looked_up: bool = False


@dataclass
class UsageReader:
    usages: dict[Address, Usage] = field(default_factory=dict)

    def step(self, name: str, args: Sequence[Any], outputs: int) -> list[Any]:
        """Note what one operator shows, and give its outputs as far as they are known."""
        first = args[0] if args else None
        if name in _LOOKUPS and isinstance(args[1], Flow):
            self._note_lookup(args[1], first)
            return [replace(args[1], looked_up=True)]
        if name == "index_select" and args[1] == 0 and isinstance(args[2], Flow):
            self._note_lookup(args[2], first)
        if name == "ListConstruct":
            return [list(args)]
        if name in _RECURRENT:
            self._note_states(args[1:3])
        if not isinstance(first, Flow):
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
            return [Flow((*first.address, str(index))) for index in range(outputs)]
        if name in _ITEMS and isinstance(args[1], int | str):
            self.usages.setdefault((*first.address, str(args[1])), Usage())
            return [Flow((*first.address, str(args[1])))]
        self._note_layer(name, first, args)
        return []

    def _note_lookup(self, flow: Flow, table: object) -> None:
        if isinstance(table, torch.Tensor) and not flow.looked_up:
            usage = self.usages.setdefault(flow.address, Usage())
            usage.rows = min(len(table), usage.rows or len(table))
            usage.dtype = torch.int64

    def _note_states(self, args: Sequence[Any]) -> None:
        """Only the graph can tell: on a CPU, an LSTM reads past the end of a state too small."""
        flows = (item for arg in args for item in (arg if isinstance(arg, list) else [arg]))
        for flow in flows:
            if isinstance(flow, Flow) and flow.same_axes:
                self.usages.setdefault(flow.address, Usage()).is_state = True

    def _note_layer(self, name: str, flow: Flow, args: Sequence[Any]) -> None:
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
