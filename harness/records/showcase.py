"""Ended jobs with known figures, put straight into the store of a service that has no worker."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from batchgauge.audit import Audit
from batchgauge.job import JobError
from batchgauge.report import Facts, Point
from batchgauge_store.queue import attempts, workers
from batchgauge_store.queue.workers import WorkerStatus
from batchgauge_store.settings import Settings
from batchgauge_store.store import Store
from harness.records.jobs import queue_job
from harness.records.reports import a_sweep, some_facts
from harness.service import Service

WORKER = WorkerStatus(
    id="played", host="test", device_kind="cpu", device_id="cpu@played", device_name="Test CPU"
)


@contextmanager
def api_and_store(folder: Path, **variables: object) -> Iterator[tuple[Service, Store]]:
    with Service(folder, **variables) as service:
        service.migrate()
        service.start_api()
        service.wait_until_ready(workers=0)
        with Store(Settings(data_dir=service.data_dir, default_device="cpu")) as store:
            yield service, store


def ended_job(
    store: Store,
    points: Sequence[Point] | None = None,
    facts: Facts | None = None,
    audit: Audit | None = None,
    error: JobError | None = None,
    log: str = "",
    **config: Any,
) -> str:
    points = a_sweep() if points is None else points
    job = queue_job(store, **config)
    attempt = claimed(store)
    assert attempt.job_id == job.id, "Another job was waiting."
    for point in points:
        attempt.save_point(point)
    attempt.save_facts(facts or some_facts(list(points)))
    if audit:
        attempt.save_audit(audit)
    attempt.append_log(log.encode())
    attempt.finish(error)
    return job.id


def claimed(store: Store) -> attempts.Attempt:
    worker = WORKER.model_copy(update={"state": "idle"})
    workers.heartbeat(store, worker)
    attempt = attempts.claim(store, worker)
    assert attempt is not None, "No job is queued."
    return attempt
