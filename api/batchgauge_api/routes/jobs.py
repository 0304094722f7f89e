import logging
import time
from contextlib import ExitStack
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from batchgauge.job import Job, JobPage, JobQuery
from batchgauge_api import openapi
from batchgauge_api.security import access
from batchgauge_api.security.access import Caller, store_of
from batchgauge_api.security.revocation import RECHECK_S, rechecks_of
from batchgauge_api.submit import bodies
from batchgauge_api.submit.forms import read_submission
from batchgauge_api.submit.rerun import RerunRequest, read_rerun
from batchgauge_api.submit.submission import submit
from batchgauge_api.watcher import Watcher
from batchgauge_store.queue import jobs
from batchgauge_store.store import Store
from batchgauge_store.tokens import Grant

log = logging.getLogger(__name__)
router = APIRouter(tags=["Jobs"])

MAX_WAIT_S = 3600

_IdempotencyKey = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        max_length=255,
        description="Repeating a request with its key returns the job that it made.",
    ),
]


@router.post("/jobs", status_code=202, openapi_extra=openapi.SUBMISSION)
async def submit_job(
    request: Request,
    response: Response,
    caller: Caller,
    key: _IdempotencyKey = None,
) -> Job:
    """Queue a model for profiling. `curl -F package=@model.pt` is a complete request."""
    if not access.may_submit(caller):
        raise access.forbidden(caller, "submit jobs", "a submit or an admin token")
    store = store_of(request)
    # Refuse before a long upload. With a key, the request may repeat one that is queued.
    if not key:
        await run_in_threadpool(jobs.require_room, store, caller.owner)
    await bodies.require_disk(request, store)
    with ExitStack() as files:
        submission = await read_submission(request, store, files)
        job = await run_in_threadpool(submit, store, caller, submission, key)
    response.headers["Location"] = _location(request, job)
    return job


@router.get("/jobs")
def list_jobs(request: Request, query: Annotated[JobQuery, Query()]) -> JobPage:
    """Newest first."""
    return jobs.list_jobs(store_of(request), query)


@router.get("/jobs/{job_id}")
async def get_job(
    request: Request,
    job_id: str,
    wait: Annotated[
        float, Query(ge=0, description="Hold the answer until the job ends, for up to this many s.")
    ] = 0,
) -> Job:
    """The job's state, and its resolved config."""
    watcher: Watcher = request.app.state.watcher
    deadline = time.monotonic() + min(wait, MAX_WAIT_S)
    job = await run_in_threadpool(jobs.get, store_of(request), job_id)
    if job.ended or not wait:
        return job
    # Wait a moment at a time, to notice a client that has disconnected or lost its token.
    while (left_s := deadline - time.monotonic()) > 0 and not await request.is_disconnected():
        if await watcher.wait(job_id, min(left_s, RECHECK_S)):
            break
        await rechecks_of(request).if_due(request)
    job = await run_in_threadpool(jobs.get, store_of(request), job_id)
    await rechecks_of(request).now(request)
    return job


@router.post("/jobs/{job_id}/cancel")
def cancel_job(request: Request, caller: Caller, job_id: str) -> Job:
    """Stop the job, and keep what it has measured. A job that has ended stays as it is."""
    _require_own(store_of(request), caller, job_id, "cancel")
    job = jobs.cancel(store_of(request), job_id)
    log.info("Asked to cancel a job.", extra={"job_id": job_id, "by": caller.owner})
    return job


@router.post(
    "/jobs/{job_id}/rerun",
    status_code=202,
    openapi_extra=openapi.json_body(RerunRequest, required=False),
)
async def rerun_job(
    request: Request, response: Response, caller: Caller, job_id: str, key: _IdempotencyKey = None
) -> Job:
    """Queue a new job on this one's stored files, which the caller must have uploaded."""
    if not access.may_submit(caller):
        raise access.forbidden(caller, "submit jobs", "a submit or an admin token")
    store = store_of(request)
    body = await bodies.read_small(request, store.settings.limits)
    submission = await run_in_threadpool(read_rerun, store, job_id, body)
    job = await run_in_threadpool(submit, store, caller, submission, key)
    response.headers["Location"] = _location(request, job)
    return job


@router.post("/jobs/{job_id}/accept")
def accept_job(request: Request, caller: Caller, job_id: str) -> Job:
    """Let the job be a `passing` baseline though its gate failed, and restart the drift."""
    _require_own(store_of(request), caller, job_id, "accept")
    job = jobs.accept(store_of(request), job_id, caller.owner)
    log.info("Accepted a job's change.", extra={"job_id": job_id, "by": caller.owner})
    return job


@router.delete("/jobs/{job_id}", status_code=204, response_class=Response)
def delete_job(request: Request, caller: Caller, job_id: str) -> None:
    """Stop the job and remove it, with its history and the files that nothing else needs."""
    _require_own(store_of(request), caller, job_id, "delete")
    jobs.delete(store_of(request), job_id)
    log.info("Deleted a job.", extra={"job_id": job_id, "by": caller.owner})


def _location(request: Request, job: Job) -> str:
    return f"{request.scope['root_path']}/jobs/{job.id}"


def _require_own(store: Store, caller: Grant, job_id: str, verb: str) -> None:
    job = jobs.get(store, job_id)
    if not access.may_change(caller, job):
        needed = f"a submit token of {job.owner}, or an admin token"
        raise access.forbidden(caller, f"{verb} job {job.id}", needed)
