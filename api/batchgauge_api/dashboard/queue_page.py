"""The Queue page: the devices, what waits for them, and what has run."""

from typing import Literal, get_args

from fastapi import Request
from fastapi.responses import HTMLResponse

from batchgauge.job import JobStatus
from batchgauge_api.dashboard.rendering import render
from batchgauge_api.dashboard.routing import PageStore, page_router
from batchgauge_store.queue import jobs, workers

_MOST_ROWS = 25

router = page_router()


@router.get("/")
def queue(
    request: Request,
    store: PageStore,
    status: JobStatus | Literal[""] = "",
    name: str = "",
    branch: str = "",
    commit: str = "",
    owner: str = "",
    page_token: str | None = None,
) -> HTMLResponse:
    filters = {"name": name, "branch": branch, "commit": commit, "owner": owner, "status": status}
    devices = [worker for worker in workers.list_workers(store) if worker.state != "stopped"]
    running = jobs.list_jobs(store, status="running", limit=len(devices) + 1)
    waiting = jobs.waiting(store, _MOST_ROWS + 1)
    recent = jobs.list_jobs(
        store,
        status=status or None,
        name=name,
        branch=branch,
        commit=commit,
        owner=owner,
        limit=_MOST_ROWS,
        page_token=page_token,
    )
    return render(
        request,
        "queue.html",
        workers=devices,
        running={job.id: job for job in running.jobs},
        waiting=waiting[:_MOST_ROWS],
        more_waiting=len(waiting) > _MOST_ROWS,
        recent=recent,
        filters=filters,
        filtered=any(filters.values()),
        statuses=[(each, each) for each in get_args(JobStatus)],
    )
