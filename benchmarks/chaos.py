"""Runs jobs on Postgres and Redis through a seeded series of faults, and counts the damage.

python -m benchmarks.chaos
"""

import argparse
import sys
import tempfile
import time
from collections import Counter
from dataclasses import astuple
from pathlib import Path

from harness.chaos import Chaos
from harness.deployment import Deployment
from harness.servers import Postgres, Redis
from harness.waiting import is_gone, until


def seconds_to_cancel(service: Deployment) -> float:
    job_id = service.submit(then="spin")
    _, child = service.running(job_id)
    began = time.perf_counter()
    service.http.post(f"/jobs/{job_id}/cancel").raise_for_status()
    until(lambda: is_gone(child), "the child to end")
    return time.perf_counter() - began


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
    with tempfile.TemporaryDirectory() as folder, Postgres() as postgres, Redis() as redis:
        urls = {"BATCHGAUGE_DATABASE_URL": postgres.url(), "BATCHGAUGE_BROKER_URL": redis.url()}
        with Deployment(Path(folder), **urls) as service:
            service.launch(options.workers)
            cancels = [seconds_to_cancel(service) for _ in range(options.cancels)]
            began = time.perf_counter()
            outcome = Chaos(service, postgres, redis, options.seed).run(
                options.jobs, options.faults
            )
            seconds = time.perf_counter() - began

    print(f"{options.jobs} jobs on {options.workers} workers in {seconds:.0f} s")
    print(f"faults: {outcome.faults.total()} (target: at least 30), seed {options.seed}")
    for fault, count in sorted(outcome.faults.items()):
        print(f"  {count:3} {fault}")
    endings = Counter(job.error.code if job.error else job.status for job in outcome.jobs)
    print(f"endings: {dict(endings)}")
    print(f"jobs by attempts: {dict(sorted(Counter(j.attempts for j in outcome.jobs).items()))}")
    for promise, broken in vars(outcome.damage).items():
        print(f"{promise}: {len(broken)} (target: 0)", *broken)
    if cancels:
        print(f"cancel to the child's end, slowest: {max(cancels):.2f} s (target: under 2)")
    sys.exit(any(astuple(outcome.damage)))


if __name__ == "__main__":
    main()
