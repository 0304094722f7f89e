"""Backups. A backup is a SQLite data folder, whichever database it was taken from.

So it needs no tools of Postgres, `batchgauge serve --data` opens it as it is, and the revisions
bring an old one up to date.
"""

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TypeVar

import sqlalchemy as sa
import tenacity

from batchgauge.errors import InputError
from batchgauge_migrations import require_current, upgrade
from batchgauge_store.blobs.artifacts import STORED
from batchgauge_store.blobs.local import ArtifactFolder
from batchgauge_store.blobs.storage import Storage, Stored
from batchgauge_store.db import tables
from batchgauge_store.db.database import disable_timeouts
from batchgauge_store.errors import DiskFull, Refused, disk_errors_named, is_passing
from batchgauge_store.settings import Settings
from batchgauge_store.store import Store

T = TypeVar("T")

_DATABASE_FILE = "batchgauge.db"
_LOST_FILE = "lost.json"
_ROWS_AT_A_TIME = 200
_LONGEST_OUTAGE_S = 300
_IS_USED = tables.artifacts.c.sha256.in_(sa.select(tables.job_files.c.sha256))


@dataclass(frozen=True)
class Copied:
    jobs: int
    files: int
    lost: dict[str, list[str]] = field(default_factory=dict)
    """For each file that the service's storage had lost, the jobs that use it."""


def back_up(settings: Settings, folder: Path) -> Copied:
    """Atomic: the folder appears only when the backup is complete."""
    if folder.exists():
        raise InputError("backup_exists", f"{folder} exists already.", "Name a new folder.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with (
        Store(settings) as source,
        tempfile.TemporaryDirectory(prefix=f".{folder.name}-", dir=folder.parent) as temporary,
    ):
        require_current(source.database)
        draft = Path(temporary, "data")
        try:
            with _embedded(draft) as target:
                copied = _take_backup(source, target)
        except DiskFull as full:
            message = f"There is no room left for the backup in {folder.parent}."
            raise InputError(full.code, message, "Free some, or name another disk.") from full
        if copied.lost:
            (draft / _LOST_FILE).write_text(json.dumps(copied.lost, indent=2))
        draft.rename(folder)
    os.sync()
    return copied


def restore(settings: Settings, folder: Path) -> Copied:
    """All or nothing. The backup itself is left as it is."""
    if not (folder / _DATABASE_FILE).is_file():
        raise InputError(
            "not_a_backup",
            f"{folder} has no {_DATABASE_FILE}.",
            "Give a folder that `batchgauge backup` wrote.",
        )
    upgrade(settings.database)
    with disk_errors_named("the restore"):
        settings.data_dir.mkdir(parents=True, exist_ok=True, mode=0o700)
    with tempfile.TemporaryDirectory(prefix="restore-", dir=settings.data_dir) as temporary:
        for file in folder.glob(f"{_DATABASE_FILE}*"):
            shutil.copyfile(file, Path(temporary, file.name))
        try:
            with _embedded(Path(temporary)) as source, Store(settings) as target:
                _require_empty(target)
                return _load_backup(source, target, folder)
        except (sa.exc.DatabaseError, json.JSONDecodeError, Refused) as error:
            if isinstance(error, Refused) and error.code == "storage_unavailable":
                raise
            failure = error.__cause__ if isinstance(error, Refused) else error
            cause = getattr(failure, "orig", failure)
            raise InputError(
                "damaged_backup", f"{folder} cannot be read: {cause}.", "Use another backup."
            ) from error


def _embedded(folder: Path) -> Store:
    url = f"sqlite:///{folder.absolute() / _DATABASE_FILE}"
    upgrade(url)
    return Store(Settings(data_dir=folder, database_url=url, storage_url=None, min_free_bytes=0))


def _require_empty(store: Store) -> None:
    with store.database.read() as connection:
        for table in _tables():
            if connection.execute(sa.select(table).limit(1)).first():
                raise InputError(
                    "database_not_empty",
                    f"The database already holds {table.name}, and nothing was changed.",
                    "Restore into a new database and data folder.",
                )


def _tables() -> list[sa.Table]:
    passing = (tables.workers, tables.removals)
    return [table for table in tables.metadata.sorted_tables if table not in passing]


def _take_backup(source: Store, target: Store) -> Copied:
    """The rows first, so that the service's database holds its snapshot only for that long."""
    with target.database.write() as writing:
        _copy_tables(source, writing)
        missing = [f for f in _files(writing) if not _copy_file(f, source.storage, target)]
        for file in missing:
            _outlasting(partial(_forget_deleted, file, source, writing))
        for unused in writing.execute(STORED.where(~_IS_USED)):
            target.folder.path(unused.sha256).unlink(missing_ok=True)
        users = {file.sha256: _users(writing, file) for file in missing}
        copied = _summary(writing, {sha256: jobs for sha256, jobs in users.items() if jobs})
    if copied.lost and not copied.files:
        sha256, jobs = next(iter(copied.lost.items()))
        raise InputError(
            "artifact_missing",
            f"Every file that a job uses is missing or damaged, such as {sha256} of job {jobs[0]}.",
            "Give this command the API's BATCHGAUGE_DATA_DIR and BATCHGAUGE_STORAGE_URL.",
        )
    return copied


