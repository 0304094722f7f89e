"""Retention, the collection of artifacts, history's series, and a database that is full."""

import hashlib
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import sqlalchemy as sa

from batchgauge.config.schema import Config
from batchgauge.errors import InputError
from batchgauge.report import File
from batchgauge_migrations import upgrade
from batchgauge_store.blobs import artifacts, collection
from batchgauge_store.db import tables
from batchgauge_store.db.database import now
from batchgauge_store.errors import DiskFull
from batchgauge_store.queue import attempts, jobs
from batchgauge_store.queue.maintenance import tidy
from batchgauge_store.results import history
from batchgauge_store.settings import Settings
from batchgauge_store.store import Store
from harness.records.jobs import a_worker, plain_facts, queue_job, run_next

CONFIG = Config(name="mlp", target_device="cpu")


def is_stored(store, content):
    return store.folder.path(hashlib.sha256(content).hexdigest()).is_file()


def put(store, content):
    with store.folder.receive() as file:
        file.write(content)
        artifacts.add(store, file, "local")
        return file.sha256


def test_retention_keeps_each_branchs_newest_baseline_and_what_is_unfinished(store):
    ran = {"old": "main", "newest": "main", "feature": "fix", "loose": None}
    ids = {}
    for content, branch in ran.items():
        queue_job(store, content=content.encode(), labels={"branch": branch} if branch else {})
        ids[content] = run_next(store)
    jobs.cancel(store, queue_job(store, content=b"cancelled", labels={"branch": "main"}).id)
    with store.database.write() as connection:
        long_ago = now(connection) - timedelta(days=8)
        connection.execute(sa.update(tables.jobs).values(finished_at=long_ago))
    queue_job(store, content=b"recent")
    ids["recent"] = run_next(store)
    ids["queued"] = queue_job(store, content=b"queued").id

    tidy(store)
    assert len(jobs.list_jobs(store).jobs) == 7
    store.settings.retention_days = 7
    tidy(store)
    kept = {"newest", "feature", "recent", "queued"}
    assert {job.id for job in jobs.list_jobs(store).jobs} == {ids[name] for name in kept}
    assert {name for name in [*ids, "cancelled"] if is_stored(store, name.encode())} == kept


def test_a_file_stays_while_a_job_or_its_grace_period_holds_it(store):
    first, second = (queue_job(store, content=b"shared") for _ in range(2))
    jobs.delete(store, first.id)
    assert is_stored(store, b"shared")
    jobs.delete(store, second.id)
    assert not is_stored(store, b"shared")

    put(store, b"waiting")
    jobs.delete(store, queue_job(store, content=b"waiting").id)
    store.settings.artifact_grace_s = 0
    put(store, b"expired")
    assert collection.collect(store) == 1
    assert (is_stored(store, b"waiting"), is_stored(store, b"expired")) == (True, False)


def test_a_second_upload_leaves_a_sound_file_in_place_and_mends_a_damaged_one(store):
    path = store.folder.path(put(store, b"model"))
    inode = path.stat().st_ino
    queue_job(store, content=b"model")
    assert path.stat().st_ino == inode
    path.write_bytes(b"mod3l")
    put(store, b"model")
    assert path.read_bytes() == b"model"


def test_a_jobs_outputs_go_with_it(store):
    job = queue_job(store)
    trace = File(name="trace.json", kind="trace", sha256=put(store, b"trace"))
    attempts.claim(store, a_worker(store)).attach(trace)
    assert artifacts.find(store, trace.sha256, None)
    assert collection.collect(store) == 0
    jobs.delete(store, job.id)
    assert not is_stored(store, b"trace")


def test_collection_never_takes_a_file_from_a_new_job(store):
    store.settings.artifact_grace_s = 0
    done = threading.Event()

    def collect():
        while not done.wait(0.001):
            collection.collect(store)

    def submit(owner):
        for turn in range(20):
            if turn % 2:
                job = queue_job(store, owner, b"contested")
            else:
                try:
                    job = jobs.create(store, jobs.NewJob(owner, CONFIG, put(store, b"contested")))
                except InputError as refusal:  # Losing the race openly is allowed.
                    assert refusal.code == "artifact_missing"
                    continue
            assert is_stored(store, b"contested")
            jobs.delete(store, job.id)

    with ThreadPoolExecutor(3) as pool:
        collector = pool.submit(collect)
        try:
            list(pool.map(submit, ["ann", "bob"]))
        finally:
            done.set()
        collector.result()


def test_only_abandoned_uploads_are_removed(store):
    with store.folder.receive() as slow:
        abandoned = slow.path.with_name("abandoned")
        abandoned.touch()
        for path in (slow.path, abandoned):
            os.utime(path, (0, 0))
        tidy(store)
        assert (slow.path.exists(), abandoned.exists()) == (True, False)


def test_a_series_splits_on_what_changes_a_figure_and_on_nothing_else(store):
    def series(facts=None, **config):
        queue_job(store, **config)
        run_next(store, facts)
        return history.list_rows(store, "mlp", limit=1).rows[0].series

    usual = series()
    assert usual == series(content=b"next", labels={"commit": "c2"}, batch_sizes=[1, 2], priority=1)
    assert usual == series(plain_facts(host="other", device_id="cpu@other"))
    different = [
        series(plain_facts(device_name="Other CPU")),
        series(plain_facts(threads=1)),
        series(plain_facts().model_copy(update={"samples": {0: {"x": [1, 64]}}})),
        series(dtype="float16"),
        series(timing="end_to_end"),
    ]
    assert len({usual, *different}) == 6
    assert [line.rows for line in history.list_series(store, "mlp")] == [1] * 5 + [3]
    assert history.list_names(store) == ["mlp"]


def test_a_full_database_refuses_a_job_whole(tmp_path):
    settings = Settings(data_dir=tmp_path, database_connections=1)
    upgrade(settings.database)
    with Store(settings) as store:
        with store.database.read() as connection:
            connection.exec_driver_sql("PRAGMA max_page_count = 1")
        with pytest.raises(DiskFull):
            queue_job(store, labels={str(n): "x" * 500 for n in range(30)})
        assert (jobs.list_jobs(store).jobs, is_stored(store, b"model")) == ([], False)
