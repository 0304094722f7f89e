"""Who goes next, who is woken, and what a waiting job is told."""

from datetime import timedelta

import pytest
import sqlalchemy as sa

from batchgauge.job import JobError
from batchgauge_store.db import tables
from batchgauge_store.db.database import now
from batchgauge_store.queue import attempts, jobs, workers
from batchgauge_store.queue.wakeups import WAKE_TASK, Waker, celery_app, queue_name
from batchgauge_store.settings import Settings
from harness.records.jobs import a_worker, queue_job
from harness.waiting import until

DONE = JobError(code="model_failed", message="It does not matter here.")


def move_back(store, column, **age):
    with store.database.write() as connection:
        update = sa.update(column.table).values({column: now(connection) - timedelta(**age)})
        connection.execute(update)


def run_one(store, worker, seconds):
    attempt = attempts.claim(store, worker)
    move_back(store, tables.jobs.c.started_at, seconds=seconds)
    attempt.finish(DONE)
    return attempt


def test_priority_comes_first_then_owners_take_turns_as_announced(store):
    many = [queue_job(store, "many").id for _ in range(3)]
    low = queue_job(store, "idle", priority=-1).id
    one = queue_job(store, "one").id
    urgent = queue_job(store, "boss", priority=5).id
    worker = a_worker(store)
    expected = [urgent, many[0], one, many[1], many[2], low]
    line = jobs.waiting(store)
    assert [(job.id, job.queue.position) for job in line] == list(
        zip(expected, range(1, 7), strict=True)
    )
    assert [run_one(store, worker, 10).job_id for _ in expected] == expected


def test_the_share_is_of_device_time_and_fades(store):
    worker = a_worker(store)
    for _ in range(5):
        queue_job(store, "slow"), queue_job(store, "quick")
    assert run_one(store, worker, 100).owner == "slow"
    assert [run_one(store, worker, 40).owner for _ in range(4)] == ["quick"] * 3 + ["slow"]
    move_back(store, tables.shares.c.as_of, days=1)
    assert [run_one(store, worker, 1).owner for _ in range(2)] == ["quick", "slow"]


def test_running_jobs_count_against_their_owner(store):
    for owner in ("ann", "ann", "ann", "bob", "bob"):
        queue_job(store, owner)
    owners = [attempts.claim(store, a_worker(store)).owner for _ in range(4)]
    assert owners == ["ann", "bob", "ann", "bob"]


def test_jobs_go_to_devices_that_fit_and_are_told_when_none_does(store):
    h100, a10 = a_worker(store, "NVIDIA H100", "cuda"), a_worker(store, "NVIDIA A10", "cuda")
    wanted = ["h_00", "h100", "A10", None]
    nowhere, for_h100, for_a10, anywhere = (
        queue_job(store, target_device="cuda", gpu=gpu) for gpu in wanted
    )
    on_cpu = queue_job(store)
    assert "NVIDIA A10, NVIDIA H100" in nowhere.queue.reason
    assert "target_device: cuda" in on_cpu.queue.reason
    places = [(job.queue.position, job.queue.reason) for job in (for_h100, for_a10, anywhere)]
    assert places == [(1, None), (1, None), (3, None)]

    assert run_one(store, a10, 1).job_id == for_a10.id
    assert [run_one(store, h100, 1).job_id for _ in range(2)] == [for_h100.id, anywhere.id]
    assert attempts.claim(store, h100) is None
    move_back(store, tables.workers.c.last_seen_at, minutes=1)
    assert "No cuda worker" in jobs.get(store, nowhere.id).queue.reason


def test_only_live_idle_fitting_workers_are_woken(store, monkeypatch):
    a_worker(store)
    move_back(store, tables.workers.c.last_seen_at, minutes=1)
    queue_job(store)
    attempts.claim(store, a_worker(store))
    a_worker(store, "NVIDIA H100", "cuda")
    workers.heartbeat(store, a_worker(store).model_copy(update={"state": "draining"}))
    idle, woken = a_worker(store), []
    monkeypatch.setattr(store.waker, "wake", woken.append)
    queue_job(store)
    assert woken == [idle.device_id]


def test_a_restarted_worker_replaces_its_dead_self(store):
    first = a_worker(store)
    workers.heartbeat(store, first.model_copy(update={"state": "stopped"}))
    assert [(w.id, w.alive) for w in workers.list_workers(store)] == [(first.id, False)]
    workers.heartbeat(store, first.model_copy(update={"id": "second"}))
    assert [(w.id, w.alive) for w in workers.list_workers(store)] == [("second", True)]


@pytest.mark.parametrize("broker", ["files", "redis"])
def test_a_wake_up_reaches_its_devices_queue_only(broker, request, tmp_path):
    url = request.getfixturevalue("redis_server").url() if broker == "redis" else None
    settings, device = Settings(data_dir=tmp_path, broker_url=url), "cpu@host.example"
    with celery_app(settings).connection_for_read() as connection:
        channel = connection.default_channel
        if broker == "files":
            (tmp_path / "broker" / f"0_cut.{queue_name(device)}.msg").touch()
        waker = Waker(settings)
        waker.wake(device)
        message = until(lambda: channel.basic_get(queue_name(device), no_ack=True), "a wake-up")
        waker.close()
        assert message.headers["task"] == WAKE_TASK
        assert channel.basic_get(queue_name("cpu@other"), no_ack=True) is None
