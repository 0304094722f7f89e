"""The registry of workers: their status, their liveness, and which to wake."""

import logging
from datetime import timedelta
from typing import Literal

import sqlalchemy as sa
from pydantic import Field

from batchgauge.config.runners import DeviceKind
from batchgauge.job import GpuProcess, Worker
from batchgauge.record import Record
from batchgauge_store.db.database import insert, now
from batchgauge_store.db.tables import IS_RUNNING, jobs, workers
from batchgauge_store.errors import Unavailable
from batchgauge_store.store import Store
from batchgauge_store.webhooks.events import worker_lost

log = logging.getLogger(__name__)

FORGET_AFTER = timedelta(days=1)


class WorkerStatus(Record):
    id: str = Field(description="New for each process.")
    host: str
    device_kind: DeviceKind
    device_id: str
    device_name: str
    memory_bytes: int | None = None
    versions: dict[str, str] = Field(default_factory=dict)
    isolation: list[str] = Field(default_factory=list)
    state: Literal["starting", "idle", "busy", "draining", "stopped"] = "starting"
    other_processes: list[GpuProcess] = Field(default_factory=list)


def heartbeat(store: Store, status: WorkerStatus) -> None:
    """Register a worker, or keep it alive for another lease."""
    with store.database.write() as connection:
        moment = now(connection)
        news = {"status": status.model_dump(mode="json"), "last_seen_at": moment, "lost_at": None}
        statement = insert(connection, workers).values(id=status.id, started_at=moment, **news)
        connection.execute(statement.on_conflict_do_update(index_elements=["id"], set_=news))


def list_workers(store: Store) -> list[Worker]:
    with store.database.read() as connection:
        return read_workers(store, connection)


def read_workers(store: Store, connection: sa.Connection) -> list[Worker]:
    """The live workers, and the last one of each device that has none."""
    silent_since = now(connection) - timedelta(seconds=store.settings.lease_s)
    current = sa.and_(jobs.c.worker_id == workers.c.id, IS_RUNNING)
    query = sa.select(workers, jobs.c.id.label("job_id")).outerjoin_from(workers, jobs, current)
    found = []
    for row in connection.execute(query.order_by(workers.c.started_at)):
        worker = Worker(
            **row.status,
            alive=row.last_seen_at > silent_since and row.status["state"] != "stopped",
            current_job=row.job_id,
            started_at=row.started_at,
            last_seen_at=row.last_seen_at,
        )
        if worker.state in ("idle", "busy"):  # A job's row is newer than the last heartbeat.
            worker.state = "busy" if worker.current_job else "idle"
        found.append(worker)
    newest = {worker.device_id: worker for worker in found}
    shown = [worker for worker in found if worker.alive or worker is newest[worker.device_id]]
    return sorted(shown, key=lambda worker: (worker.host, worker.device_id))


def takes_jobs(worker: Worker) -> bool:
    return worker.alive and worker.state != "draining"


def fits(worker: Worker, device_kind: str, gpu: str | None) -> bool:
    return worker.device_kind == device_kind and (gpu or "").lower() in worker.device_name.lower()


def wake_for(store: Store, device_kind: str, gpu: str | None) -> None:
    """Call after the commit that queued a job. It never fails: idle workers also poll."""
    try:
        for worker in list_workers(store):
            if takes_jobs(worker) and not worker.current_job and fits(worker, device_kind, gpu):
                store.waker.wake(worker.device_id)
    except Unavailable:
        log.warning("No worker was woken, because the database did not answer.")


def announce_lost(store: Store, connection: sa.Connection) -> None:
    """Tell the webhooks, once, of each worker that fell silent without stopping."""
    moment = now(connection)
    silent = workers.c.last_seen_at < moment - timedelta(seconds=store.settings.lease_s)
    update = sa.update(workers).where(silent, workers.c.lost_at.is_(None)).values(lost_at=moment)
    for worker in connection.execute(update.returning(workers)).all():
        if worker.status["state"] != "stopped":
            worker_lost(connection, worker)


def forget_silent(store: Store) -> None:
    with store.database.write() as connection:
        long_gone = workers.c.last_seen_at < now(connection) - FORGET_AFTER
        connection.execute(sa.delete(workers).where(long_gone))
