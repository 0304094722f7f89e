"""A name's history as chains of comparisons: each branch's index, and its steps and drifts."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import Field

from batchgauge.record import Record
from batchgauge.stats.trends import Entry, Found, Shift, find_changes, indices
from batchgauge_store.db.tables import history, jobs
from batchgauge_store.store import Store

MOST_ROWS = 50_000
"""Changes are sought in a name's newest rows."""
_MOST_ROWS_AT_A_JOBS_END = 5_000

_Lines = dict[tuple[str, str | None], list[Entry]]
"""By line and branch."""

_DELETED: dict[str, Any] = {"commit": None, "branch": None, "series": "", "series_label": ""}
_ROWS = sa.select(
    *history.c["job_id", "line", "branch", "p50_latency_ms", "limit_percent", "baseline_sha256"],
    *history.c["change_percent", "low_percent", "high_percent", "pairs"],
    *jobs.c["number", "commit_time", "baseline_job", "baseline_branch", "accepted_at"],
).join_from(history, jobs)


class HistoryChange(Record):
    kind: Literal["step", "drift"] = Field(
        description="A drift is a sum of steps, each under its limit, that has surely passed it."
    )
    job_id: str
    commit: str | None
    change_percent: float = Field(description="Positive is slower.")
    low_percent: float = Field(description="The change's interval, at 95% confidence or more.")
    high_percent: float
    sure: bool = Field(description="False for a step in the raw figures of separate runs.")
    branch: str | None
    commit_time: datetime
    since_commit: str | None = Field(None, description="The first commit of a drift.")
    series: str = Field(description="The point that changed most.")
    series_label: str
    mark: str | None = Field(None, description="Versions that changed with this job.")


class HistoryChanges(Record):
    changes: list[HistoryChange]


def read_indices(
    connection: sa.Connection, name: str, wanted: Collection[tuple[str, str | None]]
) -> dict[tuple[str, str], Shift]:
    """By line and job, for the given lines and branches."""
    if not wanted:
        return {}
    lines, branches = ({pair[side] for pair in wanted} for side in (0, 1))
    on_branch = sa.func.coalesce(history.c.branch, "").in_([branch or "" for branch in branches])
    query = _ROWS.where(history.c.name == name, history.c.line.in_(lines), on_branch)
    return {
        (line, job_id): index
        for (line, _), entries in _lines(connection.execute(query)).items()
        for job_id, index in indices(entries).items()
    }


def list_changes(store: Store, name: str, branch: str | None = None) -> HistoryChanges:
    """The newest commit first."""
    with store.database.read() as connection:
        on_branch = [history.c.branch == branch] if branch else []
        found = _find(_newest_rows(connection, name, MOST_ROWS, *on_branch))
        changes = [_describe(connection, line, change) for line, change in found]
    return HistoryChanges(changes=sorted(changes, key=lambda c: c.commit_time, reverse=True))


def among_jobs(
    connection: sa.Connection, job_ids: Collection[str], most_rows: int
) -> list[HistoryChange]:
    """The changes that these jobs' newest rows show."""
    query = _ROWS.where(history.c.job_id.in_(job_ids)).order_by(history.c.number.desc())
    found = _find(connection.execute(query.limit(most_rows)).all())
    return [_describe(connection, line, change) for line, change in found]


def read_entries(connection: sa.Connection, line: str, job_ids: Collection[str]) -> list[Entry]:
    """One line's figures in some jobs of one branch, oldest job first."""
    query = _ROWS.where(history.c.job_id.in_(job_ids), history.c.line == line)
    return next(iter(_lines(connection.execute(query)).values()), [])


def revealed_by(connection: sa.Connection, job: sa.Row[Any]) -> list[HistoryChange]:
    """The changes that its branch's history shows with a job's rows, and did not without them."""
    on_branch = history.c.branch == job.branch
    rows = _newest_rows(connection, job.name, _MOST_ROWS_AT_A_JOBS_END, on_branch)
    before, after = _find([row for row in rows if row.job_id != job.id]), _find(rows)
    known = {(change.kind, change.entry.commit_time) for _, change in before}
    # A raw step shows only some jobs later, and its place may move as more come.
    has_more_raw = sum(not c.paired for _, c in after) > sum(not c.paired for _, c in before)
    return [
        _describe(connection, line, change)
        for line, change in after
        if (change.kind, change.entry.commit_time) not in known
        and (change.entry.commit_time >= job.commit_time if change.paired else has_more_raw)
    ]


def _newest_rows(
    connection: sa.Connection, name: str, most: int, *conditions: sa.ColumnElement[bool]
) -> Sequence[sa.Row[Any]]:
    query = _ROWS.where(history.c.name == name, *conditions)
    return connection.execute(query.order_by(history.c.number.desc()).limit(most)).all()


def _lines(rows: Iterable[sa.Row[Any]]) -> _Lines:
    lines: _Lines = defaultdict(list)
    for row in sorted(rows, key=lambda row: row.number):
        figures = row.change_percent, row.low_percent, row.high_percent, row.pairs or 1
        entry = Entry(
            row.job_id,
            row.commit_time,
            row.p50_latency_ms,
            None if None in figures else Shift.of(*figures),
            row.baseline_job or row.baseline_sha256,
            baseline_is_elsewhere=bool(row.baseline_job) and row.baseline_branch != row.branch,
            limit_percent=row.limit_percent or 0,
            accepted=row.accepted_at is not None,
        )
        lines[row.line, row.branch].append(entry)
    return lines


def _find(rows: Sequence[sa.Row[Any]]) -> list[tuple[str, Found]]:
    """For each commit and kind, the point with the worst change. A paired one beats a raw one."""
    lines = _lines(rows)
    points = Counter(branch for _, branch in lines)
    found = [
        (line, branch, change)
        for (line, branch), entries in lines.items()
        for change in find_changes(entries, points[branch])
    ]
    found.sort(key=lambda each: (each[2].paired, each[2].shift.log > 0, abs(each[2].shift.log)))
    worst = {(branch, c.kind, c.entry.commit_time): (line, c) for line, branch, c in found}
    return list(worst.values())


def _describe(connection: sa.Connection, line: str, found: Found) -> HistoryChange:
    def row_of(entry: Entry) -> dict[str, Any]:
        own = history.c.job_id == entry.job_id, history.c.line == line
        # The job may have been deleted since its figures were read.
        body = connection.scalar(sa.select(history.c.body).where(*own))
        return dict(json.loads(body)) if body else _DELETED | {"job_id": entry.job_id}

    change, low, high = found.shift.percents()
    return HistoryChange.model_validate(
        row_of(found.entry)
        | {"change_percent": change, "low_percent": low, "high_percent": high}
        | {"kind": found.kind, "sure": found.paired, "commit_time": found.entry.commit_time}
        | {"since_commit": found.since and row_of(found.since)["commit"]}
    )
