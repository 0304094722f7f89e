"""The thread that keeps the worker and its lease alive, and notices a cancelled job."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from batchgauge_store.errors import AttemptOver, Unavailable
from batchgauge_store.queue import workers
from batchgauge_store.queue.attempts import Attempt
from batchgauge_store.queue.workers import WorkerStatus
from batchgauge_store.store import Store
from batchgauge_worker.shutdown import Shutdown

log = logging.getLogger(__name__)

_TICK_S = 0.4


class Heartbeat:
    """Publishes `status` a few times in each lease, and within a tick of any change to it."""

    def __init__(
        self, store: Store, status: WorkerStatus, shutdown: Shutdown, health_file: Path | None
    ) -> None:
        self._store = store
        self._status = status
        self._shutdown = shutdown
        self._health_file = health_file
        self._interval_s = min(store.settings.lease_s / 5, 10)
        self._held: tuple[Attempt, threading.Event] | None = None
        self._published: WorkerStatus | None = None
        self._due = 0.0
        self._publishing = threading.Lock()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="heartbeat", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._thread.join()
        self._status.state = "stopped"
        with suppress(Unavailable):
            self.publish()

    @contextmanager
    def holding(self, attempt: Attempt) -> Iterator[threading.Event]:
        """Renews the attempt's lease. The event is set once the job is no longer this worker's."""
        over = threading.Event()
        self._held = attempt, over
        try:
            yield over
        finally:
            self._held = None

    def publish(self) -> None:
        with self._publishing:
            status = self._status.model_copy()
            if self._shutdown.requested and status.state != "stopped":
                status.state = "draining"
            if status == self._published and time.monotonic() < self._due:
                return
            workers.heartbeat(self._store, status)
            self._published, self._due = status, time.monotonic() + self._interval_s
        if self._health_file and status.state != "starting":
            self._health_file.touch()

    def _run(self) -> None:
        renewal_due = 0.0
        while not self._closed.wait(min(_TICK_S, self._interval_s)):
            try:
                renew = time.monotonic() >= renewal_due
                self._look_after_attempt(renew=renew)
                if renew:
                    renewal_due = time.monotonic() + self._interval_s
                self.publish()
            except Unavailable:
                continue
            except Exception:
                log.exception("A heartbeat failed, and will be tried again.")

    def _look_after_attempt(self, *, renew: bool) -> None:
        if held := self._held:
            attempt, over = held
            try:
                attempt.renew() if renew else attempt.check()
            except AttemptOver:
                over.set()
