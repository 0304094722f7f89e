"""Tries each part that the service depends on.

Each check describes what it found, or raises `Unavailable` with the cause and its cure.
"""

import secrets

from batchgauge.limits import GIB
from batchgauge_store.blobs.storage import Stored
from batchgauge_store.db.outages import READ_ONLY
from batchgauge_store.errors import Unavailable
from batchgauge_store.queue import wakeups
from batchgauge_store.store import Store


def check_database(store: Store) -> str:
    with store.database.write() as connection:
        version = ".".join(map(str, connection.dialect.server_version_info or ()))
        if store.database.embedded:
            connection.exec_driver_sql("PRAGMA user_version = 0")  # A write that changes nothing.
            return f"SQLite {version} takes writes"
        if connection.exec_driver_sql("SHOW transaction_read_only").scalar() == "on":
            raise Unavailable("database_unavailable", *READ_ONLY)
        return f"Postgres {version} takes writes"


def check_broker(store: Store) -> str:
    wakeups.require_broker(store.settings)
    return "The broker answers" if store.settings.broker_url else "It is in the data folder"


def check_storage(store: Store) -> str:
    """Writes a small file, reads it back from a bucket, and removes it."""
    content = secrets.token_bytes(32)
    with store.folder.receive() as file:
        file.write(content)
        if bucket := store.bucket:
            bucket.require_reachable()
            probe = Stored(file.sha256, file.size_bytes, "probe")
            bucket.write(probe, file.path)
            try:
                b"".join(bucket.read(probe))
            except FileNotFoundError:
                raise Unavailable(
                    "storage_unavailable",
                    "The bucket does not have a file that it has just accepted.",
                    "Use storage in which a read sees every earlier write.",
                ) from None
            finally:
                bucket.remove(probe.key)
    free = f"{store.folder.free_bytes() / GIB:,.1f} GiB free"
    if bucket:
        return f"{bucket.url} takes files, and the data folder has {free} for those in transit"
    return f"{store.folder.root} takes files, and has {free}"
