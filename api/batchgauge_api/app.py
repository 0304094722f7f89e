"""Builds the FastAPI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from urllib.parse import urlsplit

from fastapi import FastAPI
from starlette.middleware.cors import CORSMiddleware

from batchgauge_api import dashboard, openapi, problems
from batchgauge_api.public_url import PublicUrl, check_prefix
from batchgauge_api.routes import artifacts, events, history, jobs, outcomes, service, webhooks
from batchgauge_api.security.access import AUTHENTICATED
from batchgauge_api.security.origin_check import OriginCheck
from batchgauge_api.security.revocation import EndRevokedDownloads, Rechecks
from batchgauge_api.watcher import Watcher
from batchgauge_store.queue.maintenance import run_maintenance
from batchgauge_store.settings import Settings
from batchgauge_store.store import Store


def create_app(settings: Settings) -> FastAPI:
    store = Store(settings)

    @asynccontextmanager
    async def lifespan(_app: FastAPI) -> AsyncIterator[None]:
        with store, run_maintenance(store, tidying=True):
            yield

    # FastAPI's own /openapi.json needs no token, and its docs load scripts from a CDN.
    app = FastAPI(
        lifespan=lifespan, openapi_url=None, generate_unique_id_function=lambda route: route.name
    )
    app.state.store = store
    app.state.watcher = Watcher(store)
    app.state.rechecks = Rechecks()
    app.openapi = cache(lambda: openapi.describe(app))  # type: ignore[method-assign]

    problems.install(app)
    app.include_router(service.open_router, responses=openapi.PROBLEMS)
    for feature in (jobs, outcomes, events, artifacts, history, webhooks, service):
        app.include_router(feature.router, dependencies=[AUTHENTICATED], responses=openapi.PROBLEMS)
    dashboard.install(app)
    if prefix := urlsplit(settings.public_url or "").path:
        check_prefix(prefix, ["/docs", "/ui", *app.openapi()["paths"]])

    # A request passes these from the last to the first.
    app.add_middleware(EndRevokedDownloads)
    app.add_middleware(PublicUrl, settings=settings)
    if settings.cors_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.cors_origins,
            allow_methods=["*"],
            allow_headers=["Authorization", "Idempotency-Key", "Last-Event-ID"],
            expose_headers=["Link", "Location", "Retry-After"],
        )
    app.add_middleware(OriginCheck, store=store)
    return app
