"""The Queue page: the devices, what waits for them, and what has run."""

from typing import Annotated, get_args

from fastapi import Query, Request
from fastapi.responses import HTMLResponse
from pydantic import field_validator

from batchgauge.job import JobQuery, JobStatus
from batchgauge_api.dashboard.rendering import render
from batchgauge_api.dashboard.routing import PageStore, page_router
from batchgauge_store.queue import jobs, workers

_MOST_ROWS = 25

router = page_router()


class _FilterForm(JobQuery):
    @field_validator("status", mode="before")
    @classmethod
    def _any_status(cls, status: object) -> object:
        return status or None


@router.get("/")
def queue(
    request: Request, store: PageStore, form: Annotated[_FilterForm, Query()]
) -> HTMLResponse:
    filters = {k: v or "" for k, v in form.model_dump(exclude={"limit", "page_token"}).items()}
    devices = [worker for worker in workers.list_workers(store) if worker.state != "stopped"]
    running = jobs.list_jobs(store, JobQuery(status="running", limit=min(len(devices) + 1, 1000)))
    waiting = jobs.waiting(store, _MOST_ROWS + 1)
    recent = jobs.list_jobs(store, form.model_copy(update={"limit": _MOST_ROWS}))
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
