"""What a worker does around its jobs: wake-ups, draining, sharing a device, remote files."""

import json

import pytest

from batchgauge_store import tokens
from batchgauge_store.results import outcomes
from harness.deployment import Damage, Deployment
from harness.waiting import SLEEP_MESSAGE, is_asleep, is_gone, until
from tests.support.nvml import FULL, build_nvml
from tests.support.sandbox import needs_landlock

DEBUG = {"BATCHGAUGE_LOG_LEVEL": "debug"}


@pytest.fixture(scope="module")
def api_only(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workers")
    with Deployment(folder, BATCHGAUGE_LEASE_S=30, BATCHGAUGE_ADMIN_TOKEN="a" * 32) as service:
        service.launch(workers=0)
        yield service


@pytest.fixture
def service(api_only):
    yield api_only
    for name in set(api_only.parts) - {"api"}:
        assert api_only.parts.pop(name).stop() == 0


def listed(service, host):
    return next(
        (w for w in service.http.get("/workers").json()["workers"] if w["host"] == host), {}
    )


def report(service, job_id):
    return outcomes.report(service.store, service.ended(job_id))


def test_a_worker_that_does_not_poll_is_woken_by_the_file_broker(service):
    worker = service.start_worker("sleeper", BATCHGAUGE_POLL_INTERVAL_S=3600, **DEBUG)
    service.wait_until_ready()
    for _ in range(2):
        job = service.ended(service.submit(then="print_bytes"))
        assert job.status == "succeeded"
        until(lambda: is_asleep(worker.output), "the worker to find the queue empty")
    assert "nul \0 and \ufffd" in service.http.get(f"/jobs/{job.id}/logs").text
    environment = report(service, job.id).environment
    assert (environment.host, environment.device_id) == ("sleeper", "cpu@sleeper")
    assert environment.isolation == listed(service, "sleeper")["isolation"]
    lines = [json.loads(line) for line in worker.output.splitlines()]
    assert sum(line.get("job_id") == job.id for line in lines) == 2


def test_sigterm_finishes_the_job_in_hand_and_takes_no_other(service):
    in_hand, waiting = service.submit(points=4, seconds=0.5), service.submit()
    service.start_worker("drained", BATCHGAUGE_DRAIN_TIMEOUT_S="")
    worker, _ = service.running(in_hand)
    assert worker.stop() == 0
    assert (service.job(in_hand).status, service.job(waiting).status) == ("succeeded", "queued")
    assert (listed(service, "drained")["state"], service.working()) == ("stopped", [])
    assert not list((service.data_dir / "work").iterdir())
    service.http.post(f"/jobs/{waiting}/cancel")


def test_a_second_sigterm_gives_the_job_back(service):
    job_id = service.submit(then="spin")
    service.start_worker("hurried", BATCHGAUGE_DRAIN_TIMEOUT_S="")
    worker, child = service.running(job_id)
    worker.process.terminate()
    until(lambda: listed(service, "hurried")["state"] == "draining", "the worker to drain")
    assert listed(service, "hurried")["current_job"] == job_id
    assert worker.stop() == 0
    assert (service.job(job_id).status, is_gone(child)) == ("queued", True)
    service.http.post(f"/jobs/{job_id}/cancel")


def test_a_device_stays_closed_to_a_second_worker_while_a_child_is_on_it(service):
    cancelled = service.submit(points=600, seconds=0.1)
    service.start_worker("shared")
    first, child = service.running(cancelled)
    service.freeze(first)
    # The database now shows the device free. Only the lock knows better.
    service.http.post(f"/jobs/{cancelled}/cancel")
    waiting = service.submit(points=3, seconds=0.1)
    same_device = {"BATCHGAUGE_HOST_NAME": "shared", "STANDIN_DEVICE": "shared"}
    second = service.start_worker("second", **same_device)
    until(lambda: "holds the device" in second.output, "the second worker to wait")
    assert (service.job(waiting).status, is_gone(child)) == ("queued", False)
    first.thaw()
    assert service.ended(waiting).status == "succeeded"
    assert service.damage([cancelled, waiting]) == Damage()


def test_a_gpu_worker_waits_for_other_processes_but_not_for_ever(service, tmp_path):
    busy = tmp_path / "busy"
    busy.touch()
    nvml = {
        "LD_LIBRARY_PATH": build_nvml(tmp_path).parent,
        "CUDA_VISIBLE_DEVICES": "0,1",
        "STANDIN_NVML_BUSY": busy,
    }
    on_h100 = {"target_device": "cuda", "gpu": "h100"}
    patient = service.start_worker("patient", "cuda:0", BATCHGAUGE_GPU_WAIT_S=3600, **nvml, **DEBUG)
    others = until(lambda: listed(service, "patient").get("other_processes"), "a report of them")
    assert others == [{"pid": 4242, "memory_bytes": 3 << 30}]
    assert listed(service, "patient")["versions"]["visible"] == FULL
    job_id = service.submit(on_h100)
    sleeps = patient.output.count(SLEEP_MESSAGE)
    until(lambda: patient.output.count(SLEEP_MESSAGE) > sleeps + 1, "it to pass the job over")
    assert service.job(job_id).status == "queued"
    busy.unlink()
    alone = report(service, job_id)
    assert (alone.environment.device_id, alone.warnings) == (FULL, [])
    patient.stop()

    busy.touch()
    service.start_worker("impatient", FULL, BATCHGAUGE_GPU_WAIT_S=0.5, **nvml)
    [warning] = report(service, service.submit(on_h100)).warnings
    assert (warning.code, "4242" in warning.message) == ("gpu_shared", True)


def test_a_remote_worker_fetches_and_returns_files_through_the_api(service, tmp_path):
    _, secret = tokens.create(service.store, "far", "worker")
    job_id = service.submit()
    service.parts["api"].kill()
    worker = service.start_worker(
        "far",
        BATCHGAUGE_DATA_DIR=tmp_path,
        BATCHGAUGE_DATABASE_URL=service.store.settings.database,
        BATCHGAUGE_URL=service.url,
        BATCHGAUGE_TOKEN=secret,
    )
    until(lambda: "Trying again for up to" in worker.output, "the worker to miss the API")
    service.parts["api"].start()
    job = service.ended(job_id)
    assert (job.status, job.attempts, service.damage([job_id])) == ("succeeded", 1, Damage())
    assert service.http.get(f"/jobs/{job_id}/files/timings.json").json()["pid"] > 0
    assert not (tmp_path / "artifacts").exists()


def listed_files(service, job_id):
    return [file.name for file in outcomes.report(service.store, service.job(job_id)).files]


def test_a_fixs_files_download_from_a_running_job_and_outlast_its_cancellation(service):
    service.start_worker("keeper")
    job_id, names = service.submit(fix="plain", then="spin"), ["fixed.py", "fixed.pt"]
    until(lambda: listed_files(service, job_id) == names, "the fix's files to be listed")
    assert service.job(job_id).status == "running"
    assert service.http.get(f"/jobs/{job_id}/files/fixed.pt").text == "fixed.pt"
    service.http.post(f"/jobs/{job_id}/cancel")

    whole = report(service, service.submit(fix="plain"))
    assert [file.name for file in whole.files] == ["growing.txt", *names, "timings.json"]
    kept = service.http.get(f"/jobs/{job_id}/report").json()
    assert [(file["name"], file["size_bytes"]) for file in kept["files"]] == [(n, 8) for n in names]
    assert [kept["fixes"][0][key] for key in ("script", "file")] == names
    assert [service.http.get(f"/jobs/{job_id}/files/{name}").text for name in names] == names


def test_a_running_jobs_link_is_not_followed_and_its_fix_does_not_name_it(service, tmp_path):
    (tmp_path / "private").write_text("private")
    service.start_worker("careful")
    job_id = service.submit(fix=tmp_path / "private", then="spin")
    until(lambda: listed_files(service, job_id) == ["fixed.pt"], "the file after the link")
    service.http.post(f"/jobs/{job_id}/cancel")
    (fix,) = report(service, job_id).fixes
    assert (fix.file, fix.script) == ("fixed.pt", None)
    assert service.http.get(f"/jobs/{job_id}/files/fixed.py").status_code == 404


def test_a_fault_of_the_worker_is_retried_three_times_and_then_named(service, tmp_path):
    database = service.store.settings.database
    service.start_worker("astray", BATCHGAUGE_DATA_DIR=tmp_path, BATCHGAUGE_DATABASE_URL=database)
    job = service.ended(service.submit())
    assert (job.error.code, job.attempts) == ("artifact_unavailable", 3)
    assert "BATCHGAUGE_URL" in job.error.hint


@needs_landlock
def test_the_services_data_is_out_of_a_childs_reach_even_through_its_worker(service):
    service.start_worker("confined", BATCHGAUGE_CHILD_READABLE=service.folder)
    database = service.data_dir / "batchgauge.db"
    assert service.ended(service.submit(then="read", target=database)).error.code == "refused"
    linked = report(service, service.submit(then="link_output", target=database))
    assert (linked.files, [warning.code for warning in linked.warnings]) == ([], ["file_not_kept"])


def test_a_write_that_the_database_always_refuses_ends_its_job_and_frees_the_device(service):
    def rename(old, new):
        with service.store.database.write() as connection:
            connection.exec_driver_sql(f"ALTER TABLE points RENAME COLUMN {old} TO {new}")

    service.start_worker("refused", BATCHGAUGE_MAX_ATTEMPTS=1, BATCHGAUGE_POLL_INTERVAL_S=0.1)
    rename("place", "elsewhere")
    try:
        assert service.ended(service.submit()).error.code == "database_error"
    finally:
        rename("elsewhere", "place")
    assert service.ended(service.submit()).status == "succeeded"
