"""Compare each operator's time with the least that the device's peaks allow."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from batchgauge.report import Layer
from batchgauge.roofline import Bound, Peaks, Roofline
from batchgauge_profiling.graph.flops import product_of
from batchgauge_profiling.graph.ops import Op, TensorInfo

_LOOKUPS = frozenset({"embedding", "gather", "index", "index_select", "slice"})
"""They read only as much as they give."""
_MAY_DO_NOTHING = frozenset({"to", "type_as", "contiguous", "reshape", "flatten"})
_BYTE_TYPES = frozenset({"int8", "uint8", "qint8", "quint8"})


@dataclass(frozen=True)
class _Cost:
    """One operator's time as measured, and at each of the device's limits."""

    time_ms: float | None
    compute_ms: float | None
    """None for arithmetic in a dtype that has no peak."""
    memory_ms: float
    launch_ms: float

    @property
    def bound(self) -> Bound:
        limits: dict[Bound, float] = {
            "compute": float("inf") if self.compute_ms is None else self.compute_ms,
            "memory": self.memory_ms,
            "launches": self.launch_ms,
        }
        return max(limits, key=limits.__getitem__)

    @property
    def least_ms(self) -> float:
        """Caches and fusion spare memory traffic, so that never counts for more than it took."""
        memory_ms = self.memory_ms if self.time_ms is None else min(self.memory_ms, self.time_ms)
        return max(self.compute_ms or 0, memory_ms)


class PassCosts:
    """A profiled pass, against a device's peaks.

    `op_ms` is None where the times are not the device's own. `tf32` names the families of
    products that use it.
    """

    def __init__(
        self,
        ops: Iterable[Op],
        op_ms: Mapping[int, float] | None,
        peaks: Peaks,
        tf32: Collection[str] = (),
    ) -> None:
        self._peaks, self._tf32 = peaks, tf32
        self._costs: dict[str, list[_Cost]] = defaultdict(list)
        for op in ops:
            if op.outputs or op.arguments:  # Nothing is known of a kernel that a runtime added.
                time_ms = None if op_ms is None else op_ms.get(op.index, 0.0)
                self._costs[op.layer].append(self._cost(op, time_ms))

    def of_layer(self, layer: Layer) -> Layer:
        costs = self._costs.get(layer.path, [])
        if not any(cost.time_ms for cost in costs) or _lacks_peak(costs):
            return layer
        share = sum(cost.least_ms for cost in costs) / layer.time_ms
        return layer.model_copy(update={"roofline_share": share, "bound": _bound(costs)})

    def of_call(self, time_ms: float, idle_ms: float = 0) -> Roofline:
        """`idle_ms` is how long a GPU waited for the host."""
        costs = [cost for own in self._costs.values() for cost in own]
        return Roofline(
            share=None if _lacks_peak(costs) else sum(cost.least_ms for cost in costs) / time_ms,
            bound=_bound(costs, idle_ms / time_ms),
            time_ms=time_ms,
            peaks=self._peaks,
        )

    def _cost(self, op: Op, time_ms: float | None) -> _Cost:
        peaks = self._peaks
        memory_ms = 1000 * op.calls * _moved_bytes(op) / peaks.bytes_per_s
        if op.kind in _MAY_DO_NOTHING:
            # The graph does not say whether it copied, but its time does.
            memory_ms *= (time_ms or 0) > memory_ms / 2
        elif op.is_view or op.kind == "dropout":
            memory_ms = 0
        compute_ms: float | None = 0
        if op.flops:
            rate = peaks.flops_per_s.get(self._precision(op))
            compute_ms = 1000 * op.flops / rate if rate else None
        return _Cost(time_ms, compute_ms, memory_ms, op.calls * peaks.launch_ms)

    def _precision(self, op: Op) -> str:
        if "quantized" in op.name or any(t.dtype in _BYTE_TYPES for t in op.tensors()):
            return "int8"
        dtype, product = op.outputs[0].dtype, product_of(op)  # The output shows autocast's choice.
        return "tf32" if dtype == "float32" and product and product.family in self._tf32 else dtype


def _lacks_peak(costs: Iterable[_Cost]) -> bool:
    return any(cost.compute_ms is None for cost in costs)


def _bound(costs: Sequence[_Cost], idle_share: float = 0) -> Bound:
    times: dict[Bound, float] = {"launches": 0, "memory": 0, "compute": 0}
    for cost in costs:
        times[cost.bound] += cost.least_ms if cost.time_ms is None else cost.time_ms
    busy_ms = sum(times.values()) or 1
    shares = {bound: (1 - idle_share) * time_ms / busy_ms for bound, time_ms in times.items()}
    shares["launches"] += idle_share
    return max(shares, key=shares.__getitem__)


def _moved_bytes(op: Op) -> int:
    """Each input and weight is read once, and each output is written once."""
    written = sum(map(_size, op.outputs))
    if not written:
        return 0
    return written + (written if op.kind in _LOOKUPS else sum(map(_size, op.tensors())))


def _size(tensor: TensorInfo) -> int:
    bits = re.search(r"\d+", tensor.dtype)
    return tensor.numel * (int(bits[0]) if bits else 8) // 8
