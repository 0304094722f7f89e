"""Whether the worker has been told to stop, and the waits that end when it is."""

import math
import queue
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import tenacity

from batchgauge_store.errors import Unavailable

T = TypeVar("T")


class Shutdown:
    """`request` and `wake` are safe in a signal handler, where a lock could deadlock."""

    def __init__(self, drain_timeout_s: float | None) -> None:
        self.requested = False
        self._drain_timeout_s = math.inf if drain_timeout_s is None else drain_timeout_s
        self._deadline = math.inf
        self._bell: queue.SimpleQueue[None] = queue.SimpleQueue()

    @property
    def overdue(self) -> bool:
        """The running job has had its time, and must be given back."""
        return time.monotonic() >= self._deadline

    def request(self, *, at_once: bool = False) -> None:
        """A second request does not wait for the job."""
        patience_s = 0 if at_once or self.requested else self._drain_timeout_s
        self._deadline = min(self._deadline, time.monotonic() + patience_s)
        self.requested = True
        self.wake()

    def wake(self) -> None:
        if self._bell.empty():
            self._bell.put(None)

    def sleep(self, seconds: float) -> None:
        """Ends early on a wake-up, also on one that came since the last sleep."""
        with suppress(queue.Empty):
            self._bell.get(timeout=seconds)

    def persist(self, write: Callable[[], T]) -> T:
        """Only a shutdown whose drain timeout has passed gives up."""
        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Unavailable),
            stop=lambda _: self.overdue,
            wait=tenacity.wait_exponential(multiplier=0.05, max=1),
            reraise=True,
        )(write)
