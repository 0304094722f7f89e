"""Background maintenance: requeue the jobs of lost workers, and delete expired data."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from batchgauge.job import JobError
from batchgauge_store.blobs import collection
from batchgauge_store.db import tables
from batchgauge_store.db.database import now
from batchgauge_store.errors import Unavailable
from batchgauge_store.queue import jobs, transitions, workers
from batchgauge_store.store import Store
from batchgauge_store.webhooks.sender import Sender, forget_old

log = logging.getLogger(__name__)

_WORKER_LOST = JobError(
    code="worker_lost",
    message="The job's worker stopped answering.",
    hint="See the workers' logs. A model that crashes its host does so on every attempt.",
)


class LeaseReaper:
    """Requeues expired leases, but only after a full lease of unbroken contact with the database.

    Workers cannot renew during an outage, so right after one every healthy lease looks expired.
    """

    def __init__(self, store: Store, clock: Callable[[], float] = time.monotonic) -> None:
        self._store = store
        self._clock = clock
        self._lease_s = store.settings.lease_s
        self._contact_began = self._last_contact = float("-inf")
        self.interval_s = min(self._lease_s / 6, 2)

    def __call__(self) -> None:
        try:
            while job := self._requeue_one():
                workers.wake_for(self._store, job.device_kind, job.gpu)
        except Unavailable:
            self._last_contact = float("-inf")
            raise

    def _requeue_one(self) -> transitions.JobRow | None:
        with self._store.database.write() as connection:
            if not self._in_contact_for_a_lease():
                return None
            workers.announce_lost(self._store, connection)
            expired = (tables.IS_RUNNING, tables.jobs.c.lease_ends_at < now(connection))
            job = transitions.locked(connection, *expired, skip_locked=True)
            return job and transitions.interrupt(self._store, connection, job, _WORKER_LOST)

    def _in_contact_for_a_lease(self) -> bool:
        moment = self._clock()
        # A long gap is an outage too: the database hung, or this host slept.
        if moment - self._last_contact > self._lease_s / 2:
            self._contact_began = moment
        self._last_contact = moment
        return moment - self._contact_began >= self._lease_s


def tidy(store: Store) -> None:
    """Apply the retention period and collect files. Only for a process that has the artifacts."""
    store.folder.remove_abandoned()
    if days := store.settings.retention_days:
        while deleted := jobs.delete_expired(store, timedelta(days=days)):
            log.info("Deleted %d jobs that ended over %g days ago.", deleted, days)
    collection.collect(store)
    workers.forget_silent(store)
    forget_old(store)
    if store.database.reserve:
        store.database.reserve.refill()


@contextmanager
def run_maintenance(store: Store, *, tidying: bool = False) -> Iterator[None]:
    """Requeue expired leases, on a thread. The API also tidies, and sends the webhooks."""
    leases = LeaseReaper(store)
    chores: list[tuple[Callable[[], None], float]] = [(leases, leases.interval_s)]
    stop = threading.Event()
    if tidying:
        sender = Sender(store, stop)
        chores += [(lambda: tidy(store), 2 * store.settings.lease_s), (sender, sender.interval_s)]
    threads = [threading.Thread(target=_repeat, args=(*c, stop), daemon=True) for c in chores]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join(timeout=5)


def _repeat(chore: Callable[[], None], interval_s: float, stop: threading.Event) -> None:
    while not stop.is_set():
        try:
            chore()
        except Unavailable as outage:
            log.debug("Upkeep waits: %s", outage.message)
        except Exception:
            log.exception("Maintenance failed, and will be retried.")
        stop.wait(interval_s)
