from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest

from batchgauge.client.about import About, Health
from batchgauge.job import WorkerList
from batchgauge_api.metrics import ServiceMetrics
from batchgauge_api.problems import Problem
from batchgauge_api.security.access import Caller, store_of
from batchgauge_migrations import require_current
from batchgauge_store import tokens
from batchgauge_store.errors import DiskFull
from batchgauge_store.queue import workers

router = APIRouter(tags=["Service"])
open_router = APIRouter(tags=["Service"])

_NO_TOKEN: dict[str, Any] = {"security": []}


@open_router.get("/healthz", openapi_extra=_NO_TOKEN)
async def check_health() -> Health:
    """The process answers."""
    return Health()


@open_router.get("/readyz", openapi_extra=_NO_TOKEN)
def check_readiness(request: Request) -> Health:
    """Jobs can be accepted. That takes the database and storage, but no broker or worker."""
    store = store_of(request)
    require_current(store.database)
    try:
        store.folder.require_room(0)
    except DiskFull as full:
        raise Problem(503, full.code, full.message, full.hint) from full
    if store.bucket:
        store.bucket.require_reachable()
    return Health()


@router.get("/about")
def describe_service(request: Request, caller: Caller) -> About:
    """The service's version, address and upload limit, and whom it takes the caller for."""
    store = store_of(request)
    return About(
        version=version("batchgauge"),
        public_url=store.settings.public_url,
        max_upload_bytes=store.settings.max_upload_bytes,
        tokens_in_use=tokens.in_use(store),
        owner=caller.owner,
        scope=caller.scope,
    )


@router.get("/workers")
def list_workers(request: Request) -> WorkerList:
    """Each device, with its versions, its job, and whether its worker is alive."""
    return WorkerList(workers=workers.list_workers(store_of(request)))


@router.get("/metrics", response_class=PlainTextResponse)
def get_metrics(request: Request) -> Response:
    """For Prometheus."""
    text = generate_latest(ServiceMetrics(store_of(request)))
    return Response(text, media_type="text/plain; version=0.0.4")


@router.get("/openapi.json")
def get_openapi(request: Request) -> dict[str, Any]:
    """This description."""
    description: dict[str, Any] = request.app.openapi()
    if public_url := store_of(request).settings.public_url:
        return description | {"servers": [{"url": public_url}]}
    return description
