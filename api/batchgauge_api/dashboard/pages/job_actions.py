"""The buttons that change a job. Each posts a form, and leads back to the page that it was on."""

from fastapi import Request, Response

from batchgauge_api.dashboard.addresses import Addresses
from batchgauge_api.dashboard.routing import Visitor, page_router
from batchgauge_api.routes.jobs import accept_job, cancel_job

router = page_router(prefix="/ui/jobs/{job_id}")


@router.post("/cancel")
def cancel(request: Request, visitor: Visitor, job_id: str, next: str = "/") -> Response:
    cancel_job(request, visitor, job_id)
    return Addresses(request).redirect(next)


@router.post("/accept")
def accept(request: Request, visitor: Visitor, job_id: str, next: str = "/") -> Response:
    accept_job(request, visitor, job_id)
    return Addresses(request).redirect(next)
