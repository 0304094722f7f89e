"""Runs jobs through a seeded series of faults: killed workers, and stopped servers."""

import random
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import httpx

from batchgauge.job import Job
from batchgauge_store.errors import NotFound, Unavailable
from batchgauge_store.queue.workers import list_workers
from harness.deployment import LEASE_S, Damage, Deployment
from harness.managed_deployment import ManagedDeployment
from harness.parts.servers import Postgres, Redis
from harness.service import Part
from harness.waiting import until

Step = Callable[[], object]


@dataclass
class Outcome:
    jobs: list[Job]
    faults: Counter[str]
    damage: Damage


class Chaos:
    def __init__(self, service: Deployment, postgres: Postgres, redis: Redis, seed: int) -> None:
        self._service = service
        self._random = random.Random(seed)
        self._apis = [part for name, part in service.parts.items() if name.startswith("api")]
        long_s = 1.5 * LEASE_S
        # How to cause the fault, how to undo it, and the seconds between. `w` is a busy worker.
        self._faults: dict[str, Callable[[Part], tuple[Step, Step, float]]] = {
            "kill -9 a worker": lambda w: (w.kill, w.start, 0),
            "SIGTERM a worker": lambda w: (w.stop, w.start, 0),
            "freeze a worker for over a lease": lambda w: (w.freeze, w.thaw, long_s),
            "kill -9 an API": lambda w: self._kill_an_api(),
            "restart Redis empty": lambda w: (redis.stop, redis.start, 1),
            "freeze Redis": lambda w: (redis.freeze, redis.thaw, 2),
            "crash Postgres": lambda w: (postgres.stop, postgres.start, 0),
            "stop Postgres for over a lease": lambda w: (postgres.stop, postgres.start, long_s),
        }
        if isinstance(service, ManagedDeployment):
            nginx, pooler, s3 = service.nginx, service.pooler, service.s3
            self._faults |= {
                "kill -9 nginx": lambda w: (nginx.stop, nginx.start, 1),
                "kill -9 PgBouncer": lambda w: (pooler.stop, pooler.start, 1),
                "freeze PgBouncer for over a lease": lambda w: (pooler.freeze, pooler.thaw, long_s),
                "kill -9 the S3 server": lambda w: (s3.stop, s3.start, 0),
                "freeze the S3 server for over a lease": lambda w: (s3.freeze, s3.thaw, long_s),
            }

    def run(
        self,
        job_count: int,
        fault_count: int,
        before_fault: Callable[[int, list[str]], object] = lambda *_: None,
    ) -> Outcome:
        """Each fault strikes while a batch of jobs is being submitted and run.

        `before_fault` is given the fault's number, and the jobs accepted so far.
        """
        kinds = list(self._faults)
        schedule = [kinds[turn % len(kinds)] for turn in range(fault_count)]
        self._random.shuffle(schedule)
        scripts = [
            {"points": self._random.randint(2, 5), "seconds": self._random.uniform(0.05, 0.3)}
            for _ in range(job_count)
        ]
        accepted: list[str] = []
        with ThreadPoolExecutor(1) as client:
            for turn, fault in enumerate(schedule):
                before_fault(turn, list(accepted))
                numbers = range(turn, job_count, fault_count)
                batch = [client.submit(self._submit, f"job-{n}", scripts[n]) for n in numbers]
                batch[0].result()
                time.sleep(self._random.uniform(0, 0.3))
                harm, mend, seconds = self._faults[fault](self._victim())
                harm()
                time.sleep(seconds)
                mend()
                accepted += [submission.result() for submission in batch]
        with suppress(TimeoutError):
            for job_id in accepted:
                until(partial(self._is_settled, job_id), "a job to end", 300)
        damage = self._service.damage(accepted)
        ended = [self._service.job(job_id) for job_id in accepted if job_id not in damage.lost]
        return Outcome(ended, Counter(schedule), damage)

    def _is_settled(self, job_id: str) -> bool:
        try:
            return self._service.job(job_id).ended
        except NotFound:
            return True
        except Unavailable:
            return False

    def _kill_an_api(self) -> tuple[Step, Step, float]:
        api = self._random.choice(self._apis)
        return api.kill, api.start, 0

    def _victim(self) -> Part:
        """A worker with a job, unless all stay idle."""

        def busy() -> list[str]:
            with suppress(Unavailable):  # The last fault may still be felt.
                everyone = list_workers(self._service.store)
                return [w.host for w in everyone if w.alive and w.current_job]
            return []

        hosts = ["worker-0"]
        with suppress(TimeoutError):
            hosts = until(busy, "a busy worker", LEASE_S)
        return self._service.parts[hosts[int(self._random.random() * len(hosts))]]

    def _submit(self, name: str, script: dict) -> str:
        """Repeats the request, with its idempotency key, until it gets a 202."""

        def attempt() -> str | None:
            with suppress(httpx.TransportError):
                response = self._service.post(name, **script)
                assert response.status_code in (202, 502, 503, 504), response.text
                return response.json()["id"] if response.is_success else None
            return None

        return until(attempt, f"{name} to be accepted", 300)
