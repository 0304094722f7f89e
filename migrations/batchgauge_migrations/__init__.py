"""The database's revisions.

After a change to the tables, write one with `python -m batchgauge_migrations "What changed"`.
"""

from functools import cache
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from batchgauge.errors import BatchgaugeError
from batchgauge_store.db.database import Database, disable_timeouts, lock
from batchgauge_store.db.outages import not_migrated


def upgrade(database_url: str, revision: str = "head") -> None:
    """Bring a database up to date, in one transaction. Processes may do so at the same time."""
    database = Database(database_url)
    try:
        with database.write() as connection:
            disable_timeouts(connection)
            lock(connection, "migrate")
            require_known(_revision_of(connection))
            command.upgrade(alembic_config(connection), revision)
    finally:
        database.close()


def require_current(database: Database) -> None:
    with database.read() as connection:
        if _revision_of(connection) != _revisions()[0]:
            raise not_migrated()


def require_known(revision: str | None) -> None:
    if revision is not None and revision not in _revisions():
        raise BatchgaugeError(
            "database_too_new",
            f"The data is at revision {revision}, which a later release of batchgauge wrote.",
            "Upgrade batchgauge.",
        )


def alembic_config(connection: sa.Connection | None = None) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    return config


def _revision_of(connection: sa.Connection) -> str | None:
    return MigrationContext.configure(connection).get_current_revision()


@cache
def _revisions() -> list[str]:
    """Newest first."""
    return [s.revision for s in ScriptDirectory.from_config(alembic_config()).walk_revisions()]
