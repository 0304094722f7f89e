"""The order of the queue: priority, then the owner with the least recent device time, then age."""

from collections import Counter, defaultdict
from collections.abc import Container
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from batchgauge.job import QueuePlace, Worker
from batchgauge_store.db.database import insert, now
from batchgauge_store.db.tables import IS_QUEUED, IS_RUNNING, SafeText, jobs, shares
from batchgauge_store.queue.workers import WorkerStatus, fits, read_workers, takes_jobs
from batchgauge_store.store import Store

TURN_S = 10.0
"""What a job is assumed to cost before it has ended, so that owners take turns from the start."""

Route = tuple[str, str | None]
"""A job's kind of device, and its `gpu`."""


def open_share(connection: sa.Connection, device_kind: str, owner: str, moment: datetime) -> None:
    row = {"device_kind": device_kind, "owner": owner, "device_s": 0, "as_of": moment}
    connection.execute(insert(connection, shares).values(row).on_conflict_do_nothing())


def charge(
    store: Store, connection: sa.Connection, job: sa.Row[Any], seconds: float, moment: datetime
) -> None:
    this = (shares.c.device_kind == job.device_kind, shares.c.owner == job.owner)
    share = connection.execute(sa.select(shares).where(*this).with_for_update()).one()
    device_s = _faded(store, share, moment) + seconds
    connection.execute(sa.update(shares).where(*this).values(device_s=device_s, as_of=moment))


def next_job(
    store: Store, connection: sa.Connection, worker: WorkerStatus, moment: datetime
) -> str | None:
    """Reads one job of each owner, so a long queue costs no more than a short one."""
    device_name = sa.literal(worker.device_name.lower(), SafeText)
    # Unlike LIKE, this gives % and _ in a user's text no meaning.
    name_fits = sa.func.replace(device_name, jobs.c.gpu, "") != device_name
    first_of_owner = (
        sa.select(jobs.c.number)
        .where(IS_QUEUED, jobs.c.owner == shares.c.owner, jobs.c.device_kind == worker.device_kind)
        .where(sa.or_(jobs.c.gpu.is_(None), name_fits))
        .order_by(jobs.c.niceness, jobs.c.number)
        .limit(1)
        .correlate(shares)
        .scalar_subquery()
    )
    firsts = sa.select(first_of_owner).select_from(shares)
    numbers = connection.scalars(firsts.where(shares.c.device_kind == worker.device_kind)).all()
    if not any(numbers):
        return None
    columns = sa.select(jobs.c.id, jobs.c.number, jobs.c.owner, jobs.c.niceness)
    heads = connection.execute(columns.where(jobs.c.number.in_(filter(None, numbers)))).all()
    used = _recent_use(store, connection, moment) if len(heads) > 1 else defaultdict(float)
    best = min(
        heads,
        key=lambda job: (job.niceness, used[worker.device_kind, job.owner], job.number),
        default=None,
    )
    return best.id if best else None


def places(
    store: Store, connection: sa.Connection, wanted: Container[str] | None = None
) -> dict[str, QueuePlace]:
    """The places of the wanted queued jobs, or of all, in the order of their expected starts.

    A position counts only the jobs ahead that want one of the same workers.
    """
    line = _line(store, connection)
    ready = [worker for worker in read_workers(store, connection) if takes_jobs(worker)]
    fitting = {
        route: frozenset(worker.id for worker in ready if fits(worker, *route))
        for route in {route for _, route in line}
    }
    groups = set(fitting.values())
    ahead: Counter[frozenset[str] | Route] = Counter()
    found = {}
    for job_id, route in line:
        group = fitting[route]
        ahead[group or route] += 1
        if wanted is not None and job_id not in wanted:
            continue
        if group:
            position = sum(ahead[other] for other in groups if other & group)
            found[job_id] = QueuePlace(position=position, reason=None)
        else:
            found[job_id] = QueuePlace(position=ahead[route], reason=_why_waiting(route, ready))
    return found


def _line(store: Store, connection: sa.Connection) -> list[tuple[str, Route]]:
    """The order in which `next_job` would pick the jobs, if each had the assumed cost."""
    columns = (jobs.c.id, jobs.c.number, jobs.c.owner, jobs.c.niceness)
    query = sa.select(*columns, jobs.c.device_kind, jobs.c.gpu).where(IS_QUEUED)
    waiting = connection.execute(query.order_by(jobs.c.niceness, jobs.c.number)).all()
    used = _recent_use(store, connection, now(connection))
    line = []
    for job_id, number, owner, niceness, device_kind, gpu in waiting:
        line.append((niceness, used[device_kind, owner], number, job_id, (device_kind, gpu)))
        used[device_kind, owner] += TURN_S
    return [entry[-2:] for entry in sorted(line)]


def _why_waiting(route: Route, ready: list[Worker]) -> str:
    device_kind, gpu = route
    names = sorted({w.device_name for w in ready if w.device_kind == device_kind})
    if names:
        return (
            f"No live worker's device has {gpu!r} in its name. "
            f"Change `gpu` to match one of: {', '.join(names)}."
        )
    device = "cuda:0" if device_kind == "cuda" else "cpu"
    reason = (
        f"No {device_kind} worker is taking jobs. "
        f"Start one with `batchgauge worker --device {device}`"
    )
    return f"{reason}, or set `target_device: {ready[0].device_kind}`." if ready else f"{reason}."


def _recent_use(
    store: Store, connection: sa.Connection, moment: datetime
) -> defaultdict[tuple[str, str], float]:
    """Seconds by device kind and owner, with those of the jobs that are running."""
    used: defaultdict[tuple[str, str], float] = defaultdict(float)
    for share in connection.execute(sa.select(shares)):
        used[share.device_kind, share.owner] = _faded(store, share, moment)
    running = sa.select(jobs.c.device_kind, jobs.c.owner, jobs.c.started_at).where(IS_RUNNING)
    for device_kind, owner, started_at in connection.execute(running):
        used[device_kind, owner] += max(TURN_S, (moment - started_at).total_seconds())
    return used


def _faded(store: Store, share: sa.Row[Any], moment: datetime) -> float:
    age_s = max(0, (moment - share.as_of).total_seconds())
    return float(share.device_s * 0.5 ** (age_s / store.settings.fair_share_half_life_s))
