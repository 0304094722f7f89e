"""Whether reading and claiming slow down as jobs pile up. Two Postgres databases take turns.

python -m benchmarks.service.scaling
"""

import argparse
import random
import sys
import tempfile
import time
from contextlib import ExitStack
from hashlib import md5
from pathlib import Path
from statistics import median

import sqlalchemy as sa

from batchgauge_store.db import tables
from batchgauge_store.db.database import disable_timeouts
from batchgauge_store.db.digests import digest
from batchgauge_store.queue import attempts
from batchgauge_store.settings import Settings
from batchgauge_store.store import Store
from harness.parts.servers import Postgres
from harness.records.jobs import a_worker, measured_point, queue_job, run_next
from harness.service import Service

_BELONGINGS = (tables.events, tables.points, tables.documents, tables.history, tables.job_files)


def multiply(store: Store, job_id: str, count: int) -> None:
    """Copy a finished job with all its rows, as c1, c2 and so on, under many names and owners."""
    n = sa.func.generate_series(1, count).table_valued("n").render_derived().c.n

    def text(prefix: str, number: sa.ColumnElement[int]) -> sa.ColumnElement[str]:
        return sa.func.concat(sa.literal_column(f"'{prefix}'"), number)

    varied = {
        "id": text("c", n),
        "job_id": text("c", n),
        "name": text("model-", n % 50),
        "owner": text("owner-", n % 20),
        "commit": sa.func.md5(text("", n)),
        "verdict": sa.case((n % 100 == 0, "fail"), else_="pass"),
    }
    with store.database.write() as connection:
        disable_timeouts(connection)
        # Checking each copy's foreign keys would take most of the benchmark's time.
        connection.exec_driver_sql("SET LOCAL session_replication_role = replica")
        for table in (tables.jobs, *_BELONGINGS):
            columns = [column for column in table.c if column is not table.autoincrement_column]
            kept = {"name"} if table is tables.job_files else set()
            copies = [c if c.name in kept else varied.get(c.name, c) for c in columns]
            original = table.c.get("job_id", tables.jobs.c.id) == job_id
            rows = sa.select(*copies).select_from(table.join(n.table, sa.true())).where(original)
            connection.execute(sa.insert(table).from_select(columns, rows))
        labels = tables.job_labels
        # One label that the newest jobs lack, and one that every tenth job has.
        for label, rows in (
            ("old", tables.jobs.c.number <= 100),
            ("a", tables.jobs.c.number % 10 == 0),
        ):
            chosen = sa.select(sa.literal(digest("team", label)), tables.jobs.c.number).where(rows)
            connection.execute(sa.insert(labels).from_select(list(labels.c), chosen))
    with store.database.read() as connection:
        connection.exec_driver_sql("ANALYZE")


class Installation:
    """An API on a database of `size` finished jobs, and a queue that holds a job for each claim."""

    def __init__(self, stack: ExitStack, folder: Path, url: str, size: int, claims: int) -> None:
        self.size = size
        self.service = stack.enter_context(Service(folder, BATCHGAUGE_DATABASE_URL=url))
        settings = Settings(data_dir=self.service.data_dir, database_url=url)
        self.store = stack.enter_context(Store(settings))
        self.service.migrate()
        queue_job(self.store)
        multiply(self.store, run_next(self.store, batch_sizes=(1, 2)), size - 1)
        for number in range(claims):
            queue_job(self.store, f"owner-{number % 20}")
        self.worker = a_worker(self.store)
        self.service.start_api()
        self.service.wait_until_ready(workers=0)

    def get(self, path: str) -> float:
        began = time.perf_counter()
        self.service.http.get(path).raise_for_status()
        return time.perf_counter() - began

    def claim(self) -> float:
        began = time.perf_counter()
        attempt = attempts.claim(self.store, self.worker)
        seconds = time.perf_counter() - began
        attempt.save_point(measured_point())
        attempt.finish()
        return seconds

    def some_job(self) -> int:
        return random.randrange(self.size // 2, self.size)


_STEPS = {
    "a claim": Installation.claim,
    "the first page of /jobs": lambda at: at.get("/jobs"),
    "a deep page of /jobs": lambda at: at.get(f"/jobs?page_token={at.some_job()}"),
    "a page of /jobs?name=": lambda at: at.get("/jobs?name=model-7"),
    "a page of /jobs?verdict=": lambda at: at.get("/jobs?verdict=fail"),
    "a page of /jobs?label=": lambda at: at.get("/jobs?label=team=a"),
    "a page of an old label": lambda at: at.get("/jobs?label=team=old"),
    "a commit's prefix": lambda at: at.get(
        f"/jobs?commit={md5(b'%d' % at.some_job()).hexdigest()[:7]}"
    ),
    "a prefix of one character": lambda at: at.get("/jobs?commit=a"),
    "one job's results": lambda at: at.get(f"/jobs/c{at.some_job()}/results"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", type=int, default=10_000)
    parser.add_argument("--large", type=int, default=100_000)
    parser.add_argument("--pairs", type=int, default=60)
    options = parser.parse_args()
    random.seed(0)
    ratios = []
    with tempfile.TemporaryDirectory() as folder, Postgres() as postgres, ExitStack() as stack:
        both = [
            Installation(stack, Path(folder, name), postgres.create_database(), size, options.pairs)
            for name, size in (("small", options.small), ("large", options.large))
        ]
        print(f"{options.small:,} against {options.large:,} jobs, {options.pairs} pairs")
        for name, step in _STEPS.items():
            turns = [{at: step(at) for at in random.sample(both, 2)} for _ in range(options.pairs)]
            small_ms, large_ms = (1000 * median(turn[at] for turn in turns) for at in both)
            ratios.append(median(turn[both[1]] / turn[both[0]] for turn in turns))
            times = f"{small_ms:.1f} and {large_ms:.1f} ms"
            print(f"{name}: {times}, {ratios[-1]:.2f} times (target: under 1.5)")
    sys.exit(max(ratios) >= 1.5)


if __name__ == "__main__":
    main()
