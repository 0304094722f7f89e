"""Runs one attempt at a job: fetch inputs, run the child, store its output, end the job."""

import errno
import logging
import os
import threading
from dataclasses import dataclass, field
from functools import partial

from batchgauge.job import GpuProcess, JobError
from batchgauge.protocol import Event, Upload
from batchgauge.report import Facts, Notice
from batchgauge_store.errors import AttemptOver, Refused, Unavailable
from batchgauge_store.queue.attempts import Attempt
from batchgauge_store.queue.workers import WorkerStatus
from batchgauge_worker.attempt.event_writer import EventWriter
from batchgauge_worker.attempt.output_files import OutputFiles
from batchgauge_worker.attempt.transfers import Artifacts
from batchgauge_worker.launcher.child_process import WorkerError
from batchgauge_worker.launcher.folders import disk_is_full
from batchgauge_worker.launcher.supervisor import STOPPED, Supervisor
from batchgauge_worker.shutdown import Shutdown

log = logging.getLogger(__name__)

_DISK_FULL = ("disk_full", "The worker's disk is full.", "Free some space in its data folder.")
_WORKER_STOPPED = JobError(code="worker_stopped", message="The job's worker was told to stop.")


class _DrainTimeout(Exception):
    """The worker is stopping, and can wait for the job no longer."""


@dataclass
class Execution:
    attempt: Attempt
    worker: WorkerStatus
    supervisor: Supervisor
    artifacts: Artifacts
    shutdown: Shutdown
    over: threading.Event
    """Set when the job was cancelled or given to another worker."""
    device_lock: int
    _warnings: list[Notice] = field(default_factory=list, init=False)

    def run(self) -> bool:
        """Ends the job, or requeues it. Returns False if the worker itself was at fault."""
        context = {"job_id": self.attempt.job_id, "attempt": self.attempt.number}
        log.info("The job has started.", extra=context)
        try:
            error = self._profile()
            self.shutdown.retry_until_database_returns(partial(self.attempt.finish, error))
            log.info("The job has ended.", extra=context | ({"code": error.code} if error else {}))
        except AttemptOver:
            log.info("The job was cancelled, or given to another worker.", extra=context)
        except _DrainTimeout:
            self.shutdown.retry_until_database_returns(
                partial(self.attempt.release, _WORKER_STOPPED, fault=False)
            )
        except Exception as error:
            if isinstance(error, Unavailable) and not isinstance(error, Refused):
                raise  # The worker is stopping in an outage. The lease will run out.
            if not isinstance(error, WorkerError | Refused):
                log.exception("The worker failed.", extra=context)
            self.shutdown.retry_until_database_returns(
                partial(self.attempt.release, _as_fault(error))
            )
            return False
        finally:
            self.supervisor.clean()
        return True

    def _profile(self) -> JobError | None:
        attempt = self.attempt
        wanted = {
            attempt.package,
            *attempt.samples,
            *attempt.dataset,
            *filter(None, [attempt.baseline]),
        }
        paths = self.artifacts.fetch(wanted, self._check)
        uploads = {sha256: Upload(path=path, sha256=sha256) for sha256, path in paths.items()}
        files = OutputFiles(attempt, self.supervisor, self.artifacts, self.shutdown, self._check)

        def complete(facts: Facts) -> Facts:
            return files.listed_in(self._complete(facts))

        with (
            EventWriter(attempt, self.shutdown, complete) as writer,
            files.storing_early(on_stored=writer.save_facts_again) as store_named_files,
        ):

            def on_event(event: Event) -> None:
                writer.add_event(event)
                store_named_files(event)

            error = self.supervisor.run(
                attempt.config,
                uploads[attempt.package],
                samples=[
                    uploads[sample].model_copy(update={"name": name})
                    for sample, name in zip(attempt.samples, attempt.sample_names, strict=True)
                ],
                dataset=[uploads[file] for file in attempt.dataset],
                baseline=uploads[attempt.baseline] if attempt.baseline else None,
                on_event=on_event,
                on_log=writer.add_log,
                should_stop=lambda: bool(
                    self.over.is_set() or self.shutdown.overdue or writer.failure
                ),
                device_lock=self.device_lock,
            )
            # Check now: with a full disk, the writes may block until space is freed.
            if error and error is not STOPPED and self._lacked_room(error):
                raise WorkerError(*_DISK_FULL)
        if error is STOPPED:
            self._check()

        self._warn_of(self.worker.other_processes or self.supervisor.device.processes())
        self._warnings += files.store_rest(writer.facts)
        facts = complete(writer.facts)
        self.shutdown.retry_until_database_returns(partial(attempt.save_facts, facts))
        return error

    def _check(self) -> None:
        if self.over.is_set():
            raise AttemptOver(self.attempt.job_id, self.attempt.number)
        if self.shutdown.overdue:
            raise _DrainTimeout

    def _lacked_room(self, error: JobError) -> bool:
        if error.code == "disk_limit":
            return False
        return os.strerror(errno.ENOSPC) in error.message or disk_is_full(self.supervisor.folder)

    def _complete(self, facts: Facts) -> Facts:
        """Adds what the child cannot know or be trusted with."""
        environment = facts.environment.model_copy(
            update={
                "host": self.worker.host,
                "isolation": self.worker.isolation,
                "device_kind": self.worker.device_kind,
                "device_id": self.worker.device_id,
                "device_name": facts.environment.device_name or self.worker.device_name,
                "versions": facts.environment.versions or self.worker.versions,
            }
        )
        warnings = [*facts.warnings, *self._warnings]
        return facts.model_copy(update={"environment": environment, "warnings": warnings})

    def _warn_of(self, others: list[GpuProcess]) -> None:
        if others:
            pids = ", ".join(str(process.pid) for process in others)
            message = (
                f"Other processes were on the GPU (pid {pids}), so the timings may be too slow. "
                "Stop them and run the job again."
            )
            self._warnings.append(Notice(code="gpu_shared", message=message))


def _as_fault(error: Exception) -> JobError:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        error = WorkerError(*_DISK_FULL)
    if isinstance(error, WorkerError | Refused):
        return JobError.of(error)
    return JobError(
        code="worker_fault",
        message=f"The worker failed with {type(error).__name__}.",
        hint="The worker's log has the details, under the job's id.",
    )
