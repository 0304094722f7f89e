"""The worker's main loop: lock the device, claim a job, run it."""

import logging
import time
from dataclasses import dataclass, field
from pathlib import Path

from batchgauge_store.errors import Unavailable
from batchgauge_store.queue import attempts
from batchgauge_store.queue.workers import WorkerStatus
from batchgauge_store.store import Store
from batchgauge_worker.attempt.run import Execution
from batchgauge_worker.attempt.transfers import Artifacts
from batchgauge_worker.devices import device_lock
from batchgauge_worker.heartbeat import Heartbeat
from batchgauge_worker.launcher.folders import disk_is_full
from batchgauge_worker.launcher.supervisor import Supervisor
from batchgauge_worker.sandbox import describe_gaps
from batchgauge_worker.settings import WorkerSettings
from batchgauge_worker.shutdown import Shutdown

log = logging.getLogger(__name__)

_RETRY_S = 0.25


class _CannotClaim(Exception):
    """Why no job can be claimed for the moment."""


@dataclass
class ClaimLoop:
    store: Store
    settings: WorkerSettings
    status: WorkerStatus
    supervisor: Supervisor
    artifacts: Artifacts
    heartbeat: Heartbeat
    shutdown: Shutdown
    lock_dir: Path
    _shared_since: float | None = field(default=None, init=False)

    def run(self) -> None:
        obstacle = None
        while not self.shutdown.requested:
            try:
                worked = self._claim_and_run()
            except (_CannotClaim, Unavailable) as reason:
                if str(reason) != obstacle:
                    log.warning("The worker is waiting. %s", reason)
                obstacle = str(reason)
                self.shutdown.sleep(1 if isinstance(reason, Unavailable) else _RETRY_S)
                continue
            obstacle = None
            if not worked:
                self.shutdown.sleep(self.settings.poll_interval_s)

    def _claim_and_run(self) -> bool:
        """Whether a job was run."""
        with device_lock(self.supervisor.device, self.lock_dir) as lock:
            if lock is None:
                raise _CannotClaim("Another worker, or the child of one, holds the device.")
            self._get_ready()
            attempt = None if self.shutdown.requested else attempts.claim(self.store, self.status)
            if attempt is None:
                return False
            with self.heartbeat.holding(attempt) as over:
                sound = Execution(
                    attempt, self.status, self.supervisor, self.artifacts, self.shutdown, over, lock
                ).run()
        if not sound and not self.shutdown.requested:
            # Let a healthier worker take the job, rather than use up its attempts here.
            time.sleep(min(self.settings.poll_interval_s, 2))
        return True

    def _get_ready(self) -> None:
        """Runs under the device's lock, so that importing torch disturbs no one's measurement."""
        if disk_is_full(self.supervisor.folder):
            raise _CannotClaim("Its disk is full.")
        if not self.supervisor.ready:
            if self.supervisor.device.is_taken():
                raise _CannotClaim("Another process holds its GPU, which allows only one.")
            self.supervisor.start()
            self._announce()
        self._wait_for_others()

    def _announce(self) -> None:
        self.status.versions = self.supervisor.versions
        self.status.isolation = self.supervisor.isolation
        self.status.state = "idle"
        log.info("The worker is ready.", extra={"device_id": self.status.device_id})
        if self.settings.sandbox == "off":
            log.warning("The sandbox is off: a model can do all that this worker can.")
        elif gaps := describe_gaps(self.status.isolation):
            log.warning("The sandbox is incomplete: %s.", gaps)
        self.heartbeat.publish()

    def _wait_for_others(self) -> None:
        """No child of ours is alive now, so whatever NVML lists is someone else's."""
        self.status.other_processes = self.supervisor.device.processes()
        if not self.status.other_processes:
            self._shared_since = None
            return
        # Counted from when they appeared, so that a permanent one delays only the first job.
        self._shared_since = self._shared_since or time.monotonic()
        if time.monotonic() - self._shared_since < self.settings.gpu_wait_s:
            raise _CannotClaim("Other processes are on its GPU.")
