"""A pooler, several database hosts, Sentinel and TLS, and what is said about wrong settings."""

import pytest
from pydantic import ValidationError

from batchgauge_migrations import upgrade
from batchgauge_store import checks
from batchgauge_store.db.urls import parse_url
from batchgauge_store.errors import Unavailable
from batchgauge_store.queue import jobs
from batchgauge_store.settings import Settings
from batchgauge_store.store import Store
from harness.deployment import Deployment
from harness.parts.managed import Sentinel, TlsRedis
from harness.parts.servers import free_port
from harness.records.jobs import queue_job, run_next
from harness.waiting import is_asleep, until


@pytest.fixture
def check(tmp_path):
    def run(part, **settings):
        with Store(Settings(data_dir=tmp_path, **settings)) as store:
            return getattr(checks, f"check_{part}")(store)

    return run


@pytest.fixture(scope="module")
def tls_redis(redis_server):
    with TlsRedis() as server:
        yield server


def test_the_queue_and_its_timeouts_work_through_a_pooler(postgres, pgbouncer, tmp_path):
    url = pgbouncer.before(postgres.create_database())
    upgrade(url)
    with Store(Settings(data_dir=tmp_path, database_url=url)) as store:
        database = store.database
        with database.write(), database.write(), database.write():
            pass  # The pooler now has three connections to hand out in turn.
        for _ in range(8):  # The driver would prepare a statement at its sixth use.
            queue_job(store)
            assert jobs.get(store, run_next(store)).status == "succeeded"
        for name, value in [("idle_in_transaction_session", "10s"), ("lock", "20s")] * 3:
            with database.write() as connection:
                assert connection.exec_driver_sql(f"SHOW {name}_timeout").scalar() == value
        for _ in range(3):  # Nothing is left on a connection for the pooler's next client.
            with database.read() as connection:
                assert connection.exec_driver_sql("SHOW lock_timeout").scalar() == "0"


@pytest.mark.parametrize(
    "form",
    [
        "127.0.0.1:{down},127.0.0.1:{up}/postgres",
        "/postgres?host=127.0.0.1:{down}&host=127.0.0.1:{up}",
        "/postgres?host=127.0.0.1,127.0.0.1&port={down},{up}",
    ],
)
def test_of_several_hosts_the_one_that_answers_is_used(postgres, check, form):
    url = "postgresql://batchgauge@" + form.format(down=free_port(), up=postgres.port)
    assert "takes writes" in check("database", database_url=url)


def test_several_hosts_keep_the_rest_of_the_url_and_mean_the_primary():
    url = parse_url("postgres://ann:a,b%40c@one,[::1]:6432/jobs?sslmode=require")
    assert (url.username, url.password, url.database) == ("ann", "a,b@c", "jobs")
    assert url.query == {
        "host": "one,::1",
        "port": "5432,6432",
        "sslmode": "require",
        "target_session_attrs": "read-write",
    }


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("batchgauge@{host}/absent", "no database of that name"),
        ("batchgauge@{pooler}/absent", "no database of that name"),
        ("stranger@{host}/postgres", "the user or the password"),
        ("batchgauge@{host}/postgres?sslmode=require", "offers no TLS"),
        ("batchgauge@{host}/postgres?sslmode=on", "not one that Postgres knows"),
        ("batchgauge@{host}/postgres?ssl=true", "An option"),
        ("batchgauge@{host}/postgres?options=--default_transaction_read_only%3Don", "read-only"),
    ],
)
def test_a_wrong_database_setting_is_named(postgres, pgbouncer, check, url, cause):
    hosts = {"host": f"127.0.0.1:{postgres.port}", "pooler": f"127.0.0.1:{pgbouncer.port}"}
    with pytest.raises(Unavailable, match=cause) as refusal:
        check("database", database_url="postgresql://" + url.format(**hosts))
    assert "127.0.0.1" not in str(refusal.value)
    assert "Try again" not in str(refusal.value)


@pytest.mark.parametrize(
    "setting",
    [
        {"database_url": "postgresql://ann:secret@db:port/jobs"},
        {"database_url": "postgresql://ann:secret@/jobs?host=a,b,c&port=1,2"},
        {"broker_url": "sentinel://:secret@one:26379;sentinel://two:26379"},
        {"broker_url": "rediss://:secret@broker/0?ssl_cert_reqs=yes"},
        {"storage_url": "s3://key:secret@host/bucket"},
        {"storage_url": "s3://bucket/../other"},
    ],
)
def test_a_url_that_cannot_work_is_refused_without_its_password(setting):
    with pytest.raises(ValidationError, match="must") as refusal:
        Settings(**setting)
    assert "secret" not in str(refusal.value)


def test_a_brokers_certificate_and_name_are_verified(tls_redis, check):
    url, trusting = tls_redis.url(), f"?ssl_ca_certs={tls_redis.ca_file}"
    for unverified in (url, url.replace("localhost", "127.0.0.1") + trusting):
        with pytest.raises(Unavailable, match="certificate cannot be verified"):
            check("broker", broker_url=unverified)
    assert check("broker", broker_url=url + trusting)
    assert check("broker", broker_url=url + "?ssl_cert_reqs=none")


def test_a_worker_that_cannot_verify_its_broker_says_so_and_polls(tls_redis, tmp_path):
    with Deployment(tmp_path, BATCHGAUGE_BROKER_URL=tls_redis.url()) as service:
        upgrade(service.store.settings.database)
        worker = service.start_worker("worker-0")
        until(lambda: "polls for jobs: The broker's certificate" in worker.output, "the warning")
        assert service.ended(queue_job(service.store, content=service.package("")).id).attempts


def test_a_worker_is_woken_through_sentinel(redis_server, check, tmp_path):
    with Sentinel(redis_server) as sentinel:
        url = f"sentinel://127.0.0.1:{free_port()}/0;{sentinel.url()}"
        with pytest.raises(Unavailable, match="No Sentinel names a master"):
            check("broker", broker_url=url.replace("=main", "=other"))
        never_polling = {"BATCHGAUGE_POLL_INTERVAL_S": 3600, "BATCHGAUGE_LOG_LEVEL": "debug"}
        with Deployment(tmp_path, BATCHGAUGE_BROKER_URL=url, **never_polling) as service:
            upgrade(service.store.settings.database)
            worker = service.start_worker("worker-0")
            until(lambda: is_asleep(worker.output), "the worker to sleep")
            with Store(Settings(data_dir=service.data_dir, broker_url=url)) as store:
                assert service.ended(queue_job(store, content=service.package("")).id).attempts
