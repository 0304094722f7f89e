"""Graceful shutdown, and sleeps and retries that it can interrupt."""

import logging
import math
import queue
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import tenacity

from batchgauge_store.errors import Refused, Unavailable

log = logging.getLogger(__name__)

T = TypeVar("T")

_MOST_REFUSALS = 5


class Shutdown:
    """`request` and `wake` are safe in a signal handler, where a lock could deadlock."""

    def __init__(self, drain_timeout_s: float | None) -> None:
        self.requested = False
        self._drain_timeout_s = math.inf if drain_timeout_s is None else drain_timeout_s
        self._deadline = math.inf
        self._wakeups: queue.SimpleQueue[None] = queue.SimpleQueue()

    @property
    def overdue(self) -> bool:
        """The drain timeout has passed, so the running job must be requeued."""
        return time.monotonic() >= self._deadline

    def request(self, *, at_once: bool = False) -> None:
        """A second request does not wait for the job."""
        timeout_s = 0 if at_once or self.requested else self._drain_timeout_s
        self._deadline = min(self._deadline, time.monotonic() + timeout_s)
        self.requested = True
        self.wake()

    def wake(self) -> None:
        if self._wakeups.empty():
            self._wakeups.put(None)

    def sleep(self, seconds: float) -> None:
        """Ends early on a wake-up, also on one that came since the last sleep."""
        log.debug("The worker sleeps for up to %g s.", seconds)
        with suppress(queue.Empty):
            self._wakeups.get(timeout=seconds)

    def retry_until_database_returns(self, write: Callable[[], T]) -> T:
        """Waits out an outage, until a shutdown's drain timeout has passed.

        A write that the database keeps refusing is given up, since the job holds a device.
        """
        refusals = 0

        def gives_up(state: tenacity.RetryCallState) -> bool:
            nonlocal refusals
            refusals += bool(state.outcome and isinstance(state.outcome.exception(), Refused))
            return self.overdue or refusals == _MOST_REFUSALS

        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Unavailable),
            stop=gives_up,
            wait=tenacity.wait_exponential(multiplier=0.05, max=1),
            reraise=True,
        )(write)
