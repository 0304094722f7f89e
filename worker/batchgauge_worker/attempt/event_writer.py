"""Stores a job's events as they arrive, on a thread of its own.

The supervisor must keep watching the child through a database outage, so nothing here blocks it.
The backlog is bounded: points and the log have limits, and other events replace older ones.
"""

import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Self

from batchgauge.audit import Audit
from batchgauge.protocol import AuditEvent, Event, FactsEvent, PointEvent, StageEvent
from batchgauge.report import Facts
from batchgauge_store.queue.attempts import Attempt
from batchgauge_worker.shutdown import Shutdown

_MAX_WAITING_STAGES = 100
_LOG_EVERY_S = 0.5


class EventWriter:
    """Leaving the block waits until every event is stored, and raises any write's error."""

    def __init__(
        self, attempt: Attempt, shutdown: Shutdown, complete: Callable[[Facts], Facts]
    ) -> None:
        self.facts = Facts()
        """The newest, as the child sent them."""
        self.failure: Exception | None = None
        self._attempt = attempt
        self._shutdown = shutdown
        self._complete = complete
        self._changed = threading.Condition()
        self._closing = False
        self._unsaved_facts: Facts | None = None
        self._unsaved_audit: Audit | None = None
        self._steps: deque[StageEvent | PointEvent] = deque()
        self._log = bytearray()
        self._log_due = time.monotonic() + _LOG_EVERY_S
        self._thread = threading.Thread(target=self._run, name="event-writer", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify()
        self._thread.join()
        if self.failure:
            raise self.failure

    def add_event(self, event: Event) -> None:
        with self._changed:
            if isinstance(event, FactsEvent):
                self.facts = self._unsaved_facts = event.facts
            elif isinstance(event, AuditEvent):
                self._unsaved_audit = event.audit
            elif isinstance(event, StageEvent | PointEvent):
                behind = len(self._steps) > _MAX_WAITING_STAGES
                if behind and isinstance(self._steps[-1], StageEvent):
                    self._steps.pop()
                self._steps.append(event)
            self._changed.notify()

    def save_facts_again(self) -> None:
        """For when `complete` has more to add."""
        with self._changed:
            self._unsaved_facts = self.facts
            self._changed.notify()

    def add_log(self, data: bytes) -> None:
        with self._changed:
            self._log += data

    def _run(self) -> None:
        try:
            while write := self._next_write():
                self._shutdown.retry_until_database_returns(write)
        except Exception as error:
            self.failure = error

    def _next_write(self) -> Callable[[], None] | None:
        with self._changed:
            while not (write := self._take()) and not self._closing:
                self._changed.wait(_LOG_EVERY_S)
            return write

    def _take(self) -> Callable[[], None] | None:
        # Facts go first, because a point means little without its sample's shapes.
        if facts := self._unsaved_facts:
            self._unsaved_facts = None
            return partial(self._attempt.save_facts, self._complete(facts))
        if self._log and (self._closing or time.monotonic() >= self._log_due):
            data, self._log = bytes(self._log), bytearray()
            self._log_due = time.monotonic() + _LOG_EVERY_S
            return partial(self._attempt.append_log, data)
        if self._steps:
            step = self._steps.popleft()
            if isinstance(step, PointEvent):
                return partial(self._attempt.save_point, step.point)
            return partial(self._attempt.save_stage, step.stage, step.progress)
        if audit := self._unsaved_audit:
            self._unsaved_audit = None
            return partial(self._attempt.save_audit, audit)
        return None
