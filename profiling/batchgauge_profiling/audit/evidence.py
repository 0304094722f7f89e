"""What a rule is given, and what it gives back."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from batchgauge.audit import Severity
from batchgauge_profiling.graph.flops import Product, product_of
from batchgauge_profiling.graph.ops import Graph, Op


@dataclass(frozen=True)
class Hardware:
    """The job's device and its settings. A CPU has no compute capability."""

    capability: tuple[int, int] | None = None
    tf32_matmul: bool = False
    tf32_convolution: bool = True
    cpu_bfloat16: bool = False

    @property
    def is_gpu(self) -> bool:
        return self.capability is not None

    @property
    def has_tensor_cores(self) -> bool:
        return self.capability is not None and self.capability >= (7, 0)

    @property
    def has_tf32(self) -> bool:
        """Ampere brought TF32 and bfloat16 together."""
        return self.capability is not None and self.capability >= (8, 0)


@dataclass(frozen=True)
class Evidence:
    graph: Graph
    device: Hardware = Hardware()
    op_ms: Mapping[int, float] = field(default_factory=dict)
    """Empty when the model was not profiled."""
    busy_ms: float | None = None
    """How long the GPU worked during one call."""
    latency_ms: float | None = None
    batch_size: int | None = None
    batch_limit: str | None = None
    retargeted: Sequence[str] = ()
    subnormals: Mapping[int, int] = field(default_factory=dict)
    """By operator, how many of its weights are subnormal."""
    apex: bool = False

    @cached_property
    def products(self) -> list[tuple[Op, Product]]:
        return [(op, product) for op in self.graph.ops if (product := product_of(op))]

    def share(self, ops: Iterable[Op]) -> float | None:
        total_ms = sum(self.op_ms.values())
        if not total_ms:
            return None
        touched_ms = sum(self.op_ms.get(index, 0.0) for index in {op.index for op in ops})
        return min(touched_ms / total_ms, 1.0)


@dataclass(frozen=True)
class Hit:
    """Every place where one rule applies. A place is the operators of one occurrence.

    Unless they are given, the share is that of the places, and the severity follows from the
    likely gain: the share times `saving`.
    """

    places: Sequence[Sequence[Op]]
    message: str
    fix: str
    severity: Severity | None = None
    share: float | None = None
    saving: float = 0
    """How much of the time that it touches its fix is likely to save on this device, 0 to 1."""


def each(ops: Iterable[Op]) -> list[list[Op]]:
    """One place for each operator."""
    return [[op] for op in ops]
