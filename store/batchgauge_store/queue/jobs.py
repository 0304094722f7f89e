"""Create, list, cancel and delete jobs."""

import secrets
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from batchgauge.config.load import parse_config
from batchgauge.config.schema import Config
from batchgauge.errors import InputError
from batchgauge.job import ENDED, Job, JobPage, JobQuery, JobStatus, QueuePlace
from batchgauge.record import Record
from batchgauge_store.blobs import artifacts, collection
from batchgauge_store.blobs.local import Incoming
from batchgauge_store.db.database import lock, now, starts_with
from batchgauge_store.db.digests import digest
from batchgauge_store.db.paging import newest_first
from batchgauge_store.db.tables import IS_OUTPUT, IS_QUEUED, events, job_files, job_labels, jobs
from batchgauge_store.errors import QueueFull, Unavailable, job_not_found
from batchgauge_store.queue import baselines, fairness, transitions
from batchgauge_store.queue.baselines import BaselineJob
from batchgauge_store.queue.transitions import JobRow
from batchgauge_store.queue.workers import wake_for
from batchgauge_store.store import Store

Input = Incoming | str
"""A file that has just arrived, or the SHA-256 of an artifact."""


@dataclass(frozen=True)
class Idempotency:
    key: str
    request_digest: str


@dataclass(frozen=True)
class NewJob:
    owner: str
    config: Config
    """Resolved."""
    package: Input
    samples: Sequence[Input] = ()
    baseline: Input | None = None
    idempotency: Idempotency | None = None
    dataset: Sequence[Input] = ()
    sample_names: Sequence[str] = ()
    baseline_job: BaselineJob | None = None


class Progress(Record):
    """A job's state after one change."""

    number: int
    status: JobStatus
    stage: str
    progress: float
    attempts: int
    time: datetime


def create(store: Store, new: NewJob) -> Job:
    """Commit the job and its files, then wake a worker. A repeated request returns its job."""
    roles = {
        "package": [new.package],
        "sample": new.samples,
        "dataset": new.dataset,
        "baseline": [new.baseline] if new.baseline else [],
    }
    named = [file for group in roles.values() for file in group]
    files = {sha256_of(file): file for file in named}
    # A file that is both sent and named by hash is stored, which repairs a lost copy.
    files |= {file.sha256: file for file in named if isinstance(file, Incoming)}
    artifacts.prepare(store, [file for file in files.values() if isinstance(file, Incoming)])
    with store.database.write() as connection:
        lock(connection, f"submit:{new.owner}")
        job = _earlier(connection, new.owner, new.idempotency)
        if job is None:
            _require_room(store, connection, new.owner)
            job = _insert(connection, new)
            # In one order, so that two jobs with the same files cannot deadlock.
            for sha256, file in sorted(files.items()):
                if isinstance(file, Incoming):
                    artifacts.place(store, connection, file, new.owner, job.created_at)
                elif not artifacts.hold(connection, sha256):
                    raise artifact_missing(sha256)
            names = {("sample", index): name for index, name in enumerate(new.sample_names)}
            links = [
                {"job_id": job.id, "role": role, "name": str(index), "sha256": sha256_of(file)}
                | {"filename": names.get((role, index))}
                for role, group in roles.items()
                for index, file in enumerate(group)
            ]
            connection.execute(sa.insert(job_files), links)
        # Read before the commit, so that no later error can hide the new job from the client.
        [answer] = _answers(store, connection, [job])
    wake_for(store, job.device_kind, job.gpu)
    return answer


def sha256_of(file: Input) -> str:
    return file.sha256 if isinstance(file, Incoming) else file


def input_files(connection: sa.Connection, job_id: str) -> dict[str, list[sa.Row[Any]]]:
    """A job's rows of `job_files` by role, in the order in which they were sent."""
    query = sa.select(job_files).where(job_files.c.job_id == job_id, ~IS_OUTPUT)
    files: dict[str, list[sa.Row[Any]]] = {
        role: [] for role in ("package", "sample", "dataset", "baseline")
    }
    for file in sorted(connection.execute(query), key=lambda file: int(file.name)):
        files[file.role].append(file)
    return files


def artifact_missing(sha256: str) -> InputError:
    return InputError(
        "artifact_missing",
        f"You have uploaded no file with the SHA-256 {sha256}.",
        f"Send it with PUT /artifacts/{sha256}, then submit again.",
    )


def find_repeat(store: Store, owner: str, idempotency: Idempotency) -> Job | None:
    """The job that the same request made before."""
    with store.database.read() as connection:
        job = _earlier(connection, owner, idempotency)
        return _answers(store, connection, [job])[0] if job else None


def require_room(store: Store, owner: str) -> None:
    with store.database.read() as connection:
        _require_room(store, connection, owner)


def get(store: Store, job_id: str) -> Job:
    with store.database.read() as connection:
        job = connection.execute(sa.select(jobs).where(jobs.c.id == job_id)).first()
        if job is None:
            raise job_not_found(job_id)
        return _answers(store, connection, [job])[0]


