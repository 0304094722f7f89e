"""Where each model stands: its latest figure, its trend, and what needs a look."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import sqlalchemy as sa

from batchgauge.job import Job
from batchgauge.stats.trends import Entry, Shift, indices
from batchgauge_store.db.tables import HAS_SUCCEEDED, history, jobs
from batchgauge_store.queue.jobs import read_jobs
from batchgauge_store.results import changes
from batchgauge_store.results.changes import HistoryChange
from batchgauge_store.results.history import TRUNKS, HistoryRow
from batchgauge_store.store import Store

RECENT_JOBS = 30
"""A trend covers this many of a branch's jobs, and so does the search for concerns."""
_JOBS_FOR_A_DRIFT = 200
_MOST_ROWS = 2000
_LEADING_JOBS = 5


@dataclass(frozen=True)
class Concern:
    kind: Literal["failed", "gate", "inconclusive", "drift", "step"]
    job_id: str
    commit: str | None
    change: HistoryChange | None = None


@dataclass(frozen=True)
class Trend:
    """One point's latency over the recent jobs, oldest first, as percent over the first."""

    percents: list[float]
    paired: Shift | None
    """The whole change, where it was chained from comparisons."""


@dataclass(frozen=True)
class Standing:
    last_job: Job
    branch: str | None = None
    latest: HistoryRow | None = None
    trend: Trend | None = None
    concern: Concern | None = None


def standings(store: Store, names: Sequence[str]) -> list[Standing]:
    """Each name's, on `main` or `master`, or else on the branch of its last job."""
    with store.database.read() as connection:
        found = (_standing(store, connection, name) for name in names)
        return [standing for standing in found if standing]


def _standing(store: Store, connection: sa.Connection, name: str) -> Standing | None:
    last = read_jobs(store, connection, jobs.c.name == name, limit=RECENT_JOBS)
    if not last:
        return None
    ran = next((job for job in last if job.status == "succeeded"), last[0])
    for branch in (*TRUNKS, ran.labels.get("branch")):
        on_branch = sa.select(*jobs.c["id", "commit", "verdict", "accepted_at"])
        on_branch = on_branch.where(HAS_SUCCEEDED, jobs.c.name == name, jobs.c.branch == branch)
        on_branch = on_branch.order_by(jobs.c.commit_time.desc(), jobs.c.number.desc())
        if newest := connection.execute(on_branch.limit(_JOBS_FOR_A_DRIFT)).all():
            break
    concern = None
    ended = (j for j in last if j.status in ("succeeded", "failed"))
    own = next((job for job in ended if job.labels.get("branch") == branch), None)
    if own and own.error:
        concern = Concern("failed", own.id, own.labels.get("commit"))
    if not newest:
        return Standing(last[0], branch, concern=concern)
    recent = newest[:RECENT_JOBS]
    # A job with other settings, such as a serving plan's, should not hide the gated series.
    leader = next((job for job in recent[:_LEADING_JOBS] if job.verdict), recent[0])
    first_point = sa.select(history.c.line, history.c.body).where(history.c.job_id == leader.id)
    point = connection.execute(first_point.order_by(history.c.number).limit(1)).first()
    if point is None:
        return Standing(last[0], branch, concern=concern)
    entries = changes.read_entries(connection, point.line, [job.id for job in recent])
    found = changes.among_jobs(connection, [job.id for job in newest], _MOST_ROWS)
    latest = HistoryRow.model_validate_json(point.body)
    return Standing(last[0], branch, latest, _trend(entries), concern or _concern(recent, found))


def _trend(entries: Sequence[Entry]) -> Trend | None:
    index = indices(entries)
    ordered = list({e.commit_time: e for e in entries if e.job_id in index}.values())
    if ordered:
        by_job = {entry.job_id: entry for entry in entries}
        chain: list[Shift] = []
        entry: Entry | None = max(ordered, key=lambda entry: entry.commit_time)
        while entry and entry.job_id in index:
            chain.append(index[entry.job_id])
            entry = by_job.get(entry.baseline or "")
        return Trend([0, *(shift.percents()[0] for shift in reversed(chain))], chain[0])
    by_commit = sorted(entries, key=lambda entry: entry.commit_time)
    raw = [entry.latency_ms for entry in by_commit if entry.latency_ms]
    return Trend([100 * (each / raw[0] - 1) for each in raw], None) if len(raw) > 1 else None


def _concern(recent: Sequence[sa.Row[Any]], found: Sequence[HistoryChange]) -> Concern | None:
    """The newest slowdown that was neither accepted nor half won back, or else the last gate."""
    won_back, last_gated = 0.0, None
    for job in recent:
        if job.accepted_at:
            break
        last_gated = last_gated or (job if job.verdict else None)
        for change in (change for change in found if change.job_id == job.id):
            size = math.log(max(1 + change.change_percent / 100, 1e-9))
            if size < 0:
                won_back -= size
            elif won_back >= size / 2:
                won_back = max(0, won_back - size)
            elif job.verdict == "fail":
                return Concern("gate", job.id, job.commit, change)
            elif change.kind == "drift" or not change.sure:
                return Concern(change.kind, job.id, job.commit, change)
    if last_gated and last_gated.verdict != "pass":
        kind: Literal["gate", "inconclusive"]
        kind = "gate" if last_gated.verdict == "fail" else "inconclusive"
        return Concern(kind, last_gated.id, last_gated.commit)
    return None