def _load_backup(source: Store, target: Store, folder: Path) -> Copied:
    listed = folder / _LOST_FILE
    known_lost = json.loads(listed.read_bytes()) if listed.exists() else {}
    files, lost = ArtifactFolder(folder / "artifacts"), {}
    if target.bucket:
        target.bucket.require_reachable()
    with target.database.write() as writing:
        disable_timeouts(writing)
        _copy_tables(source, writing)
        for file in _files(writing):
            if _copy_file(file, files, target):
                continue
            lost[file.sha256] = _users(writing, file)
            if file.sha256 not in known_lost:
                path = files.path(file.sha256)
                raise InputError(
                    "artifact_damaged" if path.exists() else "artifact_missing",
                    f"{path}, which job {lost[file.sha256][0]} uses, is missing or damaged.",
                    f"Put the right file there, or add its SHA-256 to the keys of {listed}.",
                )
        return _summary(writing, lost)


def _copy_tables(source: Store, writing: sa.Connection) -> None:
    with _snapshot(source) as reading:
        for table in _tables():
            _copy_rows(table, reading, writing)


def _files(connection: sa.Connection) -> list[Stored]:
    """A file that no job uses may go at any moment, and clients send it again when asked."""
    return [Stored(*row) for row in connection.execute(STORED.where(_IS_USED))]


def _users(connection: sa.Connection, file: Stored) -> list[str]:
    links = tables.job_files
    query = sa.select(links.c.job_id).where(links.c.sha256 == file.sha256)
    return sorted(set(connection.scalars(query)))


def _forget_deleted(file: Stored, source: Store, writing: sa.Connection) -> None:
    """A file that was collected since the snapshot is not lost. Its jobs go from the backup too."""
    jobs, links = tables.jobs, tables.job_files
    with source.database.read() as live:
        for job_id in set(_users(writing, file)) - set(_users(live, file)):
            if live.scalar(sa.select(jobs.c.id).where(jobs.c.id == job_id)):
                # The output of an attempt that has been interrupted.
                this = links.c.job_id == job_id, links.c.sha256 == file.sha256
                writing.execute(sa.delete(links).where(*this))
            else:
                writing.execute(sa.delete(jobs).where(jobs.c.id == job_id))


def _summary(writing: sa.Connection, lost: dict[str, list[str]]) -> Copied:
    """Also leaves only the rows of files that jobs use, each marked as it was found."""
    artifacts = tables.artifacts
    writing.execute(sa.delete(artifacts).where(~_IS_USED))
    writing.execute(sa.update(artifacts).values(damaged=False, arriving_until=None))
    for sha256 in lost:
        writing.execute(sa.update(artifacts).where(artifacts.c.sha256 == sha256), {"damaged": True})
    jobs, files = (
        writing.execute(sa.select(sa.func.count()).select_from(table)).scalar_one()
        for table in (tables.jobs, artifacts)
    )
    return Copied(jobs, files - len(lost), lost)


@contextmanager
def _snapshot(store: Store) -> Iterator[sa.Connection]:
    """A consistent snapshot of the database, which blocks no writer."""
    with store.database.read() as connection:
        isolation = "" if store.database.embedded else " ISOLATION LEVEL REPEATABLE READ READ ONLY"
        connection.exec_driver_sql(f"BEGIN{isolation}")
        disable_timeouts(connection)
        yield connection


def _copy_rows(table: sa.Table, reading: sa.Connection, writing: sa.Connection) -> None:
    # By key rather than with a cursor: Postgres's driver would hold a whole table in memory.
    key = list(table.primary_key)
    first_page = page = sa.select(table).order_by(*key).limit(_ROWS_AT_A_TIME)
    while rows := reading.execute(page).mappings().all():
        writing.execute(sa.insert(table), [dict(row) for row in rows])
        page = first_page.where(sa.tuple_(*key) > tuple(rows[-1][column] for column in key))
    serial = table.autoincrement_column
    if serial is not None and writing.dialect.name == "postgresql":
        sequence = sa.func.pg_get_serial_sequence(table.name, serial.name)
        writing.execute(sa.select(sa.func.setval(sequence, sa.func.max(serial))))


def _copy_file(file: Stored, source: Storage, target: Store) -> bool:
    """False if the file is missing, or does not match its SHA-256."""

    def attempt() -> bool:
        with target.folder.receive() as copy:
            try:
                for chunk in source.read(file):
                    copy.write(chunk)
            except FileNotFoundError:
                return False
            if copy.sha256 != file.sha256:
                return False
            if target.bucket:
                target.bucket.write(file, copy.path)
            else:
                copy.sync()
                copy.place()
            return True

    # Only a bucket has outages.
    is_remote = target.bucket or not isinstance(source, ArtifactFolder)
    return _outlasting(attempt) if is_remote else attempt()


def _outlasting(step: Callable[[], T]) -> T:
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(is_passing),
        stop=tenacity.stop_after_delay(_LONGEST_OUTAGE_S),
        wait=tenacity.wait_exponential(multiplier=0.1, max=5),
        reraise=True,
    )(step)
