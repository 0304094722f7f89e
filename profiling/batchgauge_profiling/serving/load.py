"""Open-loop load. Every request's time is fixed beforehand, and its latency counts from then.

No thread sends the requests, so none can fall behind or take a core from the model. A free instance
locks the queue, waits until the batcher would start it, and takes what is due by the clock.
"""

import fcntl
import os
import struct
import time
from bisect import bisect_left
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from batchgauge_profiling.serving.costs import Call
from batchgauge_profiling.serving.traffic import Batcher, Floats, Traffic

MOST_RATE = 100_000
"""Requests a second. A run lasts seconds, and every instance holds each request's time."""
_HOPELESS = 0.1
"""A run stops once this share of its requests was late."""
_QUEUE = struct.Struct("qqd")
"""The first request that nobody has taken, how many were late, and when the run starts."""
_LEAD_S = 0.02


@dataclass(frozen=True)
class Load:
    traffic: Traffic
    batcher: Batcher
    limit_s: float
    queue: Path
    """A file that holds the queue's state, since instances may be threads or processes."""

    def reset(self) -> None:
        self.queue.write_bytes(_QUEUE.pack(0, 0, 0))

    def serve(
        self,
        run: Callable[[int, int], object],
        clock: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], None] = time.sleep,
    ) -> list[Call]:
        """One instance's part. `run` takes a shape and a batch size, and returns when done."""
        calls: list[Call] = []
        due, newly_late, free_at = self.traffic.due, 0, 0.0
        with self.queue.open("r+b", buffering=0) as file:
            queue = file.fileno()
            while True:
                fcntl.flock(queue, fcntl.LOCK_EX)
                first, late, began = _QUEUE.unpack(os.pread(queue, _QUEUE.size, 0))
                late, began = late + newly_late, began or clock() + _LEAD_S
                if first == len(due) or late > _HOPELESS * len(due):
                    os.pwrite(queue, _QUEUE.pack(first, late, began), 0)
                    return calls
                ready = self.batcher.ready_at(self.traffic, first)
                if (wait := began + ready - clock()) > 0:
                    sleep(wait)
                size, shape = self.batcher.take(self.traffic, first, clock() - began)
                os.pwrite(queue, _QUEUE.pack(first + size, late, began), 0)
                fcntl.flock(queue, fcntl.LOCK_UN)
                run(shape, size)
                end = clock() - began
                calls.append(Call(first, size, shape, max(ready, free_at), end))
                free_at = end
                newly_late = bisect_left(due, end - self.limit_s, first, first + size) - first


def latencies_of(traffic: Traffic, calls: Iterable[Call]) -> Floats:
    """In seconds. What a stopped run left in its queue counts with its wait until then."""
    _, sizes, _, _, ends = zip(*sorted(calls), strict=True)
    answered, due = np.repeat(ends, sizes), np.array(traffic.due)
    left = due[len(answered) :]
    return np.concatenate([answered - due[: len(answered)], max(ends) - left[left < max(ends)]])
