import json
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Request
from fastapi.sse import EventSourceResponse, ServerSentEvent
from starlette.concurrency import run_in_threadpool

from batchgauge.job import ENDED
from batchgauge.record import Record
from batchgauge_api import openapi
from batchgauge_api.problems import NoContent, Problem
from batchgauge_api.security.access import store_of
from batchgauge_api.security.revocation import RECHECK_S, rechecks_of
from batchgauge_api.watcher import Watcher
from batchgauge_store.errors import NotFound, Unavailable
from batchgauge_store.queue import jobs

router = APIRouter(tags=["Jobs"])


async def _last_seen(
    request: Request,
    job_id: str,
    seen: Annotated[int, Header(alias="Last-Event-ID", ge=0, lt=2**31 - 1)] = 0,
) -> int:
    """A dependency, because the status can't change once the stream has begun."""
    store = store_of(request)
    job = await run_in_threadpool(jobs.get, store, job_id)
    if job.ended and not await run_in_threadpool(jobs.events_after, store, job_id, seen, 1):
        raise NoContent  # A 204 stops a browser from reconnecting.
    return seen


@router.get("/jobs/{job_id}/events", response_class=EventSourceResponse, responses=openapi.EVENTS)
async def follow_job(
    request: Request, job_id: str, seen: Annotated[int, Depends(_last_seen)]
) -> AsyncIterator[ServerSentEvent]:
    """Server-sent events: a `progress` for each change, then an `end` that holds the job."""
    store = store_of(request)
    watcher: Watcher = request.app.state.watcher
    # On an error the stream just ends. The client reconnects, and gets the error's status.
    with suppress(NotFound, Unavailable, Problem):
        while not watcher.closed:
            while not await watcher.wait(job_id, RECHECK_S, after_event=seen):
                await rechecks_of(request).if_due(request)
            events = await run_in_threadpool(jobs.events_after, store, job_id, seen)
            if not events:  # The job was deleted, or the server is stopping.
                return
            await rechecks_of(request).now(request)
            for event in events:
                seen = event.number
                if event.status in ENDED:
                    job = await run_in_threadpool(jobs.get, store, job_id)
                    yield ServerSentEvent(id=str(seen), event="end", raw_data=_one_line(job))
                    return
                yield ServerSentEvent(id=str(seen), event="progress", raw_data=_one_line(event))


def _one_line(record: Record) -> str:
    """In ASCII, because some clients also split lines at Unicode's other separators."""
    return json.dumps(record.model_dump(mode="json"), separators=(",", ":"))
