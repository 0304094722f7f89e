"""Which stored job is a baseline, and which jobs retention must therefore keep."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from batchgauge.config.schema import Baseline, Config
from batchgauge.errors import InputError
from batchgauge.quoting import quoted
from batchgauge_store.db.database import starts_with
from batchgauge_store.db.tables import HAS_SUCCEEDED, job_files, jobs
from batchgauge_store.store import Store


@dataclass(frozen=True)
class BaselineJob:
    id: str
    package: str
    branch: str | None
    commit: str | None


def find(store: Store, config: Config, wanted: Baseline) -> BaselineJob | None:
    """The baseline of a job that is being submitted."""
    conditions = [jobs.c.owner == wanted.owner] if wanted.owner else []
    if wanted.passing:
        conditions.append(_is_passing(jobs))
    with store.database.read() as connection:
        if wanted.job:
            return _last(connection, jobs.c.id == wanted.job, *conditions)
        conditions += [HAS_SUCCEEDED, jobs.c.name == config.name]
        if wanted.branch:
            conditions.append(jobs.c.branch == wanted.branch)
        if wanted.commit:
            return _of_commit(connection, wanted.commit, conditions)
        if commit := config.labels.get("commit"):
            # Against itself, a regression would vanish when its build is run again.
            conditions.append(jobs.c.commit.is_distinct_from(commit))
            is_own_branch = config.labels.get("branch") == wanted.branch
            if is_own_branch and (first := commit_time(connection, config)):
                conditions.append(jobs.c.commit_time < first)
        return _last(connection, *conditions)


def of_file(store: Store, name: str, sha256: str) -> BaselineJob | None:
    """The job whose model a baseline that was sent as a file is, if there is one."""
    with store.database.read() as connection:
        return _last(connection, HAS_SUCCEEDED, jobs.c.name == name, job_files.c.sha256 == sha256)


def commit_time(connection: sa.Connection, config: Config) -> datetime | None:
    """When the commit was first submitted under this name and branch, if it has been."""
    commit, branch = config.labels.get("commit"), config.labels.get("branch")
    same = jobs.c.commit == commit, jobs.c.name == config.name, jobs.c.branch == branch
    query = sa.select(jobs.c.commit_time).where(*same).limit(1)
    return connection.scalar(query) if commit else None


def is_current() -> sa.ColumnElement[bool]:
    """Whether a job is its branch's baseline, for some choice of `owner` and `passing`."""
    later = jobs.alias("later")
    superseded = sa.exists().where(
        later.c.status == sa.literal_column("'succeeded'"),
        later.c.name == jobs.c.name,
        later.c.branch == jobs.c.branch,
        later.c.owner == jobs.c.owner,
        sa.tuple_(later.c.commit_time, later.c.number)
        > sa.tuple_(jobs.c.commit_time, jobs.c.number),
        _is_passing(later) | ~_is_passing(jobs),
    )
    return HAS_SUCCEEDED & jobs.c.branch.is_not(None) & ~superseded


def _is_passing(table: Any) -> sa.ColumnElement[bool]:
    return sa.or_(table.c.verdict.is_distinct_from("fail"), table.c.accepted_at.is_not(None))


def _of_commit(
    connection: sa.Connection, prefix: str, conditions: list[sa.ColumnElement[bool]]
) -> BaselineJob | None:
    if exact := _last(connection, jobs.c.commit == prefix, *conditions):
        return exact
    conditions = [starts_with(connection, jobs.c.commit, prefix), *conditions]
    found = _last(connection, *conditions)
    if found and (other := _last(connection, jobs.c.commit != found.commit, *conditions)):
        raise InputError(
            "ambiguous_commit",
            f"`baseline.commit` fits both {quoted(found.commit)} and {quoted(other.commit)}.",
            "Give more of it.",
        )
    return found


def _last(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> BaselineJob | None:
    query = sa.select(jobs.c.id, job_files.c.sha256, jobs.c.branch, jobs.c.commit)
    query = query.join_from(jobs, job_files).where(job_files.c.role == "package", *conditions)
    query = query.order_by(jobs.c.commit_time.desc(), jobs.c.number.desc())
    row = connection.execute(query.limit(1)).first()
    return BaselineJob(*row) if row else None