def list_jobs(store: Store, wanted: JobQuery | None = None) -> JobPage:
    """Newest first."""
    wanted = wanted or JobQuery()
    with store.database.read() as connection:
        query, number = matching(connection, wanted)
        rows, token = newest_first(connection, query, number, wanted.limit, wanted.page_token)
        return JobPage(jobs=_answers(store, connection, rows), next_page_token=token)


def matching(
    connection: sa.Connection, wanted: JobQuery
) -> tuple[sa.Select[Any], sa.ColumnElement[int]]:
    """The query for the jobs that pass the filters, and the column to order it by."""
    query = sa.select(jobs)
    number: sa.ColumnElement[int] = jobs.c.number
    for key in ("status", "verdict", "name", "branch", "owner"):
        if value := getattr(wanted, key):
            query = query.where(jobs.c[key] == value)
    for key, value in wanted.labels():
        label = job_labels.alias()
        query = query.join(label, label.c.job_number == jobs.c.number)
        # Paging by the label's own index reads no job that lacks the label.
        query, number = query.where(label.c.digest == digest(key, value)), label.c.job_number
    if wanted.commit:
        query = query.where(starts_with(connection, jobs.c.commit, wanted.commit))
    return query, number


def read_jobs(
    store: Store,
    connection: sa.Connection,
    condition: sa.ColumnElement[bool],
    limit: int | None = None,
) -> list[Job]:
    """Newest first."""
    query = sa.select(jobs).where(condition).order_by(jobs.c.number.desc()).limit(limit)
    return _answers(store, connection, connection.execute(query).all())


def by_id(store: Store, job_ids: Collection[str]) -> dict[str, Job]:
    """Those of the jobs that still exist."""
    with store.database.read() as connection:
        return {job.id: job for job in read_jobs(store, connection, jobs.c.id.in_(job_ids))}


def waiting(store: Store, limit: int = 100) -> list[Job]:
    """The first queued jobs, in the order that they are expected to start in."""
    with store.database.read() as connection:
        places = fairness.places(store, connection)
        first = list(places)[:limit]
        query = sa.select(jobs).where(jobs.c.id.in_(first), IS_QUEUED)
        rows = {row.id: row for row in connection.execute(query)}
    return [_answer(rows[job_id], places[job_id]) for job_id in first if job_id in rows]


def backlog(store: Store) -> dict[str, tuple[int, float]]:
    """For each kind of device, how many jobs are queued and the age of the oldest in seconds."""
    query = sa.select(jobs.c.device_kind, sa.func.count(), sa.func.min(jobs.c.created_at))
    with store.database.read() as connection:
        kinds = connection.execute(query.where(IS_QUEUED).group_by(jobs.c.device_kind)).all()
        moment = now(connection)
    return {kind: (count, (moment - oldest).total_seconds()) for kind, count, oldest in kinds}


def as_submitted(store: Store, job_id: str) -> NewJob:
    """A job's stored config and files, to run it again."""
    with store.database.read() as connection:
        job = connection.execute(sa.select(jobs).where(jobs.c.id == job_id)).first()
        files = input_files(connection, job_id)
    if job is None or not files["package"]:
        raise job_not_found(job_id)
    baseline = next((file.sha256 for file in files["baseline"]), None)
    origin = job.baseline_job, baseline or "", job.baseline_branch, job.baseline_commit
    return NewJob(
        job.owner,
        parse_config(job.config),
        files["package"][0].sha256,
        [file.sha256 for file in files["sample"]],
        baseline,
        dataset=[file.sha256 for file in files["dataset"]],
        sample_names=[file.filename or "" for file in files["sample"]],
        baseline_job=BaselineJob(*origin) if job.baseline_job else None,
    )


def accept(store: Store, job_id: str, owner: str) -> Job:
    """Let a job be a `passing` baseline, and start the drift anew from it. Its verdict stays."""
    with store.database.write() as connection:
        job = transitions.locked(connection, jobs.c.id == job_id)
        if job is None:
            raise job_not_found(job_id)
        if job.status != "succeeded":
            raise InputError(
                "not_acceptable",
                f"Job {job.id} has the status {job.status}, and so no figures to accept.",
                "Accept a job that has succeeded, whatever its gate said.",
            )
        if job.accepted_at is None:
            update = sa.update(jobs).where(jobs.c.number == job.number).returning(jobs)
            changes = {"accepted_at": now(connection), "accepted_by": owner}
            job = connection.execute(update, changes).one()
        return _answer(job, None)


def last_events(store: Store, job_ids: Collection[str]) -> dict[str, tuple[int, bool]]:
    """For each job that exists, the number of its last event, and whether it has ended."""
    query = sa.select(jobs.c.id, jobs.c.last_event, jobs.c.status).where(jobs.c.id.in_(job_ids))
    with store.database.read() as connection:
        return {row.id: (row.last_event, row.status in ENDED) for row in connection.execute(query)}


