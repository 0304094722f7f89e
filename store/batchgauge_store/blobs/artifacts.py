"""The artifact index: which files exist, who uploaded them, and whether they are intact.

A file is placed, used or removed only by a transaction that holds its row. So collection cannot
take a file from under a new upload or a new job, whichever comes first. A bucket is too slow to
wait for inside a transaction: a file goes there first, while its row says that it is arriving.
"""

import hashlib
import logging
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from batchgauge.errors import InputError
from batchgauge_store.blobs.local import Incoming
from batchgauge_store.blobs.storage import Stored
from batchgauge_store.db.database import insert, now
from batchgauge_store.db.tables import artifact_owners, artifacts, job_files
from batchgauge_store.errors import ArtifactLost, Unavailable
from batchgauge_store.store import Store

log = logging.getLogger(__name__)

STORED = sa.select(*(artifacts.c[field.name] for field in fields(Stored)))
_LONGEST_ARRIVAL = timedelta(hours=6)


def add(store: Store, file: Incoming, owner: str | None) -> None:
    """Keep a received file for the grace period, and for as long as a job uses it."""
    prepare(store, [file])
    with store.database.write() as connection:
        place(store, connection, file, owner, _end_of_grace(store, connection))


def add_file(store: Store, path: Path, owner: str | None = None) -> str:
    """Copy a file in, and return its SHA-256."""
    with store.folder.receive() as file:
        file.copy_from(path)
        add(store, file, owner)
        return file.sha256


def prepare(store: Store, files: Sequence[Incoming]) -> None:
    """Sync the files to disk or send them to the bucket, before the transaction that names them.

    Their rows are committed first: a crash then leaves a row to collect, never a stray file.
    """
    for file in files:
        if store.bucket is None:
            file.sync()
        with store.database.write() as connection:
            moment = now(connection)
            arriving = {"arriving_until": moment + _LONGEST_ARRIVAL if store.bucket else None}
            file.generation = _upsert(connection, file, moment, arriving)
        if store.bucket:
            store.bucket.write(Stored(file.sha256, file.size_bytes, file.generation), file.path)


def place(
    store: Store, connection: sa.Connection, file: Incoming, owner: str | None, keep_until: datetime
) -> None:
    """Name a prepared file. It has replaced any damaged copy."""
    changes = {"keep_until": _later(keep_until), "arriving_until": None, "damaged": False}
    generation = _upsert(connection, file, keep_until, changes)
    if owner is not None:
        statement = insert(connection, artifact_owners).values(sha256=file.sha256, owner=owner)
        connection.execute(statement.on_conflict_do_nothing())
    if store.bucket is None:
        file.place()
    elif generation != file.generation:
        raise Unavailable(
            "storage_unavailable", "The file was collected while it was being stored.", "Try again."
        )


def hold(connection: sa.Connection, sha256: str) -> bool:
    """Whether the file has a row. If so, it is locked against collection until the commit."""
    row = sa.select(artifacts.c.sha256).where(artifacts.c.sha256 == sha256)
    return connection.scalar(row.with_for_update(read=True, key_share=True)) is not None


def find(store: Store, sha256: str, owner: str | None) -> Stored | None:
    """The file, if `owner` has sent it. With None, if anyone has.

    Raises `ArtifactLost` if it is gone, has the wrong size, or was found to be damaged.
    """
    query = STORED.where(_sent_by(owner, sha256))
    with store.database.read() as connection:
        row = connection.execute(query).first()
    if row is None:
        return None
    file = Stored(*row)
    if not file.damaged and store.storage.size_of(file) == file.size_bytes:
        return file
    # It is not lost if it was collected just now, or has yet to arrive.
    was_placed = sa.or_(
        *(sa.exists().where(table.c.sha256 == sha256) for table in (artifact_owners, job_files))
    )
    with store.database.read() as connection:
        if connection.execute(query.where(was_placed)).first() != row:
            return None
    raise _lost(sha256)


def reserve(store: Store, sha256: str, owner: str | None) -> Stored | None:
    """Find the file and start its grace period again, because a job is about to name it."""
    with store.database.write() as connection:
        keep_until = _later(_end_of_grace(store, connection))
        sent = _sent_by(owner, sha256)
        connection.execute(sa.update(artifacts).where(sent).values(keep_until=keep_until))
    return find(store, sha256, owner)


def verify(store: Store, file: Stored, write: Callable[[bytes], object] = lambda _: None) -> None:
    """Give the whole file to `write`. Raises `ArtifactLost` unless its hash is right."""
    digest = hashlib.sha256()
    try:
        for chunk in store.storage.read(file):
            digest.update(chunk)
            write(chunk)
    except FileNotFoundError:
        raise _lost(file.sha256) from None
    if digest.hexdigest() != file.sha256:
        # From now on a client that asks is told to send it again.
        with store.database.write() as connection:
            this = artifacts.c.sha256 == file.sha256
            connection.execute(sa.update(artifacts).where(this).values(damaged=True))
        raise _lost(file.sha256)


@contextmanager
def on_disk(store: Store, file: Stored) -> Iterator[Path]:
    """The file's path, while the block runs. What the block refuses is checked for damage."""
    if store.bucket:
        with store.folder.receive() as copy:
            verify(store, file, copy.write)
            yield copy.path
        return
    try:
        yield store.folder.path(file.sha256)
    except InputError:
        verify(store, file)
        raise


def end_grace(connection: sa.Connection, sha256: str) -> bool:
    """Ends the grace period, so that an output is deleted with its job. False if missing."""
    statement = sa.update(artifacts).where(artifacts.c.sha256 == sha256)
    return connection.execute(statement.values(keep_until=now(connection))).rowcount > 0


def _upsert(
    connection: sa.Connection, file: Incoming, keep_until: datetime, changes: dict[str, Any]
) -> str | None:
    """Add the file's row, or apply `changes` to it. Returns its generation."""
    statement = insert(connection, artifacts).values(
        sha256=file.sha256,
        size_bytes=file.size_bytes,
        generation=secrets.token_hex(4),
        keep_until=keep_until,
        arriving_until=changes["arriving_until"],
    )
    either = statement.on_conflict_do_update(index_elements=["sha256"], set_=changes)
    generation: str | None = connection.scalar(either.returning(artifacts.c.generation))
    return generation


def _lost(sha256: str) -> ArtifactLost:
    log.error("The stored file %s is missing or damaged. Its next upload repairs it.", sha256)
    return ArtifactLost(sha256)


def _sent_by(owner: str | None, sha256: str) -> sa.ColumnElement[bool]:
    this = artifacts.c.sha256 == sha256
    sent = sa.exists().where(artifact_owners.c.sha256 == sha256, artifact_owners.c.owner == owner)
    return this if owner is None else this & sent


def _end_of_grace(store: Store, connection: sa.Connection) -> datetime:
    return now(connection) + timedelta(seconds=store.settings.artifact_grace_s)


def _later(moment: datetime) -> sa.ColumnElement[datetime]:
    kept = artifacts.c.keep_until
    return sa.case((kept > moment, kept), else_=sa.literal(moment, kept.type))
