"""Runs jobs through a seeded series of faults, and counts the damage.

python -m benchmarks.service.chaos --jobs 2000 --faults 200

Two APIs stand behind nginx, and use Postgres through PgBouncer, Redis and S3 storage. A backup is
taken half-way, while the faults go on, and is then restored into a new database and prefix.
"""

import argparse
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import astuple
from pathlib import Path

from batchgauge_store.errors import NotFound
from batchgauge_store.queue import jobs
from batchgauge_store.results import outcomes
from batchgauge_store.settings import Settings
from batchgauge_store.store import Store
from harness.chaos import Chaos
from harness.deployment import Deployment
from harness.managed_deployment import ManagedDeployment, check_files, managed_deployment
from harness.waiting import is_gone, until


def seconds_to_cancel(service: Deployment) -> float:
    job_id = service.submit(then="spin")
    _, child = service.running(job_id)
    began = time.perf_counter()
    service.http.post(f"/jobs/{job_id}/cancel").raise_for_status()
    until(lambda: is_gone(child), "the child to end")
    return time.perf_counter() - began


def back_up(service: Deployment, folder: Path) -> int:
    """How many runs it took. A run fails if the database goes while its rows are being read."""
    for runs in range(1, 20):
        done = service.command("backup", folder)
        print(f"backup, run {runs}: {done.stdout or done.stderr[-300:]}".strip(), flush=True)
        if done.returncode == 0:
            return runs
    raise RuntimeError("No backup succeeded.")


def restore(service: ManagedDeployment, folder: Path, accepted: list[str]) -> list[str]:
    """What the restored service lacks, or has otherwise than the live one."""
    database = service.postgres.create_database()
    storage = service.s3.variables("restored")["BATCHGAUGE_STORAGE_URL"]
    done = service.command(
        "restore", folder, BATCHGAUGE_DATABASE_URL=database, BATCHGAUGE_STORAGE_URL=storage
    )
    assert done.returncode == 0, done.stderr
    print(done.stdout.strip())

    def record(store: Store, job_id: str) -> tuple:
        job = jobs.get(store, job_id)
        events = jobs.events_after(store, job_id, -1)
        return job, events, outcomes.report(store, job), outcomes.log_text(store, job_id)

    settings = Settings(data_dir=service.data_dir, database_url=database, storage_url=storage)
    with Store(settings) as restored:
        _, wrong = check_files(restored)
        for job_id in accepted:
            try:
                copy = record(restored, job_id)
            except NotFound:
                copy = None
            if copy is None or (copy[0].ended and copy != record(service.store, job_id)):
                wrong.append(job_id)
    return wrong


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=300)
    parser.add_argument("--workers", type=int, default=3)
    parser.add_argument("--faults", type=int, default=32)
    parser.add_argument("--cancels", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if not 0 < options.faults <= options.jobs:
        parser.error("--faults must lie between 1 and --jobs")
    with (
        tempfile.TemporaryDirectory() as folder,
        managed_deployment(Path(folder)) as service,
        ThreadPoolExecutor(1) as operator,
    ):
        service.launch(options.workers)
        cancels = [seconds_to_cancel(service) for _ in range(options.cancels)]
        backup, backups = Path(folder, "backup"), list[tuple[Future[int], list[str]]]()

        def before_fault(number: int, accepted: list[str]) -> None:
            if number % 10 == 0:
                print(f"{number} faults after {time.perf_counter() - began:.0f} s", file=sys.stderr)
            if number == options.faults // 2:
                backups.append((operator.submit(back_up, service, backup), accepted))

        began = time.perf_counter()
        chaos = Chaos(service, service.postgres, service.redis, options.seed)
        outcome = chaos.run(options.jobs, options.faults, before_fault)
        seconds = time.perf_counter() - began
        file_count, broken_files = check_files(service.store)
        [(runs, accepted_before)] = backups
        runs.result()
        unrestored = restore(service, backup, accepted_before)

    print(f"{options.jobs} jobs on {options.workers} workers in {seconds:.0f} s")
    print(f"faults: {outcome.faults.total()} (target: 200), seed {options.seed}")
    for fault, count in sorted(outcome.faults.items()):
        print(f"  {count:3} {fault}")
    endings = Counter(job.error.code if job.error else job.status for job in outcome.jobs)
    print(f"endings: {dict(endings)}")
    print(f"jobs by attempts: {dict(sorted(Counter(j.attempts for j in outcome.jobs).items()))}")
    for promise, broken in vars(outcome.damage).items():
        print(f"{promise}: {len(broken)} (target: 0)", *broken)
    print(f"files not intact: {len(broken_files)} of {file_count} (target: 0)", *broken_files)
    print(f"the backup began after {len(accepted_before)} jobs, and took {runs.result()} runs")
    print(f"jobs or files not restored whole: {len(unrestored)} (target: 0)", *unrestored)
    if cancels:
        print(f"cancel to the child's end, slowest: {max(cancels):.2f} s (target: under 2)")
    sys.exit(any([*astuple(outcome.damage), broken_files, unrestored]))


if __name__ == "__main__":
    main()
