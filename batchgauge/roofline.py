"""A device's measured peaks, and how near a model comes to them."""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from batchgauge.record import Record

Bound = Literal["compute", "memory", "launches"]


class Peaks(Record):
    """The most that a worker got from its device, when it started."""

    flops_per_s: dict[str, float] = Field(
        description="Of large products, by dtype. `tf32` is float32 on Tensor Cores."
    )
    bytes_per_s: float = Field(description="Read plus written, on a buffer of 128 MiB or more.")
    launch_ms: float = Field(description="How long the host takes to start one operator.")
    threads: int | None = Field(None, description="That they hold for. Null on a GPU.")
    scaled: bool = Field(False, description="Worked out from other numbers of threads.")


class Roofline(Record):
    share: float | None = Field(
        description="The least time that the peaks allow, over `time_ms`. Null if a dtype has none."
    )
    bound: Bound = Field(description="What limits the largest part of that time.")
    time_ms: float = Field(description="The measured call, or else the profiled pass.")
    peaks: Peaks


def peaks_for(measured: Sequence[Peaks], threads: int) -> Peaks | None:
    """`measured` holds a GPU's peaks, or a CPU's on one thread and on all.

    Between those, each thread adds as much as the first, up to what all of them reach.
    """
    if exact := next((peaks for peaks in measured if peaks.threads in (None, threads)), None):
        return exact
    if not measured:
        return None
    one, every = measured[0], measured[-1]
    return Peaks(
        flops_per_s={
            dtype: min(threads * rate, every.flops_per_s[dtype])
            for dtype, rate in one.flops_per_s.items()
        },
        bytes_per_s=min(threads * one.bytes_per_s, every.bytes_per_s),
        launch_ms=one.launch_ms,
        threads=threads,
        scaled=True,
    )
