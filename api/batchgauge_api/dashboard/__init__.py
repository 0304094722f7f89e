"""The dashboard: pages that the server renders from the same store calls as the routes."""

from fastapi import FastAPI

from batchgauge_api.dashboard import (
    assets,
    history_page,
    job_pages,
    queue_page,
    reference_page,
    sign_in,
    submit_page,
)


def install(app: FastAPI) -> None:
    for part in (queue_page, submit_page, job_pages, history_page, reference_page, sign_in):
        app.include_router(part.router, include_in_schema=False)
    app.router.routes.append(assets.mount())
