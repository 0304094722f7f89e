"""Tries each part that the service depends on.

Each check describes what it found, or raises `Unavailable` with the cause and its cure.
"""

import secrets

from batchgauge.limits import GIB
from batchgauge_store.queue import wakeups
from batchgauge_store.store import Store


def check_database(store: Store) -> str:
    with store.database.write() as connection:
        version = ".".join(map(str, connection.dialect.server_version_info or ()))
        if store.database.embedded:
            connection.exec_driver_sql("PRAGMA user_version = 0")  # A write that changes nothing.
            return f"SQLite {version} takes writes"
        connection.exec_driver_sql("SELECT txid_current()")  # A replica refuses this.
        return f"Postgres {version} takes writes"


def check_broker(store: Store) -> str:
    wakeups.require_broker(store.settings)
    return "The broker answers" if store.settings.broker_url else "It is in the data folder"


def check_storage(store: Store) -> str:
    with store.folder.receive() as file:
        file.write(secrets.token_bytes(32))
    return (
        f"{store.folder.root} takes files, and has {store.folder.free_bytes() / GIB:,.1f} GiB free"
    )
