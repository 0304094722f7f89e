"""Connections, transactions, time and locks: all that differs between Postgres and SQLite."""

import sqlite3
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from batchgauge_store.db.outages import as_outage
from batchgauge_store.db.reserve import Reserve
from batchgauge_store.db.urls import parse_url
from batchgauge_store.errors import DiskFull, disk_errors_named

T = TypeVar("T")

TIMEOUT_S = 10
"""The timeout for a connection, for a lock, and for an idle transaction."""

# A worker frozen inside a transaction would otherwise hold its locks for good. The timeouts belong
# to the transaction, because a pooler gives the next one another connection.
_BEGIN_ON_POSTGRES = (
    f"BEGIN; SET LOCAL idle_in_transaction_session_timeout = '{TIMEOUT_S}s'; "
    f"SET LOCAL lock_timeout = '{2 * TIMEOUT_S}s'"
)


class Database:
    def __init__(self, url: str, connections: int = 10) -> None:
        self.engine = _create_engine(parse_url(url), connections)
        self.embedded = self.engine.dialect.name == "sqlite"
        self.file = Path(self.engine.url.database or "") if self.embedded else None
        self.reserve = Reserve(self.file) if self.file else None
        if self.reserve:
            self.reserve.release_if_full()  # SQLite cannot even open a database on a full disk.

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """A connection outside any transaction, so that a query costs one round trip."""
        try:
            with self.engine.connect() as connection:
                yield connection
        except (sa.exc.DBAPIError, sa.exc.TimeoutError) as error:
            if outage := as_outage(error, self.file):
                raise outage from error
            raise

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """A transaction that commits when the block ends without an exception."""
        with self.read() as connection:
            # SQLite fails at once, without waiting, when a reader turns writer behind another.
            connection.exec_driver_sql("BEGIN IMMEDIATE" if self.embedded else _BEGIN_ON_POSTGRES)
            yield connection
            connection.commit()

    def write_to_free_space(self, work: Callable[[sa.Connection], T]) -> T:
        """Run `work` in a transaction that, on a full disk, may use up SQLite's reserve."""
        try:
            with self.write() as connection:
                return work(connection)
        except DiskFull:
            if self.reserve is None:
                raise
        self.reserve.release()
        with suppress(DiskFull), self.read() as connection:
            connection.exec_driver_sql("PRAGMA wal_checkpoint(RESTART)")  # Its room is used again.
        with self.write() as connection:
            return work(connection)

    def close(self) -> None:
        self.engine.dispose()


def now(connection: sa.Connection) -> datetime:
    """The database's time: hosts' clocks differ, and leases must not depend on them."""
    if connection.dialect.name == "sqlite":
        return datetime.now(UTC)
    moment: datetime = connection.exec_driver_sql("SELECT clock_timestamp()").scalar_one()
    return moment.astimezone(UTC)


def lock(connection: sa.Connection, name: str) -> None:
    """Hold `name` until the transaction ends. SQLite's writers take turns anyway."""
    if connection.dialect.name == "postgresql":
        key = sa.literal(zlib.crc32(name.encode()), sa.BigInteger)
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(key)))


def insert(connection: sa.Connection, table: sa.Table) -> postgresql.Insert | sqlite.Insert:
    """An INSERT that offers ON CONFLICT."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


def upsert(connection: sa.Connection, table: sa.Table, key: dict[str, Any], **values: Any) -> None:
    statement = insert(connection, table).values(**key, **values)
    changes = {column: statement.excluded[column] for column in values}
    connection.execute(statement.on_conflict_do_update(index_elements=list(key), set_=changes))


def starts_with(
    connection: sa.Connection, column: sa.Column[str], prefix: str
) -> sa.ColumnElement[bool]:
    """As a range of bytes, which an index serves in any locale. LIKE ignores case on SQLite."""
    at_least, below = (">=", "<") if connection.dialect.name == "sqlite" else ("~>=~", "~<~")
    return column.bool_op(at_least)(prefix) & column.bool_op(below)(f"{prefix}\U0010ffff")


def disable_timeouts(connection: sa.Connection) -> None:
    """Turn off this transaction's timeouts, for a migration or a backup."""
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
        connection.exec_driver_sql("SET LOCAL lock_timeout = 0")


def _create_engine(url: sa.URL, connections: int) -> sa.Engine:
    options: dict[str, Any] = {
        "isolation_level": "AUTOCOMMIT",
        "pool_size": connections,
        "max_overflow": 0,
        "pool_timeout": TIMEOUT_S,
        "pool_use_lifo": True,
        "hide_parameters": True,
    }
    if url.get_backend_name() == "sqlite":
        with disk_errors_named("the database"):
            Path(url.database or "").parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        engine = sa.create_engine(url, connect_args={"timeout": TIMEOUT_S}, **options)
        sa.event.listen(engine, "connect", _prepare_sqlite)
        return engine
    timeouts = {"connect_timeout": 3, "tcp_user_timeout": TIMEOUT_S * 1000, "keepalives_idle": 5}
    arguments = {key: value for key, value in timeouts.items() if key not in url.query}
    # No prepared statements: behind a pooler, the next connection would not have them.
    return sa.create_engine(
        url, connect_args=arguments | {"prepare_threshold": None}, pool_pre_ping=True, **options
    )


def _prepare_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")
