"""Reading what a job has produced so far."""

from contextlib import suppress
from dataclasses import dataclass

import sqlalchemy as sa

from batchgauge.audit import Audit
from batchgauge.job import Job
from batchgauge.report import Facts, Point, Report
from batchgauge.stats.summary import build_report
from batchgauge_store.blobs import artifacts
from batchgauge_store.blobs.storage import Stored
from batchgauge_store.db.tables import IS_OUTPUT, documents, job_files, log_chunks, points
from batchgauge_store.errors import ArtifactLost, NotFound
from batchgauge_store.store import Store


@dataclass(frozen=True)
class Download:
    stored: Stored
    kind: str


def report(store: Store, job: Job) -> Report:
    gate = job.config.get("gate")
    budget = gate.get("max_p99_latency_ms") if isinstance(gate, dict) else None
    with store.database.read() as connection:
        facts, measured = read_facts(connection, job.id), read_points(connection, job.id)
    return build_report(facts, measured, budget if isinstance(budget, int | float) else None)


def audit(store: Store, job_id: str) -> Audit | None:
    with store.database.read() as connection:
        body = _document(connection, job_id, "audit")
    return None if body is None else Audit.model_validate_json(body)


def log_text(store: Store, job_id: str) -> str:
    query = sa.select(log_chunks.c.data).where(log_chunks.c.job_id == job_id)
    with store.database.read() as connection:
        chunks = connection.scalars(query.order_by(log_chunks.c.start)).all()
    return b"".join(chunks).decode(errors="replace")


def download(store: Store, job_id: str, name: str) -> Download:
    query = sa.select(job_files).where(job_files.c.job_id == job_id, IS_OUTPUT)
    with store.database.read() as connection:
        files = {file.name: file for file in connection.execute(query)}
    if name not in files:
        offered = f"It has: {', '.join(sorted(files))}." if files else "It has no files."
        raise NotFound("file_not_found", f"Job {job_id} has no file {name[:128]!r}.", offered)
    with suppress(ArtifactLost):
        if stored := artifacts.find(store, files[name].sha256, None):
            return Download(stored, files[name].role)
    raise NotFound(
        "file_not_found",
        f"{name} is missing or damaged in the service's storage.",
        "Run the job again, or have an operator put the file back from a backup.",
    )


def read_facts(connection: sa.Connection, job_id: str) -> Facts:
    body = _document(connection, job_id, "facts")
    return Facts() if body is None else Facts.model_validate_json(body)


def read_points(connection: sa.Connection, job_id: str) -> list[Point]:
    query = sa.select(points.c.body).where(points.c.job_id == job_id).order_by(points.c.number)
    return [Point.model_validate_json(body) for body in connection.scalars(query)]


def _document(connection: sa.Connection, job_id: str, kind: str) -> str | None:
    wanted = documents.c.job_id == job_id, documents.c.kind == kind
    body: str | None = connection.scalar(sa.select(documents.c.body).where(*wanted))
    return body
