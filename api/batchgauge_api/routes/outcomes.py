from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import PlainTextResponse

from batchgauge import render
from batchgauge.audit import Audit
from batchgauge.job import Job
from batchgauge.report import Report
from batchgauge.results import ProfilingResults, build_results
from batchgauge_api import openapi
from batchgauge_api.download_names import download_name
from batchgauge_api.downloads import send_file
from batchgauge_api.problems import Problem
from batchgauge_api.security import access
from batchgauge_api.security.access import Caller, store_of
from batchgauge_store.queue import jobs
from batchgauge_store.results import outcomes

router = APIRouter(prefix="/jobs/{job_id}", tags=["Outcomes"])

Partial = Annotated[bool, Query(description="Give whatever there is, in any state of the job.")]

_REPORT_FORMAT = Query(
    description="`bencher` is also JSON, but in Bencher Metric Format.",
    pattern=f"^(json|{'|'.join(render.REPORT_FORMATS)})$",
    json_schema_extra={"enum": ["json", *render.REPORT_FORMATS]},
)
# A model controls much of this content, so a browser must never render it as a page.
_INERT = {"X-Content-Type-Options": "nosniff", "Content-Security-Policy": "sandbox"}


@router.get("/results", response_model=ProfilingResults, responses=openapi.RESULTS)
def get_results(
    request: Request,
    job_id: str,
    format: Literal["json", "yaml", "csv"] = "json",
    partial: Partial = False,
) -> Response:
    """ProfilingResults, with exactly Model Navigator's keys."""
    store = store_of(request)
    job = jobs.get(store, job_id)
    if not partial:
        _require_success(
            job, "`?partial=true`, or the command's `--partial`, gives what was measured."
        )
    report = outcomes.report(store, job)
    results = build_results(report, report.points)
    if format == "yaml":
        return _send(render.results_yaml(results), "application/yaml")
    if format == "csv":
        return _send(render.results_csv(results, report.points), "text/csv")
    return _send(results.model_dump_json())


@router.get("/audit", response_model=Audit, responses=openapi.also("text/plain"))
def get_audit(request: Request, job_id: str, format: Literal["json", "text"] = "json") -> Response:
    """torchfunc's five keys and the findings. As text, the tips."""
    job = jobs.get(store_of(request), job_id)
    _require_end(job)
    audit = outcomes.audit(store_of(request), job_id)
    if audit is None:
        _require_success(job, "It ended before its audit.")
        message = f"Job {job.id} could not audit its model."
        raise Problem(404, "audit_missing", message, "The report's warnings say why.")
    return _send(audit.tips, "text/plain") if format == "text" else _send(audit.model_dump_json())


@router.get(
    "/report", response_model=Report, responses=openapi.also("text/markdown", "application/xml")
)
def get_report(
    request: Request,
    job_id: str,
    format: Annotated[str, _REPORT_FORMAT] = "json",
    partial: Partial = False,
) -> Response:
    """Every point, the layers, the gate and the fixes. A failed or cancelled job has one too."""
    store = store_of(request)
    job = jobs.get(store, job_id)
    if not partial:
        _require_end(job)
    report = outcomes.report(store, job)
    if format == "json":
        return _send(report.model_dump_json())
    chosen = render.REPORT_FORMATS[format]
    url = f"{store.settings.public_url or str(request.base_url).rstrip('/')}/ui/jobs/{job.id}"
    return _send(chosen.render(job, report, outcomes.audit(store, job_id), url), chosen.media_type)


@router.get("/logs", response_class=PlainTextResponse)
def get_logs(request: Request, job_id: str) -> Response:
    """What the job has printed so far."""
    job = jobs.get(store_of(request), job_id)
    return _send(outcomes.log_text(store_of(request), job.id), "text/plain")


@router.get("/files/{name}", response_class=Response, responses=openapi.BYTES)
def get_file(request: Request, caller: Caller, job_id: str, name: str) -> Response:
    """One of the report's `files`. A model is only for its owner, a worker or an admin."""
    job = jobs.get(store_of(request), job_id)
    file = outcomes.download(store_of(request), job_id, name)
    if file.kind == "model" and not access.may_download_model(caller, job):
        needed = f"a submit token of {job.owner}, or a worker or an admin token"
        raise access.forbidden(caller, "download this model", needed)
    return send_file(request, store_of(request), file.stored, download_name(job, name), _INERT)


def _send(text: str, media_type: str = "application/json") -> Response:
    return Response(text, headers=_INERT, media_type=media_type)


def _require_end(job: Job) -> None:
    if not job.ended:
        hint = f"Wait for it with GET /jobs/{job.id}?wait=50."
        raise Problem(409, "not_finished", f"Job {job.id} is still {job.status}.", hint)


def _require_success(job: Job, hint: str) -> None:
    _require_end(job)
    if job.error:
        message = f"Job {job.id} failed ({job.error.code}): {job.error.message}"
        # A blank line separates them, since the job's hint may end in a config to paste.
        raise Problem(422, "job_failed", message, f"{job.error.hint or ''}\n\n{hint}".lstrip())
    if job.status == "cancelled":
        raise Problem(422, "job_cancelled", f"Job {job.id} was cancelled.", hint)
