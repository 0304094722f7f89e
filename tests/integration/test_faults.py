"""Real processes are killed, frozen and starved, and every accepted job still ends once."""

import json
import shutil
import socket
import sqlite3
import time
from contextlib import ExitStack, closing, suppress

import pytest

from batchgauge_migrations import upgrade
from batchgauge_store.queue import jobs
from harness.chaos import Chaos
from harness.deployment import LEASE_S, Damage, Deployment
from harness.records.jobs import queue_job, run_next
from harness.waiting import is_gone, until
from tests.support.disks import small_disk

SLOW = {"points": 4, "seconds": 0.4}


def settings_for(mode, request):
    if mode == "embedded":
        return {}
    return {
        "BATCHGAUGE_DATABASE_URL": request.getfixturevalue("postgres").create_database(),
        "BATCHGAUGE_BROKER_URL": request.getfixturevalue("redis_server").url(),
    }


@pytest.fixture(scope="module")
def deployments(request, tmp_path_factory):
    started = {}
    with ExitStack() as stack:

        def deployment(mode):
            if mode not in started:
                folder, settings = tmp_path_factory.mktemp(mode), settings_for(mode, request)
                started[mode] = stack.enter_context(Deployment(folder, **settings))
                started[mode].launch(workers=2)
            for part in started[mode].parts.values():  # What the last test left broken.
                part.thaw() if part.running else part.start()
            started[mode].wait_until_ready(workers=2)
            return started[mode]

        yield deployment


@pytest.fixture(params=["embedded", "team"])
def service(request, deployments):
    return deployments(request.param)


@pytest.fixture
def team(deployments):
    return deployments("team")


def assert_succeeds_once(service, job_id, attempts=1):
    job = service.ended(job_id)
    assert (job.status, job.attempts, job.error) == ("succeeded", attempts, None)
    assert service.damage([job_id]) == Damage()


def test_a_killed_worker_takes_its_child_along_and_the_job_runs_again(service, tmp_path):
    job_id = service.submit(then="wait_for", target=tmp_path / "go")
    worker, child = service.running(job_id)
    worker.kill()
    worker.start()
    until(lambda: is_gone(child), "the child to end")
    (tmp_path / "go").touch()
    assert_succeeds_once(service, job_id, attempts=2)


def test_a_frozen_worker_loses_its_job_and_writes_nothing_when_it_wakes(service, tmp_path):
    job_id = service.submit(then="wait_for", target=tmp_path / "go")
    worker, _ = service.running(job_id)
    service.freeze(worker)
    until(lambda: service.job(job_id).attempts == 2, "another worker to take the job")
    logged = len(worker.output)
    (tmp_path / "go").touch()
    worker.thaw()
    until(lambda: "given to another worker" in worker.output[logged:], "the worker to notice")
    assert_succeeds_once(service, job_id, attempts=2)


def test_an_upload_that_the_apis_death_cuts_off_leaves_nothing(service):
    before = jobs.list_jobs(service.store).jobs
    incoming = service.data_dir / "artifacts" / "incoming"
    head = (
        f"POST /jobs HTTP/1.1\r\nHost: 127.0.0.1:{service.port}\r\nContent-Length: 50000000\r\n"
        "Content-Type: multipart/form-data; boundary=x\r\n\r\n--x\r\n"
        'Content-Disposition: form-data; name="package"; filename="model.pt"\r\n\r\n'
    )
    with socket.create_connection(("127.0.0.1", service.port)) as client:
        client.sendall(head.encode() + b"PK\3\4" + bytes(8 << 20))
        until(lambda: any(file.stat().st_size for file in incoming.glob("*")), "the upload")
        service.parts["api"].kill()
    service.parts["api"].start()
    until(lambda: not list(incoming.iterdir()), "the partial upload to be removed")
    assert jobs.list_jobs(service.store).jobs == before


def test_a_job_runs_though_the_api_died_just_after_committing_it(service):
    job_id = service.post("committed", **SLOW).json()["id"]
    service.parts["api"].kill()
    assert_succeeds_once(service, job_id)
    service.parts["api"].start()
    service.wait_until_ready()
    assert service.post("committed", **SLOW).json()["id"] == job_id


def test_cancelling_kills_the_child_and_frees_the_worker(service):
    job_id = service.submit(then="spin")
    _, child = service.running(job_id)
    service.http.post(f"/jobs/{job_id}/cancel").raise_for_status()
    until(lambda: is_gone(child), "the child to end")
    assert service.job(job_id).status == "cancelled"
    assert service.damage([job_id]) == Damage()


