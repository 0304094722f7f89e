"""Files in S3-compatible storage, against SeaweedFS."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from batchgauge.client.connection import Connection
from batchgauge.limits import MIB
from batchgauge.report import File
from batchgauge_migrations import upgrade
from batchgauge_migrations.backups import Copied, back_up, restore
from batchgauge_store import checks
from batchgauge_store.blobs import artifacts, collection
from batchgauge_store.errors import Refused
from batchgauge_store.queue import attempts, jobs
from batchgauge_store.settings import Settings
from batchgauge_store.store import Store
from batchgauge_worker.attempt.transfers import Cache, FromStorage, ThroughApi
from harness.api import problem, script_archive, serving, sha256
from harness.parts.managed import Relay
from harness.records.jobs import a_worker, queue_job
from harness.waiting import until

MODEL = script_archive()


@pytest.fixture
def relay(s3):
    with Relay(s3.port) as opened:
        yield opened


@pytest.fixture
def objects(s3, relay, tmp_path, monkeypatch):
    """Points the environment at a new prefix, and gives a function that lists it."""
    variables = s3.variables(tmp_path.name) | {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{relay.port}",
        "AWS_SESSION_TOKEN": "",  # As Compose passes what is unset.
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    return lambda: s3.objects(tmp_path.name)


@pytest.fixture
def start_api(objects, tmp_path):
    """Each API has its own data folder."""
    database = f"sqlite:///{tmp_path}/shared.db"
    upgrade(database)
    with ExitStack() as stack:
        yield lambda name="api": stack.enter_context(
            serving(Settings(data_dir=tmp_path / name, database_url=database, default_device="cpu"))
        )


def test_two_apis_and_a_worker_share_no_disk(start_api, objects, tmp_path):
    first, second = start_api("first"), start_api("second")
    large = script_archive(os.urandom(9 * MIB))  # Two parts.
    job = first.accepted({"name": "net"}, large)
    assert second.get(f"/artifacts/{sha256(large)}").content == large
    assert second.head(f"/artifacts/{sha256(large)}").headers["content-length"] == str(len(large))
    again = second.post("/jobs", json={"package": sha256(large)}).json()

    worker = FromStorage(first.store, Cache(tmp_path / "cache", MIB))
    [path] = worker.fetch([sha256(large)], lambda: None).values()
    assert path.read_bytes() == large
    (tmp_path / "trace").write_bytes(b"0123456789")
    trace = File(name="t.json", kind="trace", sha256=worker.put(tmp_path / "trace", lambda: None))
    attempts.claim(first.store, a_worker(first.store)).attach(trace)

    address = f"/jobs/{job['id']}/files/t.json"
    headers = second.get(address).headers
    assert headers["content-disposition"] == f'attachment; filename="net-{job["id"]}-t.json"'
    assert headers["content-security-policy"] == "sandbox"
    for asked, status, content in [
        ("2-4", 206, b"234"),
        ("7-", 206, b"789"),
        ("-2", 206, b"89"),
        ("10-", 416, b""),
    ]:
        part = second.get(address, headers={"Range": f"bytes={asked}"})
        assert (part.status_code, part.content) == (status, content)

    assert (len(objects()), first.stored_files(), second.stored_files()) == (2, [], [])
    for each in (job, again):
        second.delete(f"/jobs/{each['id']}").raise_for_status()
    assert [key[:64] for key in objects()] == [sha256(large)]  # Naming it began a grace period.


def test_an_outage_is_retried_and_loses_nothing(start_api, relay, objects, tmp_path, caplog):
    api = start_api()
    kept, deleted = api.accepted(), api.accepted(None, script_archive(b"other"))
    (tmp_path / "trace").write_bytes(b"trace")
    worker = FromStorage(api.store, Cache(tmp_path / "cache", MIB))
    with ThreadPoolExecutor(2) as pool:
        with relay.cut():
            refused = api.submit(None, script_archive(b"new"))
            for response in (refused, api.get("/readyz"), api.get(f"/artifacts/{sha256(MODEL)}")):
                assert problem(response) == (503, "storage_unavailable")
            assert api.delete(f"/jobs/{deleted['id']}").status_code == 204
            caplog.clear()
            fetched = pool.submit(worker.fetch, [sha256(MODEL)], lambda: None)
            stored = pool.submit(worker.put, tmp_path / "trace", lambda: None)
            until(lambda: caplog.text.count("S3 storage failed") >= 3, "the worker's retries")
        assert fetched.result()[sha256(MODEL)].read_bytes() == MODEL
        assert stored.result() == sha256(b"trace")
    assert [job["id"] for job in api.get("/jobs").json()["jobs"]] == [kept["id"]]
    collection.collect(api.store)
    assert {key[:64] for key in objects()} == {sha256(MODEL), sha256(b"trace")}


def test_a_worker_behind_the_api_outwaits_its_transfer_timeout(start_api, relay, tmp_path, caplog):
    api = start_api()
    (tmp_path / "trace").write_bytes(b"trace")
    with closing(Connection(str(api.base_url), None, None, 0.01, print)) as connection:
        worker = ThroughApi(connection, tmp_path / "cache", max_cache_bytes=MIB)
        with ThreadPoolExecutor(1) as pool, relay.cut():
            stored = pool.submit(worker.put, tmp_path / "trace", lambda: None)
            until(lambda: stored.done() or caplog.text.count("storage failed") >= 3, "its retries")
    assert api.get(f"/artifacts/{stored.result()}").content == b"trace"


def test_collection_takes_neither_an_arriving_file_nor_a_later_copy(start_api, monkeypatch):
    store = start_api().store
    first = queue_job(store)
    old = artifacts.find(store, sha256(b"model"), None)
    jobs.delete(store, first.id)
    write = store.bucket.write

    def write_while_collecting(*arguments):
        write(*arguments)
        collection.collect(store)
        store.bucket.remove(old.key)  # A DELETE that had timed out arrives after all.

    monkeypatch.setattr(store.bucket, "write", write_while_collecting)
    queue_job(store)
    artifacts.verify(store, artifacts.find(store, sha256(b"model"), None))


def test_a_damaged_object_is_named_and_repaired(start_api, tmp_path):
    api = start_api()
    request = {"package": api.upload(MODEL)}
    (tmp_path / "rot").write_bytes(bytes(len(MODEL)))
    api.store.bucket.write(artifacts.find(api.store, sha256(MODEL), None), tmp_path / "rot")
    assert "service's storage" in api.post("/jobs", json=request).json()["message"]
    assert api.head(f"/artifacts/{sha256(MODEL)}").status_code == 404
    api.upload(MODEL)
    assert api.post("/jobs", json=request).status_code == 202


def test_backups_move_a_service_from_a_folder_to_a_bucket_and_back(objects, tmp_path):
    before, after = (Settings(data_dir=tmp_path / name, storage_url=None) for name in "ab")
    in_bucket = Settings(data_dir=tmp_path / "bucket")
    upgrade(before.database)
    with Store(before) as store:
        queue_job(store)
    back_up(before, tmp_path / "first")
    restore(in_bucket, tmp_path / "first")
    assert (len(objects()), list(in_bucket.data_dir.glob("artifacts/??"))) == (1, [])
    back_up(in_bucket, tmp_path / "second")
    assert restore(after, tmp_path / "second") == Copied(jobs=1, files=1)
    with Store(after) as store:
        assert store.folder.path(sha256(b"model")).read_bytes() == b"model"


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("AWS_SECRET_ACCESS_KEY", "wrong", "refused its credentials"),
        ("BATCHGAUGE_STORAGE_URL", "s3://absent", "does not exist"),
    ],
)
def test_a_wrong_setting_is_named(objects, tmp_path, monkeypatch, variable, value, cause):
    with Store(Settings(data_dir=tmp_path)) as store:
        assert "takes files" in checks.check_storage(store)
    assert objects() == []
    monkeypatch.setenv(variable, value)
    with Store(Settings(data_dir=tmp_path)) as store, pytest.raises(Refused, match=cause):
        checks.check_storage(store)
