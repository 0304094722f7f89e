"""Read and relabel the Chrome traces that torch's profiler writes. Their times are in µs."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from batchgauge_profiling.graph.ops import Op
from batchgauge_profiling.graph.reader import RANGE_PREFIX

PASS_RANGE = "profiled pass"

Event = Mapping[str, Any]

# On a GPU each range is repeated as a "gpu_user_annotation", which must not count twice.
_HOST_RANGES = ("user_annotation", "cpu_op")
_LAUNCHES = ("cuda_runtime", "cuda_driver")
_DEVICE_WORK = ("kernel", "gpu_memcpy", "gpu_memset")


@dataclass(frozen=True)
class PassTimes:
    """`on_device` tells a GPU's busy time from the host's elapsed time."""

    total_ms: float
    op_ms: Mapping[int, float]
    on_device: bool = False


def read_pass(events: Sequence[Event]) -> PassTimes:
    """The time of each operator in the trace's PASS_RANGE: on the device, if that did any work."""
    ranges = _spans(events, _HOST_RANGES)
    whole = next((event for event in ranges if event["name"] == PASS_RANGE), None)
    if whole is None:
        raise ValueError("The profiler recorded nothing. Is another profiler running?")
    ops = sorted(
        (e for e in ranges if e["name"].startswith(RANGE_PREFIX) and _starts_in(e, whole)), key=_end
    )
    if not ops:
        return PassTimes(whole["dur"] / 1000, {})
    return _device_times(events, whole, ops) or _host_times(ops)


def relabel(events: Iterable[Event], ops: Iterable[Op]) -> list[Event]:
    """Give the operators' ranges their layers' names, shapes and source lines."""
    by_range = {f"{RANGE_PREFIX}{op.index}": op for op in ops}

    def labelled(event: Event) -> Event:
        op = by_range.get(event.get("name", ""))
        if op is None:
            return event
        details = {
            "operator": op.name,
            "module": op.place.module_type,
            "source": op.place.source,
            "input shapes": [tensor.shape for tensor in op.tensors()],
            "flops": op.flops // op.calls,
        }
        return {**event, "name": op.layer, "args": {**event.get("args", {}), **details}}

    return [labelled(event) for event in events]


def _host_times(ops: Sequence[Event]) -> PassTimes:
    """An operator is also charged for the interpreter's work of preparing its arguments."""
    op_ms: dict[int, float] = defaultdict(float)
    start = previous_end = min(event["ts"] for event in ops)
    for event in ops:
        op_ms[_index(event)] += (_end(event) - previous_end) / 1000
        previous_end = _end(event)
    return PassTimes((previous_end - start) / 1000, dict(op_ms))


def _device_times(events: Sequence[Event], whole: Event, ops: Sequence[Event]) -> PassTimes | None:
    """Kernels run later than their operators, so each is traced back through its launch."""
    launched_at = {
        correlation: time
        for correlation, time in _launch_times(events)
        if correlation is not None and whole["ts"] <= time <= _end(whole)
    }
    work = [event for event in _spans(events, _DEVICE_WORK) if _correlation(event) in launched_at]
    if not work:
        return None
    ends = [_end(event) for event in ops]
    op_ms: dict[int, float] = defaultdict(float)
    for event in work:
        position = bisect_left(ends, launched_at[_correlation(event)])
        if position < len(ops):
            op_ms[_index(ops[position])] += event["dur"] / 1000
    return PassTimes(_busy_time(work) / 1000, dict(op_ms), on_device=True)


def _launch_times(events: Sequence[Event]) -> Iterator[tuple[object, float]]:
    """A launch is dated by its own time, and not by the caller that its "External id" names.

    Some profilers put CUDA's own number there, which an unrelated operator may also bear. So only
    a caller that encloses the launch can be trusted, and that one tells nothing new.
    """
    for launch in _spans(events, _LAUNCHES):
        yield _correlation(launch), launch["ts"] + launch["dur"] / 2


def _busy_time(work: Iterable[Event]) -> float:
    """Work that overlaps on several streams counts once."""
    busy, covered_until = 0.0, float("-inf")
    for event in sorted(work, key=lambda event: event["ts"]):
        busy += max(_end(event) - max(event["ts"], covered_until), 0)
        covered_until = max(covered_until, _end(event))
    return busy


def _spans(events: Iterable[Event], categories: tuple[str, ...]) -> list[Event]:
    return [event for event in events if event.get("ph") == "X" and event.get("cat") in categories]


def _starts_in(event: Event, span: Event) -> bool:
    return bool(span["ts"] <= event["ts"] <= _end(span))


def _end(event: Event) -> float:
    return float(event["ts"] + event["dur"])


def _index(event: Event) -> int:
    return int(event["name"].removeprefix(RANGE_PREFIX))


def _correlation(event: Event) -> object:
    return event.get("args", {}).get("correlation")
