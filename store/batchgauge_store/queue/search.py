"""Finds jobs by what a person remembers of them, a page at a time in either direction."""

from dataclasses import dataclass

import sqlalchemy as sa

from batchgauge.job import Job, JobQuery
from batchgauge_store.db.database import starts_with
from batchgauge_store.db.distinct import distinct_values
from batchgauge_store.db.paging import number_in
from batchgauge_store.db.tables import jobs
from batchgauge_store.queue.jobs import matching, read_jobs
from batchgauge_store.store import Store

_SHORTEST_COMMIT = 4
_MOST_LOOKUPS = 20


@dataclass(frozen=True)
class Found:
    """Newest first. Each token is None where there are no more jobs that way."""

    jobs: list[Job]
    older_token: str | None
    newer_token: str | None


def search(store: Store, wanted: JobQuery, text: str = "", newer_token: str = "") -> Found:
    """The jobs that fit both `wanted` and `text`.

    `text` is a part of a name or of an owner, a branch, the start of a commit, or a job's id.
    """
    with store.database.read() as connection:
        query, number = matching(connection, wanted)
        query = query.with_only_columns(number, maintain_column_froms=True)
        # Each has an index in the order of the jobs. Joined by OR, they would have none.
        ways = [query.where(way) for way in _ways(connection, text)] if text else [query]

        def first(side: sa.ColumnElement[bool], *, newest: bool) -> list[int]:
            order, limit = number.desc() if newest else number.asc(), wanted.limit + 1
            pages = (connection.scalars(w.where(side).order_by(order).limit(limit)) for w in ways)
            return sorted({each for page in pages for each in page}, reverse=newest)[:limit]

        below = number_in(wanted.page_token) if wanted.page_token else None
        if newer_token:
            newer = first(number > number_in(newer_token), newest=False)
            below = newer[-1] if len(newer) > wanted.limit else None
        numbers = first(sa.true() if below is None else number < below, newest=True)
        shown = numbers[: wanted.limit]
        return Found(
            read_jobs(store, connection, jobs.c.number.in_(shown)),
            older_token=str(shown[-1]) if len(numbers) > len(shown) else None,
            newer_token=None if below is None else str(max(below - 1, 0)),
        )


def has_name(store: Store, name: str) -> bool:
    with store.database.read() as connection:
        return bool(connection.scalar(sa.select(sa.exists().where(jobs.c.name == name))))


def _ways(connection: sa.Connection, text: str) -> list[sa.ColumnElement[bool]]:
    ways = [jobs.c.id == text.lower()]
    for spelling in {text, text.lower()}:
        ways.append(jobs.c.branch == spelling)
        if len(text) < _SHORTEST_COMMIT:
            ways.append(jobs.c.commit == spelling)
        else:
            ways.append(starts_with(connection, jobs.c.commit, spelling))
    for column in (jobs.c.name, jobs.c.owner):
        known = connection.scalars(sa.select(distinct_values(column)))
        fitting = [value for value in known if value and text.casefold() in value.casefold()]
        if len(fitting) <= _MOST_LOOKUPS:
            ways += [column == value for value in fitting]
        else:
            ways.append(column.in_(sa.bindparam(None, fitting, column.type, literal_execute=True)))
    return ways
