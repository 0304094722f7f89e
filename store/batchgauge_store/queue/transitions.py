"""Every change of a job's status.

    queued ──start──▶ running ──end──▶ succeeded, failed or cancelled
      │  ◀──interrupt──┘
      └──end──▶ cancelled

Each function runs in the caller's transaction, on a row that `locked` returned.
"""

import logging
from datetime import timedelta
from typing import Any

import sqlalchemy as sa

from batchgauge.job import JobError, JobStatus, Verdict
from batchgauge_store.db.database import now
from batchgauge_store.db.tables import (
    IS_OUTPUT,
    documents,
    events,
    job_files,
    jobs,
    log_chunks,
    points,
)
from batchgauge_store.queue import fairness
from batchgauge_store.queue.workers import WorkerStatus
from batchgauge_store.results import counters
from batchgauge_store.store import Store
from batchgauge_store.webhooks.events import job_ended

log = logging.getLogger(__name__)

JobRow = sa.Row[Any]
Amounts = dict[tuple[counters.Counter, str], float]


def locked(
    connection: sa.Connection, *conditions: sa.ColumnElement[bool], skip_locked: bool = False
) -> JobRow | None:
    query = sa.select(jobs).where(*conditions).limit(1)
    return connection.execute(query.with_for_update(skip_locked=skip_locked)).first()


def announce(connection: sa.Connection, job: JobRow, **changes: Any) -> JobRow:
    """Change the row, and add the event that waiting clients are told."""
    update = sa.update(jobs).where(jobs.c.number == job.number).returning(jobs)
    job = connection.execute(update, {"last_event": job.last_event + 1, **changes}).one()
    add_event(connection, job)
    return job


def add_event(connection: sa.Connection, job: JobRow) -> None:
    state = {key: getattr(job, key) for key in ("status", "stage", "progress", "attempts")}
    event = {"job_id": job.id, "number": job.last_event, "time": now(connection), **state}
    connection.execute(sa.insert(events), event)


def start(store: Store, connection: sa.Connection, job: JobRow, worker: WorkerStatus) -> JobRow:
    moment = now(connection)
    job = announce(
        connection,
        job,
        status="running",
        stage="starting",
        attempts=job.attempts + 1,
        worker_id=worker.id,
        device_id=worker.device_id,
        lease_ends_at=moment + timedelta(seconds=store.settings.lease_s),
        started_at=moment,
    )
    if job.attempts == 1:
        wait_s = max(0, (moment - job.created_at).total_seconds())
        counters.add_wait(connection, job.device_kind, wait_s)
    return job


def end(
    store: Store,
    connection: sa.Connection,
    job: JobRow,
    status: JobStatus,
    *,
    verdict: Verdict | None = None,
    error: JobError | None = None,
) -> JobRow:
    ended = announce(
        connection,
        job,
        status=status,
        stage=status,
        progress=1 if status == "succeeded" else job.progress,
        verdict=verdict,
        error=error and error.model_dump(),
        lease_ends_at=None,
        finished_at=now(connection),
    )
    amounts: Amounts = {("ended", status): 1}
    if verdict:
        amounts["verdicts", verdict] = 1
    job_ended(connection, ended)
    _account(store, connection, job, amounts)
    return ended


def interrupt(
    store: Store, connection: sa.Connection, job: JobRow, cause: JobError, *, fault: bool = True
) -> JobRow:
    """The service stopped the attempt: queue the job again, unless it has had too many faults."""
    log.warning("%s", cause.message, extra={"job_id": job.id, "attempt": job.attempts})
    faults = job.faults + fault
    if fault and faults >= store.settings.max_attempts:
        message = f"{cause.message} That was attempt {job.attempts}, the last."
        error = cause.model_copy(update={"message": message})
        return end(store, connection, job, "failed", error=error)
    for table in (points, documents, log_chunks):
        connection.execute(sa.delete(table).where(table.c.job_id == job.id))
    connection.execute(sa.delete(job_files).where(job_files.c.job_id == job.id, IS_OUTPUT))
    unclaimed = dict.fromkeys(("worker_id", "device_id", "lease_ends_at", "started_at"))
    queued = announce(
        connection, job, status="queued", stage="queued", progress=0, faults=faults, **unclaimed
    )
    _account(store, connection, job, {("retries", cause.code): 1})
    return queued


def _account(store: Store, connection: sa.Connection, before: JobRow, amounts: Amounts) -> None:
    if before.status == "running":
        moment = now(connection)
        seconds = max(0, (moment - before.started_at).total_seconds())
        fairness.charge(store, connection, before, seconds, moment)
        amounts = {**amounts, ("device_seconds", before.device_id): seconds}
    counters.add(connection, before.device_kind, amounts)
