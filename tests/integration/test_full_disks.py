"""The advice that comes with a 507 works, and a data folder that can't be used is named."""

import os
import resource
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from batchgauge.limits import MIB
from batchgauge_migrations import upgrade
from batchgauge_store.errors import DiskFull, Unavailable
from batchgauge_store.queue.maintenance import tidy
from batchgauge_store.settings import Settings
from harness.api import problem, sample_file, script_archive, serving, sha256
from harness.waiting import until
from tests.support.disks import small_disk


@pytest.fixture
def settings(tmp_path):
    with small_disk(tmp_path / "data"):
        yield Settings(data_dir=tmp_path / "data", default_device="cpu", min_free_bytes=MIB)


def fill(folder):
    with suppress(OSError), (folder / "filler").open("ab", buffering=0) as filler:
        while True:
            filler.write(bytes(MIB))


def model(seed):
    return script_archive(bytes([seed]) * 18 * MIB)


def wait_for_the_reserve(settings):
    until(lambda: list(settings.data_dir.glob(".*.reserve")), "the reserve")


@pytest.mark.parametrize("deleted_first", [False, True])
def test_deleting_jobs_makes_room_though_their_files_are_in_grace(settings, deleted_first):
    upgrade(settings.database)
    with serving(settings) as api:
        wait_for_the_reserve(settings)
        awaited = api.upload(model(0))
        job = api.post("/jobs", json={"package": api.upload(model(1))}).json()
        if not deleted_first:
            with api.begin("PUT /artifacts/" + "0" * 64, {"Content-Length": 18 * MIB}) as upload:
                assert upload.recv(12) == b"HTTP/1.1 507"
        api.delete(f"/jobs/{job['id']}").raise_for_status()
        assert (sha256(model(1)) in api.stored_files()) == deleted_first
        api.upload(model(2))
        assert awaited in api.stored_files()


def test_a_job_can_be_deleted_at_zero_bytes_free(settings):
    upgrade(settings.database)
    with serving(settings) as api:
        wait_for_the_reserve(settings)
        job = api.accepted(None, model(0))
        fill(settings.data_dir)
        assert problem(api.submit()) == (507, "disk_full")
        assert api.delete(f"/jobs/{job['id']}").status_code == 204
        api.accepted(None, model(1))


def test_the_api_starts_at_zero_bytes_free_so_that_jobs_can_be_deleted(settings):
    upgrade(settings.database)
    with serving(settings) as api:
        wait_for_the_reserve(settings)
        job = api.accepted()
    fill(settings.data_dir)
    with serving(settings) as api:
        assert api.delete(f"/jobs/{job['id']}").status_code == 204


def test_a_full_data_folder_is_named_at_the_start(settings):
    fill(settings.data_dir)
    with pytest.raises(DiskFull):
        upgrade(settings.database)


@pytest.mark.parametrize("folder", ["", "new"])
def test_a_read_only_data_folder_is_named_at_the_start(settings, folder):
    upgrade(settings.database)
    subprocess.run(["mount", "-o", "remount,ro", settings.data_dir], check=True)
    with pytest.raises(Unavailable, match="BATCHGAUGE_DATA_DIR"):
        upgrade(Settings(data_dir=settings.data_dir / folder).database)


def test_a_form_holds_no_descriptor_for_each_sample(api):
    samples = [("samples", ("row.safetensors", sample_file(n))) for n in range(80)]
    usual = resource.getrlimit(resource.RLIMIT_NOFILE)
    few = len(list(Path("/proc/self/fd").iterdir())) + 40
    resource.setrlimit(resource.RLIMIT_NOFILE, (few, usual[1]))
    try:
        api.accepted(None, None, *samples)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, usual)


def test_a_closed_upload_stays_for_as_long_as_its_guard(api):
    with api.store.folder.receive() as guard, api.store.folder.receive(guard) as file:
        file.close()
        os.utime(file.path, (0, 0))
        tidy(api.store)
        assert file.path.exists()
        guard.close()  # As when the process is killed.
        tidy(api.store)
        assert not file.path.exists()


def test_an_error_on_a_download_is_a_problem_like_any_other(api, caplog):
    caplog.set_level("INFO")
    with api.store.database.write() as connection:
        connection.exec_driver_sql("DROP TABLE job_files")
        connection.exec_driver_sql("DROP TABLE jobs")
    assert problem(api.get("/jobs/j1/files/trace.json")) == (503, "database_not_migrated")
    assert problem(api.post("/jobs/j1/files/trace.json")) == (405, "method_not_allowed")
