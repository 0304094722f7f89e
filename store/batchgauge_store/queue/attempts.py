"""Claiming a job, and a worker's writes to it. The attempt number is a fencing token.

After `Unavailable`, repeat the call: a write whose answer was lost does no harm a second time.
"""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta

import sqlalchemy as sa
from pydantic import ValidationError

from batchgauge.audit import Audit
from batchgauge.config.schema import Config
from batchgauge.errors import InputError
from batchgauge.job import JobError
from batchgauge.quoting import quoted
from batchgauge.report import Facts, File, Point
from batchgauge_store.blobs import artifacts
from batchgauge_store.db.database import lock, now, upsert
from batchgauge_store.db.tables import (
    IS_QUEUED,
    IS_RUNNING,
    documents,
    job_files,
    jobs,
    log_chunks,
    points,
)
from batchgauge_store.errors import AttemptOver
from batchgauge_store.queue import fairness, transitions
from batchgauge_store.queue.jobs import input_files
from batchgauge_store.queue.transitions import JobRow
from batchgauge_store.queue.workers import WorkerStatus, wake_for
from batchgauge_store.results import history, outcomes
from batchgauge_store.store import Store

MAX_EVENTS = 25_000
"""Caps a job's progress events. Changes of status are always stored."""

_FORGOTTEN = JobError(
    code="worker_lost",
    message="The worker lost track of the job.",
    hint="Submit it again, and see the worker's log.",
)
_NOTHING_MEASURED = JobError(
    code="nothing_measured",
    message="The job ended without measuring a point.",
    hint="The report gives a reason for each runner and point.",
)


def claim(store: Store, worker: WorkerStatus) -> "Attempt | None":
    """Start the next job that fits. None when there is none, or the device has one already."""
    while True:
        with store.database.write() as connection:
            # Claims are serialised: the fair order depends on the previous claim.
            lock(connection, f"claim:{worker.device_kind}")
            occupant = transitions.locked(
                connection, IS_RUNNING, jobs.c.device_id == worker.device_id
            )
            if occupant and occupant.worker_id != worker.id:
                return None
            if occupant:  # This worker's last claim was committed, but the reply was lost.
                transitions.interrupt(store, connection, occupant, _FORGOTTEN)
                continue
            job_id = fairness.next_job(store, connection, worker, now(connection))
            if job_id is None:
                return None
            job = transitions.locked(connection, jobs.c.id == job_id, IS_QUEUED)
            if job is None:  # Cancelled just now.
                continue
            job = transitions.start(store, connection, job, worker)
            try:
                config = Config.model_validate(job.config)
            except ValidationError as error:
                transitions.end(store, connection, job, "failed", error=_unreadable(error))
                continue
            files = input_files(connection, job_id)
        inputs = {role: [file.sha256 for file in group] for role, group in files.items()}
        return Attempt(
            store,
            job.id,
            job.attempts,
            job.owner,
            config,
            package=inputs["package"][0],
            samples=inputs["sample"],
            dataset=inputs["dataset"],
            baseline=next(iter(inputs["baseline"]), None),
            sample_names=[file.filename or "" for file in files["sample"]],
        )


def _unreadable(error: ValidationError) -> JobError:
    first = error.errors()[0]
    key = quoted(".".join(map(str, first["loc"])) or "config")
    return JobError(
        code="config_unreadable",
        message=f"The worker can't read the job's stored config. {key}: {first['msg']}.",
        hint="The API and the workers may be of different releases. Upgrade all, and submit again.",
    )


