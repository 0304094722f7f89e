"""Backups. A backup is a SQLite data folder, whichever database it was taken from.

So it needs no tools of Postgres, `batchgauge serve --data` opens it as it is, and the revisions
bring an old one up to date.
"""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa

from batchgauge.errors import InputError
from batchgauge_migrations import require_current, upgrade
from batchgauge_store.blobs.local import ArtifactFolder
from batchgauge_store.db import tables
from batchgauge_store.db.database import disable_timeouts
from batchgauge_store.errors import Refused
from batchgauge_store.settings import Settings
from batchgauge_store.store import Store

_DATABASE_FILE = "batchgauge.db"
_ROWS_AT_A_TIME = 200
_USED = sa.select(tables.job_files.c.sha256)


@dataclass(frozen=True)
class Copied:
    jobs: int
    files: int


def back_up(settings: Settings, folder: Path) -> Copied:
    """Atomic: the folder appears only when the backup is complete."""
    if folder.exists():
        raise InputError("backup_exists", f"{folder} exists already.", "Name a new folder.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{folder.name}-", dir=folder.parent) as temporary:
        draft = Path(temporary, "data")
        with Store(settings) as source, _embedded(draft) as target:
            require_current(source.database)
            copied = _copy(source, target, source.folder)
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
    settings.data_dir.mkdir(parents=True, exist_ok=True, mode=0o700)
    with tempfile.TemporaryDirectory(prefix="restore-", dir=settings.data_dir) as temporary:
        for file in folder.glob(f"{_DATABASE_FILE}*"):
            shutil.copyfile(file, Path(temporary, file.name))
        try:
            with _embedded(Path(temporary)) as source, Store(settings) as target:
                _require_empty(target)
                return _copy(source, target, ArtifactFolder(folder / "artifacts"))
        except (sa.exc.DatabaseError, Refused) as error:
            failure = error.__cause__ if isinstance(error, Refused) else error
            cause = getattr(failure, "orig", failure)
            raise InputError(
                "damaged_backup", f"{folder} cannot be read: {cause}.", "Use another backup."
            ) from error


def _embedded(folder: Path) -> Store:
    url = f"sqlite:///{folder.absolute() / _DATABASE_FILE}"
    upgrade(url)
    return Store(Settings(data_dir=folder, database_url=url, min_free_bytes=0))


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
    return [table for table in tables.metadata.sorted_tables if table is not tables.workers]


def _copy(source: Store, target: Store, files: ArtifactFolder) -> Copied:
    with _snapshot(source) as reading, target.database.write() as writing:
        disable_timeouts(writing)
        for table in _tables():
            _copy_rows(table, reading, writing)
        # A file that no job uses may go at any moment, and clients send it again when asked.
        writing.execute(sa.delete(tables.artifacts).where(tables.artifacts.c.sha256.not_in(_USED)))
        needed = writing.scalars(_USED.distinct()).all()
        for sha256 in needed:
            _copy_file(files.path(sha256), target.folder)
        jobs = writing.execute(sa.select(sa.func.count()).select_from(tables.jobs)).scalar_one()
    return Copied(jobs, len(needed))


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


def _copy_file(path: Path, target: ArtifactFolder) -> None:
    if not path.is_file():
        raise InputError(
            "artifact_missing",
            f"{path}, which a job uses, is missing.",
            "Check BATCHGAUGE_DATA_DIR. If the job was deleted just now, run this again.",
        )
    with target.receive() as copy:
        copy.copy_from(path)
        if copy.sha256 != path.name:
            raise InputError(
                "artifact_damaged",
                f"{path} does not match its SHA-256.",
                "Put the right file there, or delete the jobs that use it.",
            )
        copy.sync()
        copy.place()
