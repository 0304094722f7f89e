"""Claims, leases and fencing, on both databases."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
import sqlalchemy as sa

from batchgauge.comparison import Gate
from batchgauge.job import JobError
from batchgauge.report import File
from batchgauge_store.blobs import artifacts
from batchgauge_store.db import tables
from batchgauge_store.errors import AttemptOver, NotFound, Unavailable
from batchgauge_store.queue import attempts, jobs
from batchgauge_store.queue.maintenance import LeaseReaper
from batchgauge_store.results import counters, outcomes
from harness.records.jobs import a_worker, measured_point, plain_facts, queue_job, run_next

FAULT = JobError(code="download_failed", message="The API did not answer.")


def expire_leases(store):
    with store.database.write() as connection:
        long_ago = datetime(2020, 1, 1, tzinfo=UTC)
        update = sa.update(tables.jobs).where(tables.IS_RUNNING)
        connection.execute(update.values(lease_ends_at=long_ago))


class Sweeper:
    """A lease sweep on a clock that the test moves."""

    def __init__(self, store):
        self.time = 0.0
        self.sweep = LeaseReaper(store, clock=lambda: self.time)

    def run_for(self, seconds):
        for _ in range(seconds):
            self.time += 1
            self.sweep()


def test_repeated_writes_change_nothing(store):
    job = queue_job(store)
    attempt = attempts.claim(store, a_worker(store))
    facts = plain_facts()
    facts.gate = Gate(verdict="fail", checks=[])
    for _ in range(2):
        attempt.save_stage("measuring\0", 0.5)
        attempt.save_point(measured_point(2))
        attempt.save_point(measured_point(1))
        attempt.save_facts(facts)
    attempt.finish()
    attempt.finish(FAULT)
    attempt.release(FAULT)

    ended = jobs.get(store, job.id)
    assert (ended.status, ended.verdict, ended.progress) == ("succeeded", "fail", 1)
    assert [point.batch_size for point in outcomes.report(store, ended).points] == [2, 1]
    assert counters.read(store)["ended", "cpu", "succeeded"] == 1


def test_a_job_without_a_measured_point_fails(store):
    job = queue_job(store)
    attempts.claim(store, a_worker(store)).finish()
    assert jobs.get(store, job.id).error.code == "nothing_measured"


def test_racing_workers_claim_each_job_once(store):
    queued = [queue_job(store, f"owner{n % 3}").id for n in range(40)]

    def drain(worker):
        claimed = []
        while attempt := attempts.claim(store, worker):
            claimed.append(attempt.job_id)
            attempt.finish(FAULT)
        return claimed

    with ThreadPoolExecutor(6) as pool:
        claims = pool.map(drain, [a_worker(store) for _ in range(6)])
    assert sorted(job_id for each in claims for job_id in each) == sorted(queued)


def test_a_device_runs_one_job_whichever_worker_asks(store):
    queue_job(store), queue_job(store)
    worker = a_worker(store)
    assert attempts.claim(store, worker)
    assert attempts.claim(store, worker.model_copy(update={"id": "twin"})) is None


def test_a_claim_whose_answer_was_lost_is_made_again(store):
    job, worker = queue_job(store), a_worker(store)
    attempts.claim(store, worker)
    again = attempts.claim(store, worker)
    assert (again.job_id, again.number) == (job.id, 2)


def test_a_stale_attempt_leaves_nothing_and_can_write_nothing(store, tmp_path):
    job = queue_job(store)
    stale = attempts.claim(store, a_worker(store))
    (tmp_path / "trace").write_text("{}")
    trace = File(name="t.json", kind="trace", sha256=artifacts.add_file(store, tmp_path / "trace"))
    writes = [
        stale.check,
        stale.renew,
        lambda: stale.save_stage("late", 0.9),
        lambda: stale.save_point(measured_point(64)),
        lambda: stale.save_facts(plain_facts(device_name="stale")),
        lambda: stale.append_log(b"stale"),
        lambda: stale.attach(trace),
    ]
    for write in writes:
        write()
    expire_leases(store)
    Sweeper(store).run_for(31)
    fresh = attempts.claim(store, a_worker(store))

    for write in writes:
        with pytest.raises(AttemptOver):
            write()
    stale.finish()
    running = jobs.get(store, job.id)
    assert (running.status, running.attempts, fresh.number) == ("running", 2, 2)
    report = outcomes.report(store, running)
    assert (report.points, report.runners, outcomes.log_text(store, job.id)) == ([], [], "")
    with pytest.raises(NotFound):
        outcomes.download(store, job.id, "t.json")


def test_leases_expire_only_after_a_full_lease_of_contact(store, monkeypatch):
    job = queue_job(store)
    attempts.claim(store, a_worker(store))
    sweeper = Sweeper(store)
    sweeper.run_for(40)
    assert jobs.get(store, job.id).status == "running"

    def down():
        raise Unavailable("database_unavailable", "Down.")

    with monkeypatch.context() as patch, pytest.raises(Unavailable):
        patch.setattr(store.database, "write", down)
        sweeper.run_for(1)
    expire_leases(store)
    sweeper.run_for(29)
    sweeper.time += 60  # The host slept.
    sweeper.run_for(29)
    assert jobs.get(store, job.id).status == "running"
    sweeper.run_for(2)
    assert jobs.get(store, job.id).status == "queued"


def test_the_third_fault_fails_a_job_and_planned_stops_do_not_count(store):
    job, worker = queue_job(store), a_worker(store)
    for fault in (True, False, True, False):
        attempts.claim(store, worker).release(FAULT, fault=fault)
        assert jobs.get(store, job.id).status == "queued"
    attempts.claim(store, worker).release(FAULT)
    failed = jobs.get(store, job.id)
    assert (failed.status, failed.attempts, failed.error.code) == ("failed", 5, FAULT.code)


def test_cancelling_ends_the_attempt_and_keeps_its_points(store):
    job = queue_job(store)
    attempt = attempts.claim(store, a_worker(store))
    attempt.save_point(measured_point())
    cancelled = jobs.cancel(store, job.id)
    with pytest.raises(AttemptOver):
        attempt.check()
    attempt.finish()
    assert jobs.get(store, job.id) == cancelled
    assert len(outcomes.report(store, cancelled).points) == 1


def test_the_log_stops_at_its_limit(store):
    store.settings.max_log_bytes = 8
    job = queue_job(store)
    attempt = attempts.claim(store, a_worker(store))
    for chunk in (b"ab\xc3", b"\xa9\0", b"cdefgh", b"more"):
        attempt.append_log(chunk)
    assert outcomes.log_text(store, job.id) == "abé\0cde"


@pytest.mark.parametrize(
    "change",
    [
        {"status": "lost"},
        {"status": "running", "finished_at": None},
        {"status": "failed"},
        {"status": "cancelled", "verdict": "pass"},
        {"verdict": "maybe"},
        {"finished_at": None},
    ],
    ids=str,
)
def test_the_database_refuses_an_impossible_job(store, change):
    queue_job(store)
    run_next(store)
    with pytest.raises(sa.exc.IntegrityError), store.database.write() as connection:
        connection.execute(sa.update(tables.jobs).values(change))


def test_the_database_refuses_two_running_jobs_on_a_device(store):
    for _ in range(2):
        queue_job(store)
        attempts.claim(store, a_worker(store))
    with pytest.raises(sa.exc.IntegrityError), store.database.write() as connection:
        connection.execute(sa.update(tables.jobs).values(device_id="same"))


def test_a_stored_config_that_cannot_be_read_fails_its_job_and_the_next_is_claimed(store):
    odd, sound = queue_job(store), queue_job(store)
    with store.database.write() as connection:
        update = sa.update(tables.jobs).where(tables.jobs.c.id == odd.id)
        connection.execute(update.values(config={"from_a_later_release": 1}))
    assert attempts.claim(store, a_worker(store)).job_id == sound.id
    error = jobs.get(store, odd.id).error
    assert error.code == "config_unreadable"
    assert "from_a_later_release" in error.message
