"""A service with the stand-in child for fault tests, and checks that no job was lost."""

import json
import re
import secrets
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

import httpx
import psutil

from batchgauge.job import ENDED, Job, JobQuery
from batchgauge_store.errors import NotFound
from batchgauge_store.queue import jobs
from batchgauge_store.results import outcomes
from batchgauge_store.settings import Settings
from batchgauge_store.store import Store
from harness.service import ROOT, STANDIN, Part, Service
from harness.waiting import until

PACKAGE = ROOT / "tests/data/navigator/mlp.nav"
LEASE_S = 3


@dataclass
class Damage:
    """For each invariant, the jobs or devices that violated it."""

    lost: list[str] = field(default_factory=list)
    doubled: list[str] = field(default_factory=list)
    stale: list[str] = field(default_factory=list)
    overlapped: list[str] = field(default_factory=list)


class Deployment(Service):
    """Embedded, unless given BATCHGAUGE_DATABASE_URL and BATCHGAUGE_BROKER_URL."""

    def __init__(self, folder: Path, **variables: object) -> None:
        self._journal = folder / "journal"
        quick = {"BATCHGAUGE_LEASE_S": LEASE_S, "BATCHGAUGE_POLL_INTERVAL_S": 0.5}
        super().__init__(folder, STANDIN_JOURNAL=self._journal, **STANDIN | quick | variables)
        self._journal.touch()
        self.store = Store(
            Settings(
                data_dir=self.environment["BATCHGAUGE_DATA_DIR"],
                database_url=self.environment.get("BATCHGAUGE_DATABASE_URL"),
                storage_url=self.environment.get("BATCHGAUGE_STORAGE_URL"),
            )
        )

    def __exit__(self, *error: object) -> None:
        super().__exit__(*error)
        self.store.close()

    def launch(self, workers: int) -> None:
        self.migrate()
        self.start_api()
        for number in range(workers):
            self.start_worker(f"worker-{number}")
        self.wait_until_ready(workers)

    def package(self, name: str) -> bytes:
        return PACKAGE.read_bytes()

    def post(self, name: str, config: dict | None = None, **script: object) -> httpx.Response:
        """`script` is for the stand-in child. The same name is the same request."""
        labels = {key: str(value) for key, value in script.items()}
        return self.http.post(
            "/jobs",
            files={"package": (PACKAGE.name, self.package(name))},
            data={"config": json.dumps({"name": name, "labels": labels, **(config or {})})},
            headers={"Idempotency-Key": name},
        )

    def submit(self, config: dict | None = None, **script: object) -> str:
        response = self.post(secrets.token_hex(4), config, **script)
        assert response.status_code == 202, response.text
        return response.json()["id"]

    def job(self, job_id: str) -> Job:
        return jobs.get(self.store, job_id)

    def ended(self, job_id: str) -> Job:
        until(lambda: self.job(job_id).ended, f"job {job_id} to end")
        return self.job(job_id)

    def running(self, job_id: str) -> tuple[Part, int]:
        """The job's worker and child, once its first point is stored."""
        name = self.job(job_id).name
        until(lambda: outcomes.report(self.store, self.job(job_id)).points, "a first point")
        device, _, pid = [entry for entry in self._entries() if entry[1] == name][-1]
        return self.parts[device or "serve"], pid

    def freeze(self, worker: Part) -> None:
        """Freezes between two writes, since a frozen process would keep SQLite's lock."""
        with self.store.database.write():
            worker.freeze()
            stopped = psutil.Process(worker.process.pid)
            until(lambda: stopped.status() == psutil.STATUS_STOPPED, "the worker to freeze")

    def damage(self, accepted: Iterable[str]) -> Damage:
        damage = Damage()
        children, by_device = defaultdict(set), defaultdict(list)
        for device, name, pid in self._entries():
            children[name].add(pid)
            by_device[device].append(pid)
        for device, pids in by_device.items():
            # Two children on one device would interleave their lines in the journal.
            if max(Counter(pid for pid, _ in groupby(pids)).values()) > 1:
                damage.overlapped.append(device)
        for job_id in accepted:
            try:
                job = self.job(job_id)
            except NotFound:
                job = None
            if job is None or not job.ended:
                damage.lost.append(job_id)
            elif self._is_doubled(job, children[job.name]):
                damage.doubled.append(job_id)
            elif job.status == "succeeded" and not self._is_from_one_child(job):
                damage.stale.append(job_id)
        return damage

    def _is_doubled(self, job: Job, children: set[int]) -> bool:
        statuses = [event.status for event in jobs.events_after(self.store, job.id, -1)]
        endings = [index for index, status in enumerate(statuses) if status in ENDED]
        twins = jobs.list_jobs(self.store, JobQuery(name=job.name)).jobs
        return endings != [len(statuses) - 1] or len(twins) > 1 or len(children) > job.attempts

    def _is_from_one_child(self, job: Job) -> bool:
        try:
            timings = outcomes.download(self.store, job.id, "timings.json").stored
        except NotFound:
            return False
        pid = json.loads(b"".join(self.store.storage.read(timings)))["pid"]
        logged = re.findall(r"child (\d+)", outcomes.log_text(self.store, job.id))
        points = [point.request_count for point in outcomes.report(self.store, job).points]
        return logged == [str(pid)] and points == [pid] * int(job.labels.get("points", 2))

    def _entries(self) -> list[list]:
        return [json.loads(line) for line in self._journal.read_text().split("\n")[:-1]]