def events_after(store: Store, job_id: str, number: int, limit: int = 500) -> list[Progress]:
    query = sa.select(events).where(events.c.job_id == job_id, events.c.number > number)
    with store.database.read() as connection:
        rows = connection.execute(query.order_by(events.c.number).limit(limit))
        return [Progress.model_validate(row, from_attributes=True) for row in rows]


def cancel(store: Store, job_id: str) -> Job:
    """A job that has ended stays as it is. A running one's worker notices, and kills its child."""
    with store.database.write() as connection:
        return _answer(_stop(store, connection, job_id), None)


def delete(store: Store, job_id: str) -> None:
    """Cancel the job and remove it, with the files that nothing else needs."""
    files = sa.select(job_files.c.sha256).where(job_files.c.job_id == job_id)

    def remove(connection: sa.Connection) -> Sequence[str]:
        _stop(store, connection, job_id)
        hashes = connection.scalars(files).all()
        collection.mark_spare(store, connection, hashes)
        connection.execute(sa.delete(jobs).where(jobs.c.id == job_id))
        return hashes

    hashes = store.database.write_to_free_space(remove)
    with suppress(Unavailable):  # Maintenance will collect its files later.
        collection.collect(store, among=hashes)


def delete_expired(store: Store, age: timedelta, batch: int = 200) -> int:
    """Delete some of the jobs that ended `age` ago, but no branch's current baseline."""

    def remove(connection: sa.Connection) -> int:
        is_old = jobs.c.finished_at < now(connection) - age
        expired = sa.select(jobs.c.number).where(is_old, ~baselines.is_current())
        numbers = connection.scalars(expired.limit(batch).with_for_update(skip_locked=True)).all()
        return connection.execute(sa.delete(jobs).where(jobs.c.number.in_(numbers))).rowcount

    return store.database.write_to_free_space(remove)


def _insert(connection: sa.Connection, new: NewJob) -> JobRow:
    config, against, moment = new.config, new.baseline_job, now(connection)
    row = {
        # The letter keeps YAML from reading an id as a number.
        "id": f"j{secrets.token_hex(7)}",
        "name": config.name,
        "owner": new.owner,
        "branch": config.labels.get("branch"),
        "commit": config.labels.get("commit"),
        "config": config.model_dump(mode="json"),
        "device_kind": config.target_device,
        "gpu": config.gpu.lower() if config.gpu else None,
        "niceness": -config.priority,
        "idempotency_key": new.idempotency and new.idempotency.key,
        "request_digest": new.idempotency and new.idempotency.request_digest,
        "status": "queued",
        "stage": "queued",
        "progress": 0,
        "last_event": 1,
        "attempts": 0,
        "faults": 0,
        "created_at": moment,
        "commit_time": baselines.commit_time(connection, config) or moment,
        "baseline_job": against and against.id,
        "baseline_branch": against and against.branch,
        "baseline_commit": against and against.commit,
    }
    job = connection.execute(sa.insert(jobs).returning(jobs), row).one()
    labels = [
        {"digest": digest(*label), "job_number": job.number} for label in config.labels.items()
    ]
    if labels:
        connection.execute(sa.insert(job_labels), labels)
    transitions.add_event(connection, job)
    fairness.open_share(connection, job.device_kind, job.owner, moment)
    return job


def _earlier(connection: sa.Connection, owner: str, given: Idempotency | None) -> JobRow | None:
    if given is None:
        return None
    query = sa.select(jobs).where(jobs.c.idempotency_key == given.key, jobs.c.owner == owner)
    job = connection.execute(query).first()
    if job is not None and job.request_digest != given.request_digest:
        raise InputError(
            "idempotency_key_reused",
            f"This Idempotency-Key made job {job.id}, from other files or another config.",
            "Use a new key for a new request.",
        )
    return job


def _require_room(store: Store, connection: sa.Connection, owner: str) -> None:
    limit = store.settings.max_queued_jobs
    queued = sa.select(sa.func.count()).where(IS_QUEUED, jobs.c.owner == owner)
    if connection.execute(queued).scalar_one() >= limit:
        raise QueueFull(
            "too_many_queued_jobs",
            f"{owner} has {limit:,} queued jobs, the most that max_queued_jobs allows.",
            "Wait for some to start, or cancel some.",
        )


def _stop(store: Store, connection: sa.Connection, job_id: str) -> JobRow:
    job = transitions.locked(connection, jobs.c.id == job_id)
    if job is None:
        raise job_not_found(job_id)
    return job if job.status in ENDED else transitions.end(store, connection, job, "cancelled")


def _answers(store: Store, connection: sa.Connection, rows: Sequence[JobRow]) -> list[Job]:
    queued = {row.id for row in rows if row.status == "queued"}
    places = fairness.places(store, connection, queued) if queued else {}
    # A job that was claimed between the two reads was next.
    first = QueuePlace(position=1, reason=None)
    return [_answer(row, places.get(row.id, first) if row.id in queued else None) for row in rows]


def _answer(row: JobRow, place: QueuePlace | None) -> Job:
    labels = row.config.get("labels", {})
    return Job.model_validate({**row._mapping, "labels": labels, "queue": place})
