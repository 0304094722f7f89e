"""The revisions build exactly the tables that the code expects."""

from contextlib import closing

import pytest
import sqlalchemy as sa

from batchgauge.errors import BatchgaugeError
from batchgauge_migrations import require_current, upgrade
from batchgauge_store.db.database import Database
from batchgauge_store.db.tables import metadata


def schema_of(database):
    """Unlike Alembic's comparison, this sees checks and the conditions of partial indexes."""
    with database.read() as connection:
        inspector = sa.inspect(connection)
        aspects = (
            inspector.get_columns,
            inspector.get_check_constraints,
            inspector.get_foreign_keys,
            inspector.get_indexes,
            inspector.get_unique_constraints,
            lambda table: [inspector.get_pk_constraint(table)],
        )
        return {
            table: sorted(plain(item) for aspect in aspects for item in aspect(table))
            for table in inspector.get_table_names()
            if table != "alembic_version"
        }


def plain(item):
    options = {key: str(value) for key, value in item.pop("dialect_options", {}).items()}
    return repr(item | options)


def test_the_revisions_match_the_tables(database_url):
    upgrade(database_url)
    with closing(Database(database_url)) as database:
        migrated = schema_of(database)
        with database.write() as connection:
            metadata.drop_all(connection)
            metadata.create_all(connection)
        assert schema_of(database) == migrated
    assert migrated.keys() == metadata.tables.keys()


def test_upgrading_again_is_harmless_and_later_data_is_refused(store):
    upgrade(store.settings.database)
    require_current(store.database)
    with store.database.write() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = 'r999'")
    with pytest.raises(BatchgaugeError, match="later release"):
        upgrade(store.settings.database)
