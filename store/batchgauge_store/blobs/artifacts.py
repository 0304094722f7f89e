"""The artifact index: which files exist, who uploaded them, and garbage collection.

A file is placed, used or removed only by a transaction that holds its row. So collection cannot
take a file from under a new upload or a new job, whichever comes first.
"""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from pathlib import Path

import sqlalchemy as sa

from batchgauge_store.blobs.local import Incoming
from batchgauge_store.db.database import insert, now
from batchgauge_store.db.tables import artifact_owners, artifacts, job_files
from batchgauge_store.store import Store


def add(store: Store, file: Incoming, owner: str | None) -> None:
    """Keep a received file for the grace period, and for as long as a job uses it."""
    prepare(store, [file])
    with store.database.write() as connection:
        place(connection, file, owner, _end_of_grace(store, connection))


def add_file(store: Store, path: Path, owner: str | None = None) -> str:
    """Copy a file in, and return its SHA-256."""
    with store.folder.receive() as file:
        file.copy_from(path)
        add(store, file, owner)
        return file.sha256


def prepare(store: Store, files: Sequence[Incoming]) -> None:
    """Sync the files to disk, before the transaction that moves them into place.

    Their rows are committed first: a crash then leaves a row to collect, never a stray file.
    """
    for file in files:
        file.sync()
        with store.database.write() as connection:
            row = {"sha256": file.sha256, "size_bytes": file.size_bytes}
            statement = insert(connection, artifacts).values(**row, keep_until=now(connection))
            connection.execute(statement.on_conflict_do_nothing())


def place(
    connection: sa.Connection, file: Incoming, owner: str | None, keep_until: datetime
) -> None:
    row = {"sha256": file.sha256, "size_bytes": file.size_bytes, "keep_until": keep_until}
    connection.execute(
        insert(connection, artifacts)
        .values(row)
        .on_conflict_do_update(index_elements=["sha256"], set_={"keep_until": _later(keep_until)})
    )
    if owner is not None:
        statement = insert(connection, artifact_owners).values(sha256=file.sha256, owner=owner)
        connection.execute(statement.on_conflict_do_nothing())
    file.place()


def hold(store: Store, connection: sa.Connection, sha256: str) -> bool:
    """Whether the file exists. If so, it is locked against collection until the commit."""
    row = sa.select(artifacts.c.sha256).where(artifacts.c.sha256 == sha256)
    held = connection.scalar(row.with_for_update(read=True, key_share=True))
    return held is not None and store.folder.path(sha256).is_file()


def find(store: Store, sha256: str, owner: str | None) -> Path | None:
    """The file, if `owner` has sent it. With None, if anyone has."""
    with store.database.read() as connection:
        found = connection.scalar(sa.select(artifacts.c.sha256).where(_sent_by(owner, sha256)))
    path = store.folder.path(sha256)
    return path if found and path.is_file() else None


def reserve(store: Store, sha256: str, owner: str | None) -> Path | None:
    """Find the file and start its grace period again, because a job is about to name it."""
    with store.database.write() as connection:
        keep_until = _later(_end_of_grace(store, connection))
        sent = _sent_by(owner, sha256)
        connection.execute(sa.update(artifacts).where(sent).values(keep_until=keep_until))
    return find(store, sha256, owner)


def end_grace(connection: sa.Connection, sha256: str) -> bool:
    """Ends the grace period, so that an output is deleted with its job. False if missing."""
    statement = sa.update(artifacts).where(artifacts.c.sha256 == sha256)
    return connection.execute(statement.values(keep_until=now(connection))).rowcount > 0


def collect(store: Store, among: Collection[str] | None = None) -> int:
    """Remove the artifacts that no job uses and whose grace is over. Returns how many."""
    with store.database.read() as connection:
        unneeded = (
            artifacts.c.keep_until <= now(connection),
            ~sa.exists().where(job_files.c.sha256 == artifacts.c.sha256),
        )
        query = sa.select(artifacts.c.sha256).where(*unneeded)
        if among is not None:
            query = query.where(artifacts.c.sha256.in_(among))
        candidates = connection.scalars(query).all()
    removed = 0
    for sha256 in candidates:
        this = artifacts.c.sha256 == sha256
        with store.database.write() as connection:
            # Check for users after locking: only a later statement sees a newly committed job.
            row = sa.select(artifacts.c.sha256).where(this).with_for_update(skip_locked=True)
            if connection.scalar(row) is None:
                continue
            if connection.execute(sa.delete(artifacts).where(this, *unneeded)).rowcount:
                store.folder.path(sha256).unlink(missing_ok=True)
                removed += 1
    return removed


def _sent_by(owner: str | None, sha256: str) -> sa.ColumnElement[bool]:
    this = artifacts.c.sha256 == sha256
    sent = sa.exists().where(artifact_owners.c.sha256 == sha256, artifact_owners.c.owner == owner)
    return this if owner is None else this & sent


def _end_of_grace(store: Store, connection: sa.Connection) -> datetime:
    return now(connection) + timedelta(seconds=store.settings.artifact_grace_s)


def _later(moment: datetime) -> sa.ColumnElement[datetime]:
    kept = artifacts.c.keep_until
    return sa.case((kept > moment, kept), else_=sa.literal(moment, kept.type))
