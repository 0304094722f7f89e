from pathlib import Path

import pytest

from batchgauge.errors import InputError
from batchgauge_migrations import backups
from batchgauge_migrations.backups import Copied, back_up, restore
from batchgauge_store import tokens
from batchgauge_store.blobs import artifacts
from batchgauge_store.queue import jobs
from batchgauge_store.results import outcomes
from batchgauge_store.settings import Settings
from batchgauge_store.store import Store
from harness.api import sha256
from harness.records.jobs import queue_job, run_next


def everything(store):
    return [(job, outcomes.report(store, job)) for job in jobs.list_jobs(store).jobs]


@pytest.fixture(params=["sqlite", "postgres"])
def empty(request, tmp_path):
    postgres = request.getfixturevalue("postgres") if request.param == "postgres" else None
    return Settings(data_dir=tmp_path / "new", database_url=postgres and postgres.create_database())


@pytest.fixture
def backup(store, tmp_path):
    queue_job(store)
    back_up(store.settings, tmp_path / "backup")
    return tmp_path / "backup"


def test_a_backup_of_either_database_restores_into_either(store, empty, tmp_path, monkeypatch):
    monkeypatch.setattr(backups, "_ROWS_AT_A_TIME", 2)
    for number in range(3):
        queue_job(store, content=b"model %d" % number, labels={"branch": "main"})
        run_next(store, batch_sizes=(1, 2, 4))
    waiting = queue_job(store, content=b"waiting")
    _, secret = tokens.create(store, "ci", "submit")
    (tmp_path / "unused").write_bytes(b"no job needs this")
    artifacts.add_file(store, tmp_path / "unused")
    before = [entry for entry in everything(store) if entry[0].ended]

    assert back_up(store.settings, tmp_path / "backup") == Copied(jobs=4, files=4)
    assert restore(empty, tmp_path / "backup") == Copied(jobs=4, files=4)

    with Store(empty) as restored:
        assert [entry for entry in everything(restored) if entry[0].ended] == before
        assert tokens.find(restored, secret).owner == "ci"
        newer = queue_job(restored)
        assert [run_next(restored), run_next(restored)] == [waiting.id, newer.id]


def test_a_backup_sees_one_moment_while_the_service_writes(store, tmp_path, monkeypatch):
    queue_job(store)
    copy_rows = backups._copy_rows

    def copy_while_busy(*arguments):
        copy_rows(*arguments)
        queue_job(store, content=b"later")

    monkeypatch.setattr(backups, "_copy_rows", copy_while_busy)
    assert back_up(store.settings, tmp_path / "backup") == Copied(jobs=1, files=1)


def test_nothing_is_overwritten(store, backup):
    with pytest.raises(InputError, match="exists already"):
        back_up(store.settings, backup)
    with pytest.raises(InputError, match="already holds"):
        restore(store.settings, backup)
    assert len(jobs.list_jobs(store).jobs) == 1


@pytest.mark.parametrize(
    ("damaged", "code"),
    [("artifacts/??/*", "artifact_damaged"), ("batchgauge.db", "damaged_backup")],
)
def test_a_damaged_backup_restores_nothing(backup, tmp_path, damaged, code):
    next(backup.glob(damaged)).write_bytes(b"rot" * 1000)
    target = Settings(data_dir=tmp_path / "new")
    with pytest.raises(InputError) as refusal:
        restore(target, backup)
    with Store(target) as restored:
        assert (refusal.value.code, jobs.list_jobs(restored).jobs) == (code, [])


def test_a_backup_that_finds_no_file_at_all_fails_and_leaves_no_folder(store, tmp_path):
    job = queue_job(store)
    next(store.folder.root.glob("??/*")).unlink()
    with pytest.raises(InputError, match=f"is missing.*{job.id}"):
        back_up(store.settings, tmp_path / "backups" / "today")
    assert not list((tmp_path / "backups").iterdir())


def test_a_job_that_is_deleted_meanwhile_is_left_out(store, tmp_path, monkeypatch):
    kept, deleted = queue_job(store), queue_job(store, content=b"expired")
    copy_tables = backups._copy_tables

    def copy_and_delete(*arguments):
        copy_tables(*arguments)
        jobs.delete(store, deleted.id)

    monkeypatch.setattr(backups, "_copy_tables", copy_and_delete)
    assert back_up(store.settings, tmp_path / "backup") == Copied(jobs=1, files=1)
    with Store(Settings(data_dir=tmp_path / "backup")) as copy:
        assert [job.id for job in jobs.list_jobs(copy).jobs] == [kept.id]


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"rot")])
def test_a_lost_file_is_named_with_its_job_and_the_rest_is_kept(store, tmp_path, damage):
    queue_job(store)
    job = queue_job(store, content=b"unlucky")
    damage(store.folder.path(sha256(b"unlucky")))
    expected = Copied(jobs=2, files=1, lost={sha256(b"unlucky"): [job.id]})
    assert back_up(store.settings, tmp_path / "backup") == expected
    assert restore(Settings(data_dir=tmp_path / "new"), tmp_path / "backup") == expected
