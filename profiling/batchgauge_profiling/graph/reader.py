"""What the readers of both formats share: naming operators, and watching them run."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from batchgauge.errors import ModelError
from batchgauge_profiling.graph.flops import CONVOLUTIONS, count_flops
from batchgauge_profiling.graph.ops import Graph, Op, Place, kind_of, tensor_infos
from batchgauge_profiling.graph.values import describe

RANGE_PREFIX = "batchgauge::op:"
"""With an operator's index, the name of the profiler range around it."""

MAX_CALLS = 100_000
UNKNOWN: Any = object()

Call = Callable[[Sequence[Any], Mapping[str, Any]], object]
Probe = Callable[[int, Sequence[object]], None]
"""Takes an operator's index and the values of its `open_arguments`, followed by its outputs."""


@dataclass(frozen=True)
class Known:
    """What reading alone tells of one value in the graph."""

    value: Any = UNKNOWN
    literal: bool = False
    from_input: bool = False
    on_host: bool = False
    """A Python scalar that tracing wrapped in a 0-d tensor, as it does for arithmetic on sizes."""
    producers: frozenset[int] = frozenset()

    @property
    def is_complete(self) -> bool:
        items = self.value if isinstance(self.value, list | tuple) else [self.value]
        return not any(item is UNKNOWN for item in items)


def mixed(parts: Iterable[Known]) -> Known:
    """A value that may hold any of these."""
    parts = list(parts)
    return Known(
        from_input=any(part.from_input for part in parts),
        producers=frozenset().union(*(part.producers for part in parts)),
    )


def listed(items: Sequence[Known]) -> Known:
    literal = all(item.literal for item in items)
    return replace(mixed(items), value=[item.value for item in items], literal=literal)


class GraphReader(ABC):
    """A model's operators as its code shows them, and two ways to run it under watch."""

    dialect = "torch"

    def __init__(self) -> None:
        self.weights: dict[int, list[torch.Tensor]] = {}
        """The stored tensors that each operator reads."""
        self._ops: list[Op] = []
        self._open_arguments: list[list[str]] = []
        self._results: frozenset[int] = frozenset()
        self._stand_ins: Counter[str] = Counter()

    def graph(self) -> Graph:
        """Every operator that could run, with its weights and constants."""
        return Graph(self._ops, self._results)

    def observe(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Graph:
        """Call the model once: the operators that did run, with their shapes and FLOPs."""
        seen: dict[int, Op] = {}
        calls = 0

        def probe(index: int, values: Sequence[object]) -> None:
            nonlocal calls
            calls += 1
            if calls > MAX_CALLS:
                raise ModelError("too_many_operators", f"One call runs over {MAX_CALLS} operators.")
            op, names = self._ops[index], self._open_arguments[index]
            plain = [describe(value) for value in values]
            op = replace(
                op,
                arguments={**op.arguments, **dict(zip(names, plain, strict=False))},
                outputs=tuple(tensor_infos(tuple(plain[len(names) :]))),
            )
            first = seen.get(index) or replace(op, calls=0)
            seen[index] = replace(first, calls=first.calls + 1, flops=first.flops + count_flops(op))

        self._with_probe(probe)(args, kwargs)
        return Graph((seen[index] for index in sorted(seen)), self._results)

    @abstractmethod
    def with_ranges(self) -> Call:
        """A copy of the model that opens a profiler range around each operator."""

    @abstractmethod
    def _with_probe(self, probe: Probe) -> Call:
        """A copy of the model that calls `probe` after each operator."""

    def _add(
        self, name: str, schema: Any, arguments: Mapping[str, Known], place: Place
    ) -> tuple[int, Known]:
        """Record an operator. Returns its index and what is known of its outputs."""
        index = len(self._ops)
        stored = [known.value for known in arguments.values() if _is_weight(known)]
        if stored:
            self.weights[index] = stored
        first = next(iter(arguments.values()), Known())
        alias = schema.returns[0].alias_info if schema and schema.returns else None
        writes = bool(alias and alias.is_write)
        self._open_arguments.append([key for key, k in arguments.items() if not k.is_complete])
        self._ops.append(
            Op(
                index=index,
                name=name,
                layer=place.module or self._stand_in(name),
                place=place,
                arguments={key: _plain(known) for key, known in arguments.items()},
                literals=frozenset(key for key, k in arguments.items() if k.literal),
                activations=frozenset(key for key, k in arguments.items() if k.from_input),
                feeders={key: k.producers for key, k in arguments.items() if k.producers},
                in_place=writes and _is_authors_choice(name, first, place),
                is_view=bool(alias) and not writes and kind_of(name) not in _MAY_COPY,
            )
        )
        return index, Known(
            value=_transposed(name, first, arguments),
            from_input=any(known.from_input for known in arguments.values()),
            producers=frozenset([index]),
        )

    def _stand_in(self, name: str) -> str:
        """Name an operator that has no module around it, the same way in every format."""
        kind = kind_of(name)
        stem = "conv" if kind in CONVOLUTIONS else kind.rpartition("::")[2]
        self._stand_ins[stem] += 1
        return f"{stem}#{self._stand_ins[stem]}"


_MAY_COPY = frozenset({"to", "contiguous", "cpu", "cuda"})
_BOOKKEEPING = frozenset({"detach", "requires_grad"})
_WRITE_TO_SCRATCH = frozenset(
    {"GRUCell", "LSTMCell", "RNNCell", "MultiheadAttention"}
    | {"TransformerEncoder", "TransformerEncoderLayer"}
)


def _is_authors_choice(name: str, target: Known, place: Place) -> bool:
    """Not the update of a buffer, nor a detail of torch's that shows in some formats only."""
    return (
        target.value is UNKNOWN
        and kind_of(name) not in _BOOKKEEPING
        and place.module_type not in _WRITE_TO_SCRATCH
    )


def _is_weight(known: Known) -> bool:
    return isinstance(known.value, torch.Tensor) and known.value.dim() > 0


def _plain(known: Known) -> object:
    value = known.value
    if known.literal and isinstance(value, torch.Tensor) and value.dim() == 0:
        return describe(value.item())
    return describe(value)


def _transposed(name: str, first: Known, arguments: Mapping[str, Known]) -> Any:
    """See through `x @ weight.t()`, which is how older and decomposed files write Linear."""
    if not (_is_weight(first) and first.value.dim() == 2 and first.value.layout == torch.strided):
        return UNKNOWN
    kind = kind_of(name)
    swaps = kind == "permute" and describe(arguments["dims"].value) == (1, 0)
    return first.value.detach().t() if swaps or kind in ("t", "numpy_T") else UNKNOWN
