"""The revisions build exactly the tables that the code expects."""

import json
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic.operations import Operations
from alembic.runtime.migration import MigrationContext

from batchgauge.errors import BatchgaugeError
from batchgauge_migrations import require_current, upgrade
from batchgauge_migrations.versions import r004_follow_models_across_commits as r004
from batchgauge_store.db.database import Database
from batchgauge_store.db.tables import history, job_labels, jobs, metadata
from harness.records.histories import push

ADDED_TO_ROWS = {"change_percent", "low_percent", "baseline_commit", "commit_time", "mark"}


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


def test_series_that_an_upgrade_had_split_are_joined_and_keep_their_ids(api_on_each_database):
    api = api_on_each_database
    for commit, change, torch in (("a", None, "1"), ("b", 3, "2"), ("a", None, "2")):
        push(api, commit, change, versions={"torch": torch})
    before = api.get("/history?name=net").json()
    with api.store.database.write() as connection:
        # Put the rows back as they were before the revision, with a series for each version.
        for number, text in connection.execute(sa.select(history.c["number", "body"])).all():
            body = json.loads(text)
            body = {key: value for key, value in body.items() if key not in ADDED_TO_ROWS}
            body["series"] = body["series"] if number == 1 else "split"
            cleared = dict.fromkeys(("line", "change_percent", "low_percent", "baseline_sha256"))
            row = {"body": json.dumps(body), "series": body["series"], "pairs": None, **cleared}
            connection.execute(sa.update(history).where(history.c.number == number).values(row))
        cleared = dict.fromkeys(("commit_time", "baseline_job", "baseline_commit"))
        connection.execute(sa.update(jobs).values(cleared))
        connection.execute(sa.delete(job_labels))
        with Operations.context(MigrationContext.configure(connection)):
            r004._fill_jobs(connection)
            r004._fill_history(connection)
        assert set(connection.scalars(sa.select(history.c.pairs))) == {None, 6}
    assert api.get("/history?name=net").json() == before
    assert api.get("/history?name=net&series=split").json() == before
    push(api, "c", versions={"torch": "2"})
    assert len(api.get("/history?name=net&series=split").json()["rows"]) == 4
    assert len(api.get("/jobs?label=commit=a").json()["jobs"]) == 2
