"""The dashboard: pages that the server renders from the same store calls as the routes."""

from fastapi import FastAPI

from batchgauge_api.dashboard import assets, routing
from batchgauge_api.dashboard.pages import (
    history,
    job,
    job_actions,
    models,
    queue,
    reference,
    side_by_side,
    sign_in,
    submit,
)

_PAGES = (queue, models, submit, job, job_actions, side_by_side, history, reference, sign_in)


def install(app: FastAPI) -> None:
    for page in _PAGES:
        app.include_router(page.router, include_in_schema=False)
    app.router.routes.append(assets.mount())
    routing.answer_browsers_with_pages(app)
