"""Connections, transactions, time and locks: all that differs between Postgres and SQLite."""

import logging
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from batchgauge_store.errors import DiskFull, Refused, Unavailable

log = logging.getLogger(__name__)

TIMEOUT_S = 10
"""The timeout for a connection, for a lock, and for an idle transaction."""

# By prefix: a lost connection, a conflict, no free connection, a lock's timeout, or a shutdown.
_PASSING_ERRORS = ("08", "25P03", "40", "53300", "55P03", "57P", "SQLITE_BUSY", "SQLITE_LOCKED")


class Database:
    def __init__(self, url: str, connections: int = 10) -> None:
        self.engine = _create_engine(sa.make_url(url), connections)
        self.embedded = self.engine.dialect.name == "sqlite"

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """A connection outside any transaction, so that a query costs one round trip."""
        try:
            with self.engine.connect() as connection:
                yield connection
        except (sa.exc.DBAPIError, sa.exc.TimeoutError) as error:
            if outage := _as_outage(error):
                raise outage from error
            raise

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """A transaction that commits when the block ends without an exception."""
        with self.read() as connection:
            # SQLite fails at once, without waiting, when a reader turns writer behind another.
            connection.exec_driver_sql("BEGIN IMMEDIATE" if self.embedded else "BEGIN")
            yield connection
            connection.commit()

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
        Path(url.database or "").parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        engine = sa.create_engine(url, connect_args={"timeout": TIMEOUT_S}, **options)
        sa.event.listen(engine, "connect", _prepare_sqlite)
        return engine
    timeouts = {"connect_timeout": 3, "tcp_user_timeout": TIMEOUT_S * 1000, "keepalives_idle": 5}
    url = url.set(drivername="postgresql+psycopg")
    engine = sa.create_engine(
        url, connect_args={**timeouts, **url.query}, pool_pre_ping=True, **options
    )
    sa.event.listen(engine, "connect", _prepare_postgres)
    return engine


def _prepare_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")


def _prepare_postgres(connection: Any, _record: object) -> None:
    # A worker frozen inside a transaction would otherwise hold its locks for good.
    connection.execute(f"SET idle_in_transaction_session_timeout = '{TIMEOUT_S}s'")
    connection.execute(f"SET lock_timeout = '{2 * TIMEOUT_S}s'")


def _as_outage(error: sa.exc.DBAPIError | sa.exc.TimeoutError) -> Unavailable | None:
    cause = getattr(error, "orig", error)
    code = getattr(cause, "sqlstate", None) or getattr(cause, "sqlite_errorname", None)
    if code in ("53100", "SQLITE_FULL"):
        return DiskFull("the database")
    if code == "42P01" or str(cause).startswith("no such table"):
        return not_migrated()
    lost = getattr(error, "connection_invalidated", False)
    is_permanent = code and not lost and not code.startswith(_PASSING_ERRORS)
    if is_permanent and not isinstance(error, sa.exc.IntegrityError):
        log.error("The database refused a statement: %s", str(cause).partition("\n")[0])
        return Refused(
            "database_error",
            f"The database refused a statement, with the error code {code}.",
            "An operator will find its message in the service's log.",
        )
    if lost or isinstance(error, sa.exc.OperationalError | sa.exc.TimeoutError):
        # The driver's message names hosts and users, so it is logged and not returned.
        log.warning("The database did not answer: %s", str(cause).partition("\n")[0])
        return Unavailable(
            "database_unavailable", "The database is not answering.", "Try again in a few seconds."
        )
    return None


def not_migrated() -> Unavailable:
    return Refused(
        "database_not_migrated",
        "The database's tables are not those of this release.",
        "Run `batchgauge migrate`.",
    )