def test_a_models_own_failure_is_not_retried_and_keeps_its_points(service):
    job = service.ended(service.submit(then="crash"))
    assert (job.status, job.error.code, job.attempts) == ("failed", "crashed", 1)
    assert len(service.http.get(f"/jobs/{job.id}/report").json()["points"]) == 2


@pytest.mark.parametrize(("harm", "mend"), [("stop", "start"), ("freeze", "thaw")])
def test_jobs_are_accepted_and_run_without_redis(team, redis_server, harm, mend):
    getattr(redis_server, harm)()
    try:
        assert_succeeds_once(team, team.submit())
    finally:
        getattr(redis_server, mend)()
    assert_succeeds_once(team, team.submit())


def test_a_damaged_or_missing_broker_folder_stops_nothing(deployments):
    service = deployments("embedded")
    broker = service.data_dir / "broker"
    (broker / "0_0.batchgauge-cpu_worker-0.msg").touch()
    until(lambda: not list(broker.glob("0_0.*")), "the empty message to be dropped")
    shutil.rmtree(broker)
    assert_succeeds_once(service, service.submit())


def test_jobs_run_through_a_postgres_outage_longer_than_a_lease(team, postgres):
    working = team.submit(points=4, seconds=0.4 * LEASE_S)
    spinning = team.submit({"timeout_s": 1.5 * LEASE_S}, then="spin")
    team.running(working)
    _, spinner = team.running(spinning)
    postgres.stop()
    try:
        for refusal in (team.post("refused"), team.http.get(f"/jobs/{working}")):
            assert (refusal.status_code, "Retry-After" in refusal.headers) == (503, True)
        time.sleep(1.2 * LEASE_S)
        until(lambda: is_gone(spinner), "the deadline to be held without a database")
    finally:
        postgres.start()
    assert_succeeds_once(team, working)
    assert (team.ended(spinning).error.code, team.job(spinning).attempts) == ("timeout", 1)


def test_a_job_runs_through_sqlite_being_locked_for_longer_than_a_lease(deployments):
    service = deployments("embedded")
    job_id = service.submit(**SLOW)
    service.running(job_id)
    with closing(sqlite3.connect(service.data_dir / "batchgauge.db", timeout=30)) as database:
        database.execute("BEGIN IMMEDIATE")
        time.sleep(1.5 * LEASE_S)
    assert_succeeds_once(service, job_id)


def test_a_short_run_of_chaos_does_no_damage(team, postgres, redis_server):
    outcome = Chaos(team, postgres, redis_server, seed=1).run(job_count=16, fault_count=8)
    assert (len(outcome.jobs), len(outcome.faults), outcome.damage) == (16, 8, Damage())
    assert {job.error.code for job in outcome.jobs if job.error} <= {"worker_lost"}


def test_the_count_of_damage_sees_each_kind(tmp_path):
    with Deployment(tmp_path) as service:
        upgrade(service.store.settings.database)
        doubled = queue_job(service.store, name="twice").id
        run_next(service.store)
        stale = queue_job(service.store, name="mixed").id
        run_next(service.store)
        lost = queue_job(service.store, name="waiting").id
        journal = [["cpu", "twice", pid] for pid in (1, 2, 1)]
        (tmp_path / "journal").write_text("".join(f"{json.dumps(line)}\n" for line in journal))
        assert service.damage([doubled, stale, lost]) == Damage([lost], [doubled], [stale], ["cpu"])


@pytest.mark.parametrize("mode", ["embedded", "team"])
def test_a_full_disk_refuses_uploads_and_delays_jobs(mode, request, tmp_path):
    settings = settings_for(mode, request) | {"BATCHGAUGE_MIN_FREE_BYTES": 1 << 20}
    with small_disk(tmp_path / "data"), Deployment(tmp_path, **settings) as service:
        service.launch(workers=1)
        go = tmp_path / "go"
        running, waiting = service.submit(then="wait_for", target=go), service.submit()
        worker, child = service.running(running)
        filler = service.data_dir / "filler"
        with suppress(OSError):
            filler.write_bytes(bytes(64 << 20))
        refusal = service.post("refused")
        assert (refusal.json()["code"], "Retry-After" in refusal.headers) == ("disk_full", True)
        go.touch()
        until(lambda: is_gone(child), "the child to end")
        if mode == "team":
            until(lambda: "disk is full" in worker.output, "the worker to say why it waits")
        assert service.job(waiting).status == "queued"
        filler.unlink()
        assert_succeeds_once(service, waiting)
        assert_succeeds_once(service, running, attempts=2)
