"""Turns a database driver's error into its cause and its cure.

A driver's message names hosts and users, so it is logged and never returned.
"""

import logging
import os
import re
import shutil
from pathlib import Path

import sqlalchemy as sa

from batchgauge.limits import MIB
from batchgauge_store.errors import DiskFull, Refused, Unavailable

log = logging.getLogger(__name__)

# By prefix: a lost connection, a conflict, no free connection, a lock's timeout, or a shutdown.
_PASSING_ERRORS = ("08", "25P03", "40", "53300", "55P03", "57P", "SQLITE_BUSY", "SQLITE_LOCKED")
_FILE_ERRORS = ("SQLITE_CANTOPEN", "SQLITE_IOERR", "SQLITE_READONLY")

READ_ONLY = (
    "The database server is read-only, as a replica is.",
    "Name the primary in BATCHGAUGE_DATABASE_URL, or wait for a failover to end.",
)
# libpq gives a failed connection no error code. For each message: the cause, and the cure.
_WRONG_SETTINGS = {
    r'database ".*" does not exist|no such database': (
        "The database server has no database of that name.",
        "Correct the name in BATCHGAUGE_DATABASE_URL, or create the database.",
    ),
    r'authentication failed|no password supplied|role ".*" (does not exist|is not permitted)': (
        "The database server refused the user or the password.",
        "Correct them in BATCHGAUGE_DATABASE_URL.",
    ),
    r"server does not support SSL": (
        "The database server offers no TLS, which `sslmode` demands.",
        "Turn TLS on there, or change `sslmode` in BATCHGAUGE_DATABASE_URL.",
    ),
    r"certificate": (
        "A certificate for the database's TLS is missing, or cannot be verified.",
        "Check the host's name, `sslmode` and `sslrootcert` in BATCHGAUGE_DATABASE_URL.",
    ),
    r"pg_hba\.conf|SSL required": (
        "The database server admits no such connection from this host.",
        "Check `sslmode` in BATCHGAUGE_DATABASE_URL, and the server's pg_hba.conf.",
    ),
    r"invalid \S*sslmode\S* value": (
        "`sslmode` in BATCHGAUGE_DATABASE_URL is not one that Postgres knows.",
        "Use disable, allow, prefer, require, verify-ca or verify-full.",
    ),
    r"invalid (connection option|\S+ value|integer value)|unsupported startup parameter": (
        "An option in BATCHGAUGE_DATABASE_URL is not valid.",
        "Correct the option that the log names.",
    ),
    r"permission denied for database": (
        "The user may not connect to that database.",
        "Grant it CONNECT, or correct BATCHGAUGE_DATABASE_URL.",
    ),
    r"session is read-only|in a read-only transaction": READ_ONLY,
    r"failed to resolve host|could not translate host name": (
        "The name of the database's host does not resolve.",
        "Check it in BATCHGAUGE_DATABASE_URL, and that the host is running.",
    ),
}


def as_outage(
    error: sa.exc.DBAPIError | sa.exc.TimeoutError, file: Path | None
) -> Unavailable | None:
    """None for an error that is the caller's own. `file` is the database, if it is SQLite."""
    cause = getattr(error, "orig", error)
    code = getattr(cause, "sqlstate", None) or getattr(cause, "sqlite_errorname", None)
    said = str(cause).partition("\n")[0]
    if code in ("53100", "SQLITE_FULL"):
        return DiskFull("the database")
    if code == "42P01" or said.startswith("no such table"):
        return not_migrated()
    if file and code and code.startswith(_FILE_ERRORS) and (fault := _folder_fault(file, code)):
        return fault
    if code in (None, "08P01", "25006"):  # PgBouncer's refusals are all 08P01.
        for pattern, (message, hint) in _WRONG_SETTINGS.items():
            if re.search(pattern, str(cause)):
                log.warning("The database cannot be used: %s", said)
                return Unavailable("database_unavailable", message, hint)
    lost = getattr(error, "connection_invalidated", False)
    is_permanent = code and not lost and not code.startswith(_PASSING_ERRORS)
    if is_permanent and not isinstance(error, sa.exc.IntegrityError):
        log.error("The database refused a statement: %s", said)
        return Refused(
            "database_error",
            f"The database refused a statement, with the error code {code}.",
            "An operator will find its message in the service's log.",
        )
    if lost or isinstance(error, sa.exc.OperationalError | sa.exc.TimeoutError):
        log.warning("The database did not answer: %s", said)
        return Unavailable(
            "database_unavailable",
            "The database is not answering.",
            "Try again shortly. If it lasts, check the server and BATCHGAUGE_DATABASE_URL.",
        )
    return None


def not_migrated() -> Unavailable:
    return Refused(
        "database_not_migrated",
        "The database's tables are not those of this release.",
        "Run `batchgauge migrate`.",
    )


def _folder_fault(file: Path, code: str) -> Unavailable | None:
    """SQLite has the same codes for a full disk as for one that it may not write to."""
    if file.parent.is_dir() and shutil.disk_usage(file.parent).free < MIB:
        return DiskFull("the database")
    if code.startswith("SQLITE_IOERR") and os.access(file.parent, os.W_OK):
        return None
    return Unavailable(
        "storage_unavailable",
        "The service cannot open its database for writing, in the data folder.",
        "Check that BATCHGAUGE_DATA_DIR is not read-only, and belongs to the service's user.",
    )
