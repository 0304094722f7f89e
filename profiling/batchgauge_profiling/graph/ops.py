"""Operators and the dataflow between them. Plain data: nothing here needs torch."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class TensorInfo:
    """`channels_last` is None where both layouts are the same bytes, or the tensor is no image."""

    shape: tuple[int, ...]
    dtype: str = "float32"
    channels_last: bool | None = None

    @property
    def numel(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Pack:
    """The weights that a quantized layer keeps in an opaque object."""

    tensors: tuple[TensorInfo, ...]
    groups: int = 1


@dataclass(frozen=True)
class Place:
    """The innermost module around an operator ("" is the root), and the user's line."""

    module: str = ""
    module_type: str = ""
    source: str | None = None


@dataclass(frozen=True)
class Op:
    """One node of the graph. What only a run can show is absent until one has been observed."""

    index: int
    name: str
    layer: str
    place: Place = Place()
    arguments: Mapping[str, object] = field(default_factory=dict)
    """By their names in the schema. A list is a tuple, with None for an unknown item."""
    literals: frozenset[str] = frozenset()
    """The arguments that are written in the code."""
    activations: frozenset[str] = frozenset()
    """The tensor arguments that depend on the model's inputs."""
    feeders: Mapping[str, frozenset[int]] = field(default_factory=dict)
    """For each argument, the operators that may have produced it."""
    in_place: bool = False
    is_view: bool = False
    outputs: tuple[TensorInfo, ...] = ()
    calls: int = 1
    flops: int = 0
    torch_kind: str | None = None
    """For another framework's operator, the kind of torch's that does the same."""

    @property
    def kind(self) -> str:
        return self.torch_kind or kind_of(self.name)

    def tensor(self, argument: str) -> TensorInfo | None:
        return next(tensor_infos(self.arguments.get(argument)), None)

    def tensors(self) -> list[TensorInfo]:
        return list(tensor_infos(tuple(self.arguments.values())))


class Graph:
    """Operators in the order of the code. `results` are those whose outputs the model returns."""

    def __init__(self, ops: Iterable[Op], results: Collection[int] = ()) -> None:
        self.ops = list(ops)
        self.results = frozenset(results)
        self._by_index = {op.index: op for op in self.ops}
        self._consumers: dict[int, list[Op]] = defaultdict(list)
        for op in self.ops:
            for producer in self.producers(op):
                self._consumers[producer.index].append(op)

    def of_kind(self, *kinds: str) -> list[Op]:
        return [op for op in self.ops if op.kind in kinds]

    def producers(self, op: Op, argument: str | None = None) -> list[Op]:
        fed = op.feeders.values() if argument is None else [op.feeders.get(argument, frozenset())]
        indices = sorted({index for group in fed for index in group})
        return [self._by_index[index] for index in indices if index in self._by_index]

    def consumers(self, op: Op) -> list[Op]:
        return self._consumers.get(op.index, [])


def kind_of(name: str) -> str:
    """`aten::relu_` and `aten::relu` are both `relu`. Other libraries keep their namespace."""
    return name.removeprefix("aten::").removeprefix("prim::").strip("_")


def tensor_infos(value: object) -> Iterator[TensorInfo]:
    if isinstance(value, TensorInfo):
        yield value
    elif isinstance(value, Pack):
        yield from value.tensors
    elif isinstance(value, tuple):
        for item in value:
            yield from tensor_infos(item)
