"""Garbage collection: removes the artifacts that no job uses.

Such a file stays for the grace period, in case it is named again. When room is short, only those
stay that a client sent or asked about in the last hour, and that no deleted job has used since.
"""

import time
from collections.abc import Collection
from datetime import datetime, timedelta

import sqlalchemy as sa

from batchgauge_store.blobs.artifacts import STORED
from batchgauge_store.blobs.storage import Stored
from batchgauge_store.db.database import now
from batchgauge_store.db.tables import artifacts, job_files, removals
from batchgauge_store.errors import DiskFull
from batchgauge_store.store import Store

_HOUR_S = 3600


def collect(store: Store, among: Collection[str] | None = None) -> int:
    """Returns how many files were removed."""
    with store.database.read() as connection:
        moment = now(connection)
        unneeded = (
            artifacts.c.keep_until <= (_spare_until(store, moment) if _is_short(store) else moment),
            artifacts.c.arriving_until.is_(None) | (artifacts.c.arriving_until <= moment),
            ~sa.exists().where(job_files.c.sha256 == artifacts.c.sha256),
        )
        query = sa.select(artifacts.c.sha256).where(*unneeded)
        if among is not None:
            query = query.where(artifacts.c.sha256.in_(among))
        candidates = connection.scalars(query).all()
    keys = []
    for sha256 in candidates:
        this = artifacts.c.sha256 == sha256
        with store.database.write() as connection:
            # Check for users after locking: only a later statement sees a newly committed job.
            row = connection.execute(STORED.where(this).with_for_update(skip_locked=True)).first()
            if row and connection.execute(sa.delete(artifacts).where(this, *unneeded)).rowcount:
                keys.append(Stored(*row).key)
                if store.bucket:
                    connection.execute(sa.insert(removals).values(key=keys[-1]))
                else:
                    store.folder.path(sha256).unlink(missing_ok=True)
    _empty_removals(store, None if among is None else keys)
    return len(keys)


def mark_spare(store: Store, connection: sa.Connection, hashes: Collection[str]) -> None:
    """These files' job is being deleted, so they are the first to go when room is short."""
    until = _spare_until(store, now(connection))
    kept = artifacts.c.sha256.in_(hashes), artifacts.c.keep_until > until
    # A locked row is being named by a new job. Waiting for it could deadlock.
    free = sa.select(artifacts.c.sha256).where(*kept).with_for_update(skip_locked=True)
    connection.execute(
        sa.update(artifacts).where(artifacts.c.sha256.in_(free)).values(keep_until=until)
    )


def make_room(store: Store, size_bytes: int) -> None:
    """Raises `DiskFull` if an upload would not fit even without the spare files."""
    try:
        store.folder.require_room(size_bytes)
    except DiskFull:
        if store.bucket:  # Its files take no room here.
            raise
        note_shortage(store)
        collect(store)
        store.folder.require_room(size_bytes)


def note_shortage(store: Store) -> None:
    """Something did not fit. For an hour, deleting a job frees its files at once."""
    store.short_until = time.monotonic() + _HOUR_S


def _is_short(store: Store) -> bool:
    if time.monotonic() < store.short_until:
        return True
    try:
        if store.bucket is None and store.folder.root.is_dir():
            store.folder.require_room(0)
    except DiskFull:
        return True
    return False


def _spare_until(store: Store, moment: datetime) -> datetime:
    return moment + timedelta(seconds=max(0, store.settings.artifact_grace_s - _HOUR_S))


def _empty_removals(store: Store, keys: Collection[str] | None) -> None:
    """Delete objects from the bucket. Those that an outage leaves stay listed for next time."""
    if store.bucket is None:
        return
    if keys is None:
        with store.database.read() as connection:
            keys = connection.scalars(sa.select(removals.c.key)).all()
    for key in keys:
        store.bucket.remove(key)
        with store.database.write() as connection:
            connection.execute(sa.delete(removals).where(removals.c.key == key))
