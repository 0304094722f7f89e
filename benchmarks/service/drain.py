"""Many real workers with a stand-in child drain a full queue on Postgres.

python -m benchmarks.service.drain
"""

import argparse
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import astuple
from pathlib import Path

import psutil
import sqlalchemy as sa

from batchgauge.config.schema import Config
from batchgauge_store.blobs import artifacts
from batchgauge_store.db import tables
from batchgauge_store.queue import jobs, workers
from batchgauge_store.store import Store
from batchgauge_worker.devices import device_lock, find_device
from harness.deployment import PACKAGE, Deployment
from harness.parts.servers import Postgres, Redis
from harness.waiting import until

_OWNERS = 10


def fill_queue(store: Store, count: int) -> list[str]:
    package = artifacts.add_file(store, PACKAGE)
    configs = (Config(name=f"job-{number}", target_device="cpu") for number in range(count))
    return [
        jobs.create(store, jobs.NewJob(f"owner-{number % _OWNERS}", config, package)).id
        for number, config in enumerate(configs)
    ]


def unfinished(store: Store) -> bool:
    with store.database.read() as connection:
        query = sa.select(tables.jobs.c.id).where(tables.jobs.c.finished_at.is_(None)).limit(1)
        return connection.scalar(query) is not None


def cpu_seconds(server: Postgres) -> float:
    postmaster = psutil.Process(server.process.pid)
    return sum(sum(p.cpu_times()[:4]) for p in (postmaster, *postmaster.children()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=5000)
    parser.add_argument("--workers", type=int, default=32)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Postgres(durable=True) as pg, Redis() as redis:
        settings = {
            "BATCHGAUGE_DATABASE_URL": pg.url(),
            "BATCHGAUGE_BROKER_URL": redis.url(),
            "BATCHGAUGE_LEASE_S": 30,
        }
        with Deployment(Path(folder), **settings) as service:
            store, locks = service.store, Path(folder, "locks")
            service.migrate()
            accepted = fill_queue(store, options.jobs)
            names = [f"worker-{number}" for number in range(options.workers)]
            # The workers load while their devices are held, so that all begin together.
            with ExitStack() as held:
                for name in names:
                    held.enter_context(device_lock(find_device("cpu", name), locks))
                    service.start_worker(name, BATCHGAUGE_LOCK_DIR=locks)
                until(lambda: len(workers.list_workers(store)) == len(names), "the workers", 600)
            began, database_began = time.perf_counter(), cpu_seconds(pg)
            while unfinished(store):
                time.sleep(0.5)
            seconds, database_s = time.perf_counter() - began, cpu_seconds(pg) - database_began
            damage = service.damage(accepted)
            ended = [service.job(job_id) for job_id in accepted]

    rate = options.jobs / seconds
    repeated = sum(job.attempts != 1 for job in ended)
    print(f"{options.workers} workers, {options.jobs:,} jobs, {psutil.cpu_count()} cores in all")
    print(f"succeeded: {sum(job.status == 'succeeded' for job in ended):,} in {seconds:.1f} s")
    print(f"claimed more than once: {repeated} (target: 0)")
    for promise, broken in vars(damage).items():
        print(f"{promise}: {len(broken)} (target: 0)")
    print(f"whole jobs a second: {rate:.1f}")
    print(f"Postgres CPU for a job: {1000 * database_s / options.jobs:.1f} ms")
    print(f"GPUs that this rate feeds with 30 s jobs: {rate * 30:,.0f}")
    sys.exit(bool(repeated) or any(astuple(damage)))


if __name__ == "__main__":
    main()
