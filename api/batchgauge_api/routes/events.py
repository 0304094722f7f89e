import json
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Header, Request, Response
from fastapi.responses import StreamingResponse
from starlette.concurrency import run_in_threadpool

from batchgauge.job import ENDED
from batchgauge.record import Record
from batchgauge_api import openapi
from batchgauge_api.security.access import store_of
from batchgauge_api.watcher import Watcher
from batchgauge_store.errors import NotFound, Unavailable
from batchgauge_store.queue import jobs
from batchgauge_store.store import Store

router = APIRouter(tags=["Jobs"])

_KEEP_ALIVE_S = 15


@router.get("/jobs/{job_id}/events", response_class=Response, responses=openapi.EVENTS)
async def follow_job(
    request: Request,
    job_id: str,
    seen: Annotated[int, Header(alias="Last-Event-ID", ge=0, lt=2**31 - 1)] = 0,
) -> Response:
    """Server-sent events: a `progress` for each change, then an `end` that holds the job."""
    store = store_of(request)
    job = await run_in_threadpool(jobs.get, store, job_id)
    if job.ended and not await run_in_threadpool(jobs.events_after, store, job_id, seen, 1):
        return Response(status_code=204)  # This is what stops a browser from reconnecting.
    return StreamingResponse(
        _stream(store, request.app.state.watcher, job_id, seen),
        media_type="text/event-stream",
        headers={"Cache-Control": "no-store", "X-Accel-Buffering": "no"},
    )


async def _stream(store: Store, watcher: Watcher, job_id: str, seen: int) -> AsyncIterator[str]:
    # The status has been sent. A client that reconnects is told what went wrong.
    with suppress(NotFound, Unavailable):
        while not watcher.closed:
            if not await watcher.wait(job_id, _KEEP_ALIVE_S, after_event=seen):
                yield ": waiting\n\n"
                continue
            events = await run_in_threadpool(jobs.events_after, store, job_id, seen)
            if not events:  # Deleted.
                return
            for event in events:
                seen = event.number
                if event.status in ENDED:
                    job = await run_in_threadpool(jobs.get, store, job_id)
                    yield f"id: {seen}\nevent: end\ndata: {_one_line(job)}\n\n"
                    return
                yield f"id: {seen}\nevent: progress\ndata: {_one_line(event)}\n\n"


def _one_line(record: Record) -> str:
    """In ASCII, because some clients also split lines at Unicode's other separators."""
    return json.dumps(record.model_dump(mode="json"), separators=(",", ":"))
