"""The form for a new job, empty or filled in from an earlier job and its stored files."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Annotated, Any

from fastapi import Header, Query, Request
from fastapi.responses import HTMLResponse
from pydantic import TypeAdapter, ValidationError
from starlette.concurrency import run_in_threadpool

from batchgauge.errors import InputError
from batchgauge.job import Job
from batchgauge_api.dashboard import job_form
from batchgauge_api.dashboard.job_form import Filled
from batchgauge_api.dashboard.rendering import render
from batchgauge_api.dashboard.routing import PageStore, Visitor, page_router
from batchgauge_api.security import access
from batchgauge_api.submit import bodies
from batchgauge_api.submit.forms import read_submission
from batchgauge_api.submit.rerun import with_stored_files
from batchgauge_api.submit.submission import submit
from batchgauge_store.queue import jobs
from batchgauge_store.queue.jobs import NewJob, sha256_of
from batchgauge_store.tokens import Grant

router = page_router(prefix="/ui/submit")

_From = Annotated[str, Query(alias="from")]
_FILLED = TypeAdapter(Filled)


@dataclass(frozen=True)
class _Stored:
    """A stored file on the form. `key` is how the form says that it was removed."""

    part: str
    key: str
    title: str


@router.get("")
def form(request: Request, store: PageStore, visitor: Visitor, job_id: _From = "") -> HTMLResponse:
    job = jobs.get(store, job_id) if job_id else None
    filled, suggested, stored = Filled(), {}, []
    if job:
        old = jobs.as_submitted(store, job.id)
        suggested = job_form.suggestion(job.error, store.settings.limits)
        if access.may_change(visitor, job):
            stored = _stored_files(old)
            old.config.baseline = None if old.baseline else old.config.baseline
        filled = job_form.from_config(old.config, suggested)
    return render(
        request,
        "submit.html",
        job=job,
        filled=filled,
        suggested=suggested,
        stored=stored,
        default_device=store.settings.default_device,
    )


@router.post("/config")
async def check_config(request: Request, store: PageStore, visitor: Visitor) -> dict[str, Any]:
    """The controls and the box as one config, so that a mistake is found before the upload."""
    _require_submitter(visitor)
    body = await bodies.read_small(request, store.settings.limits)
    try:
        filled = _FILLED.validate_json(body)
    except ValidationError:
        raise InputError("invalid_request", "The form arrived damaged.", "Reload it.") from None
    return await run_in_threadpool(job_form.to_config, filled, store.settings.limits)


@router.post("", status_code=202)
async def send(
    request: Request,
    store: PageStore,
    visitor: Visitor,
    job_id: _From = "",
    without: str = "",
    key: Annotated[str | None, Header(alias="Idempotency-Key", max_length=255)] = None,
) -> Job:
    """As POST /jobs, with the stored files of the job `from`, but for those in `without`."""
    _require_submitter(visitor)
    await bodies.require_disk(request, store)
    old = await run_in_threadpool(jobs.as_submitted, store, job_id) if job_id else None
    removed = set(without.split(","))
    package = sha256_of(old.package) if old and "package" not in removed else None
    with ExitStack() as files:
        submission = await read_submission(request, store, files, package)
        if old:
            submission = with_stored_files(submission, _without(old, removed))
        return await run_in_threadpool(submit, store, visitor, submission, key)


def _require_submitter(visitor: Grant) -> None:
    if not access.may_submit(visitor):
        raise access.forbidden(visitor, "submit jobs", "a submit or an admin token")


def _stored_files(old: NewJob) -> list[_Stored]:
    stored = [_Stored("package", "package", "That job's model")]
    if origin := old.baseline_job:
        source = " ".join(filter(None, [origin.branch, origin.commit and origin.commit[:10]]))
        stored.append(_Stored("baseline", "baseline", f"The model of {source or origin.id}"))
    elif old.baseline:
        stored.append(_Stored("baseline", "baseline", "The baseline file"))
    for index, name in enumerate(old.sample_names):
        stored.append(_Stored("samples", f"s{index}", name or f"Sample file {index + 1}"))
    for index in range(len(old.dataset)):
        stored.append(_Stored("dataset", f"d{index}", f"Dataset file {index + 1}"))
    return stored


def _without(old: NewJob, removed: set[str]) -> NewJob:
    samples = [index for index in range(len(old.samples)) if f"s{index}" not in removed]
    kept = replace(
        old,
        samples=[old.samples[index] for index in samples],
        sample_names=[old.sample_names[index] for index in samples],
        dataset=[file for index, file in enumerate(old.dataset) if f"d{index}" not in removed],
    )
    return replace(kept, baseline=None, baseline_job=None) if "baseline" in removed else kept