@dataclass
class Attempt:
    """One run of a job. Once it is over, writes raise `AttemptOver`, but for the final one."""

    store: Store = field(repr=False)
    job_id: str
    number: int
    owner: str
    config: Config = field(repr=False)
    package: str
    samples: list[str]
    dataset: list[str]
    baseline: str | None
    sample_names: list[str]
    _logged_bytes: int = field(default=0, init=False)

    def check(self) -> None:
        """A cheap read, to notice a cancellation quickly."""
        with self.store.database.read() as connection:
            if connection.scalar(sa.select(jobs.c.id).where(*self._fence)) is None:
                raise AttemptOver(self.job_id, self.number)

    def renew(self) -> None:
        with self._writing() as (connection, _):
            ends_at = now(connection) + timedelta(seconds=self.store.settings.lease_s)
            connection.execute(sa.update(jobs).where(*self._fence).values(lease_ends_at=ends_at))

    def save_stage(self, stage: str, progress: float) -> None:
        with self._writing() as (connection, job):
            if (stage, progress) != (job.stage, job.progress) and job.last_event < MAX_EVENTS:
                transitions.announce(connection, job, stage=stage, progress=progress)

    def save_point(self, point: Point) -> None:
        """A point with the same key replaces the earlier one, and keeps its position."""
        place = json.dumps([point.model, point.runner, point.sample, point.batch_size])
        key = {"job_id": self.job_id, "place": hashlib.sha256(place.encode()).hexdigest()[:24]}
        with self._writing() as (connection, _):
            upsert(connection, points, key, body=point.model_dump_json())

    def save_facts(self, facts: Facts) -> None:
        body = facts.model_dump_json()
        with self._writing() as (connection, _):
            self._save_document(connection, "facts", body)

    def save_audit(self, audit: Audit) -> None:
        body = audit.model_dump_json()
        with self._writing() as (connection, _):
            self._save_document(connection, "audit", body)

    def append_log(self, data: bytes) -> None:
        """What goes beyond the log's limit is dropped."""
        data = data[: self.store.settings.max_log_bytes - self._logged_bytes]
        if data:
            with self._writing() as (connection, _):
                key = {"job_id": self.job_id, "start": self._logged_bytes}
                upsert(connection, log_chunks, key, data=data)
            self._logged_bytes += len(data)

    def attach(self, file: File) -> None:
        """Offer an artifact as one of the job's downloads."""
        with self._writing() as (connection, _):
            if not (file.sha256 and artifacts.end_grace(connection, file.sha256)):
                raise InputError("artifact_missing", f"{file.name} is not among the artifacts.")
            key = {"job_id": self.job_id, "role": file.kind, "name": file.name}
            upsert(connection, job_files, key, sha256=file.sha256)

    def finish(self, error: JobError | None = None) -> None:
        """End the job for good. It succeeds when there is no error and a point was measured."""
        with self.store.database.write() as connection:
            job = transitions.locked(connection, *self._fence)
            if job is None:
                return
            facts = outcomes.read_facts(connection, self.job_id)
            measured = [p for p in outcomes.read_points(connection, self.job_id) if p.measured]
            if error or not measured:
                error = error or _NOTHING_MEASURED
                transitions.end(self.store, connection, job, "failed", error=error)
                return
            verdict = facts.gate.verdict if facts.gate else None
            history.record(connection, job, verdict, facts, measured, self.samples)
            transitions.end(self.store, connection, job, "succeeded", verdict=verdict)

    def release(self, cause: JobError, *, fault: bool = True) -> None:
        """Requeue the job, or fail it after too many faults. A planned stop is not a fault."""
        with self.store.database.write() as connection:
            job = transitions.locked(connection, *self._fence)
            if job is None:
                return
            transitions.interrupt(self.store, connection, job, cause, fault=fault)
        wake_for(self.store, job.device_kind, job.gpu)

    @property
    def _fence(self) -> tuple[sa.ColumnElement[bool], ...]:
        return (jobs.c.id == self.job_id, jobs.c.attempts == self.number, IS_RUNNING)

    @contextmanager
    def _writing(self) -> Iterator[tuple[sa.Connection, JobRow]]:
        with self.store.database.write() as connection:
            job = transitions.locked(connection, *self._fence)
            if job is None:
                raise AttemptOver(self.job_id, self.number)
            yield connection, job

    def _save_document(self, connection: sa.Connection, kind: str, body: str) -> None:
        upsert(connection, documents, {"job_id": self.job_id, "kind": kind}, body=body)
