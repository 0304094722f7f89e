"""One flat row for each point of a succeeded job, and the series that it may be drawn in."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from pydantic import Field

from batchgauge.comparison import PointKey
from batchgauge.config.schema import Config
from batchgauge.job import Verdict
from batchgauge.record import Record
from batchgauge.report import Facts, Point, PointStatus
from batchgauge_store.db.database import now
from batchgauge_store.db.digests import digest
from batchgauge_store.db.distinct import distinct_values
from batchgauge_store.db.paging import newest_first
from batchgauge_store.db.tables import history, jobs
from batchgauge_store.results import changes, outcomes
from batchgauge_store.store import Store

TRUNKS = ("main", "master")
"""The branches that stand for a model, where it has one of them."""

# These choose which points are measured, or what is done with them, and change no figure.
# Any other key splits a series, so a new one errs on the safe side.
_NEUTRAL_KEYS = {
    *("name", "labels", "priority", "timeout_s", "verbose", "target_device", "gpu"),
    *("target_formats", "runners", "dims", "max_batch_size", "batch_sizes"),
    *("throughput_cutoff_threshold", "throughput_backoff_limit", "baseline", "gate", "try_fixes"),
    *("quality", "fixes", "serving", "max_window_ms"),
}
_SETUP_FACTS = (
    *("device_kind", "device_name"),
    *("threads", "flush_denormal", "tf32_matmul", "tf32_convolution"),
)
_UNMARKED_VERSIONS = {"batchgauge", "python", "numpy"}
_PAIRED_FIGURES = {"change_percent", "low_percent", "high_percent"}


class HistoryRow(Record):
    time: datetime = Field(description="When the job ended.")
    job_id: str
    name: str
    branch: str | None
    commit: str | None
    verdict: Verdict | None
    series: str = Field(description="Equal for rows that can be compared.")
    series_label: str = Field(description="The series in words. Unique to it.")
    setup: str = Field(description="Equal for the same device model and settings.")
    device: str
    device_id: str
    versions: str
    settings: str = Field(description="The measurement's settings that differ from the defaults.")
    model: str
    runner: str
    sample: int
    sample_name: str | None = None
    shapes: str
    batch_size: int | None
    status: PointStatus
    avg_latency_ms: float | None
    p50_latency_ms: float | None
    p90_latency_ms: float | None
    p95_latency_ms: float | None
    p99_latency_ms: float | None
    throughput: float | None
    peak_memory_bytes: int | None
    energy_joules: float | None
    change_percent: float | None = Field(None, description="Against its baseline, paired.")
    low_percent: float | None = Field(None, description="The change's 95% confidence interval.")
    high_percent: float | None = None
    baseline_commit: str | None = None
    index_percent: float | None = Field(None, description="The branch's changes, chained.")
    index_low_percent: float | None = Field(None, description="Its 95% confidence interval.")
    index_high_percent: float | None = None
    commit_time: datetime | None = Field(None, description="When the commit was first submitted.")
    mark: str | None = Field(None, description="Versions that changed since the branch's last job.")


class HistoryPage(Record):
    rows: list[HistoryRow]
    next_page_token: str | None = None


class Series(Record):
    latest: HistoryRow
    rows: int


def record(
    connection: sa.Connection,
    job: sa.Row[Any],
    verdict: Verdict | None,
    facts: Facts,
    points: Sequence[Point],
    sample_hashes: Sequence[str],
) -> None:
    environment = facts.environment
    # Without defaults, so that a key added by a later release starts no new series.
    config = Config.model_validate(job.config)
    given = config.model_dump(mode="json", exclude=_NEUTRAL_KEYS, exclude_defaults=True)
    settings = ", ".join(f"{key}: {json.dumps(value)}" for key, value in given.items())
    setup = digest(settings, [getattr(environment, fact) for fact in _SETUP_FACTS])
    shared = {
        "time": now(connection),
        "job_id": job.id,
        "name": job.name,
        "branch": job.branch,
        "commit": job.commit,
        "commit_time": job.commit_time,
        "baseline_commit": job.baseline_commit,
        "verdict": verdict,
        "device": environment.device_name,
        "device_id": environment.device_id,
        "versions": ", ".join(f"{k} {v}" for k, v in sorted(environment.versions.items())),
        "settings": settings[:500],
    }
    comparison = facts.comparison
    compared = {_place(point): point for point in comparison.points} if comparison else {}
    rows: list[dict[str, Any]] = []
    for point in points:
        shapes = facts.samples.get(point.sample, {})
        sample_file = next(iter(sample_hashes[point.sample :]), None)
        line = digest(setup, _place(point), shapes, sample_file)
        if not rows:
            shared["mark"] = _mark(connection, job, line, environment.versions)
        # A line keeps the ids that it began with, whichever release made them.
        last = _last_row(connection, job.name, line)
        series, paired = last.series if last else line, compared.get(_place(point))
        row = HistoryRow(
            **shared,
            **point.model_dump(),
            **(paired.model_dump(include=_PAIRED_FIGURES) if paired else {}),
            setup=last.setup if last else setup,
            series=series,
            series_label=f"{point.place}, {environment.device_name} [{series[:6]}]",
            shapes=", ".join(f"{name} {shape}" for name, shape in shapes.items())[:500],
            avg_latency_ms=point.avg_latency,
            p50_latency_ms=point.p50_latency,
            p90_latency_ms=point.p90_latency,
            p95_latency_ms=point.p95_latency,
            p99_latency_ms=point.p99_latency,
        )
        row.series_label = last.series_label if last else row.series_label
        rows.append(
            row.model_dump(include=set(history.c.keys()))
            | {"line": line, "body": row.model_dump_json()}
            | {"pairs": paired and paired.pairs}
            | {"limit_percent": comparison and comparison.max_slowdown_percent}
            | {"baseline_sha256": comparison and comparison.baseline_sha256}
        )
    connection.execute(sa.insert(history), rows)


def _place(point: PointKey) -> tuple[object, ...]:
    return point.model, point.runner, point.sample, point.batch_size


def _last_row(
    connection: sa.Connection, name: str, line: str, *conditions: sa.ColumnElement[bool]
) -> HistoryRow | None:
    query = sa.select(history.c.body).where(history.c.name == name, history.c.line == line)
    body = connection.scalar(query.where(*conditions).order_by(history.c.number.desc()).limit(1))
    return HistoryRow.model_validate_json(body) if body else None


def _mark(
    connection: sa.Connection, job: sa.Row[Any], line: str, new: Mapping[str, str]
) -> str | None:
    last = _last_row(connection, job.name, line, history.c.branch == job.branch)
    old = outcomes.read_facts(connection, last.job_id).environment.versions if last else {}
    names = sorted(old.keys() & new.keys() - _UNMARKED_VERSIONS)
    return ", ".join(f"{n} {old[n]} → {new[n]}" for n in names if old[n] != new[n]) or None


def list_rows(
    store: Store,
    name: str,
    *,
    branch: str | None = None,
    series: str | None = None,
    model: str | None = None,
    runner: str | None = None,
    sample: int | None = None,
    batch_size: int | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
    limit: int = 1000,
    page_token: str | None = None,
) -> HistoryPage:
    """Newest first."""
    query = sa.select(*history.c["number", "line", "branch", "change_percent", "body"])
    query = query.where(history.c.name == name)
    if series:  # Any id that a part of the line ever had.
        line = sa.select(history.c.line).where(history.c.series == series, history.c.name == name)
        query = query.where(history.c.line == line.limit(1).correlate(None).scalar_subquery())
    wanted = {"branch": branch, "model": model, "runner": runner}
    for key, value in {**wanted, "sample": sample, "batch_size": batch_size}.items():
        if value not in (None, ""):
            query = query.where(history.c[key] == value)
    if since:
        query = query.where(history.c.time >= since)
    if until:
        query = query.where(history.c.time <= until)
    with store.database.read() as connection:
        found, token = newest_first(connection, query, history.c.number, limit, page_token)
        gated = [row for row in found if row.change_percent is not None]
        indices = changes.read_indices(connection, name, {(r.line, r.branch) for r in gated})
    rows = [HistoryRow.model_validate_json(row.body) for row in found]
    for stored, row in zip(found, rows, strict=True):
        if index := indices.get((stored.line, row.job_id)):
            row.index_percent, row.index_low_percent, row.index_high_percent = index.percents()
    return HistoryPage(rows=rows, next_page_token=token)


def list_series(store: Store, name: str, *, branch: str | None = None) -> list[Series]:
    """A name's series, the most recently updated first."""
    groups = sa.select(sa.func.max(history.c.number).label("last"), sa.func.count().label("size"))
    groups = groups.where(history.c.name == name).group_by(history.c.line)
    if branch:
        groups = groups.where(history.c.branch == branch)
    each = groups.subquery()
    query = sa.select(history.c.body, each.c.size).join(each, history.c.number == each.c.last)
    with store.database.read() as connection:
        found = connection.execute(query.order_by(history.c.number.desc())).all()
    return [Series(latest=HistoryRow.model_validate_json(body), rows=n) for body, n in found]


def devices_of(store: Store, job_ids: Sequence[str]) -> dict[str, str]:
    """The name of the device that each job ran on, if it measured anything."""
    own = history.c.job_id.in_(job_ids)
    first = sa.select(sa.func.min(history.c.number)).where(own).group_by(history.c.job_id)
    with store.database.read() as connection:
        bodies = connection.scalars(sa.select(history.c.body).where(history.c.number.in_(first)))
        return {row.job_id: row.device for row in map(HistoryRow.model_validate_json, bodies)}


def list_names(store: Store, *, measured: bool = True) -> list[str]:
    """The names that have a history, or else all of them. The most recently used is first."""
    table = history if measured else jobs
    names = distinct_values(table.c.name)
    own = sa.select(sa.func.max(table.c.number)).where(table.c.name == names.c.value)
    query = sa.select(names.c.value).where(names.c.value.is_not(None))
    with store.database.read() as connection:
        return list(connection.scalars(query.order_by(own.scalar_subquery().desc())))
