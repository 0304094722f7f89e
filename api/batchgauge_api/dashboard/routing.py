"""What all pages' routes share: who is visiting, and errors as pages or as a way to sign in."""

from collections.abc import Callable, Coroutine
from http import HTTPStatus
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException

from batchgauge.errors import BatchgaugeError
from batchgauge.quoting import listed, quoted
from batchgauge_api.dashboard.addresses import Addresses
from batchgauge_api.dashboard.rendering import render
from batchgauge_api.dashboard.wording import for_people
from batchgauge_api.security.access import Caller, may_submit, store_of
from batchgauge_store import tokens
from batchgauge_store.store import Store
from batchgauge_store.tokens import Grant

SIGN_IN = "/ui/sign-in"

_Handler = Callable[[Request, Exception], Coroutine[Any, Any, Response]]


class PageRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_as_page(request: Request) -> Response:
            try:
                return await handle(request)
            except (BatchgaugeError, RequestValidationError) as error:
                if _accepts(request, "text/html"):
                    return _refusal(request, error)
                if isinstance(error, BatchgaugeError):  # For a page's script to show.
                    raise for_people(error) from error
                raise

        return handle_as_page


def answer_browsers_with_pages(app: FastAPI) -> None:
    """Also outside the dashboard: at an unknown address, and at a download that is refused."""

    def or_page(as_json: _Handler) -> _Handler:
        async def answer(request: Request, error: Exception) -> Response:
            # Some HTTP libraries accept text/html by default. Only browsers ask for XHTML.
            if request.method == "GET" and _accepts(request, "application/xhtml+xml"):
                return _refusal(request, error)
            return await as_json(request, error)

        return answer

    handlers: dict[Any, Any] = app.exception_handlers
    for kind in (BatchgaugeError, RequestValidationError, HTTPException):
        handlers[kind] = or_page(handlers[kind])


def _accepts(request: Request, media_type: str) -> bool:
    return media_type in request.headers.get("accept", "")


def _refusal(request: Request, error: Exception) -> Response:
    to = Addresses(request)
    if isinstance(error, BatchgaugeError):
        problem = for_people(error)
        status, detail = problem.status, str(problem)
    elif isinstance(error, RequestValidationError):
        names = listed(dict.fromkeys(fault["loc"][1] for fault in error.errors()))
        status, detail = 422, f"This address has a missing or unusable value for {names}."
    else:
        status, detail = 404, f"There is no page at {quoted(to(to.here))}."
    if status == HTTPStatus.UNAUTHORIZED:
        wanted = to.here_with_query if request.method == "GET" else request.query_params.get("next")
        return RedirectResponse(to(SIGN_IN, next=wanted), HTTPStatus.SEE_OTHER)
    title = {403: "Not allowed", 404: "Not found"}.get(status, "That didn't work")
    return render(request, "problem.html", status, title=title, detail=detail)


def _visitor(request: Request, caller: Caller) -> Grant:
    request.state.can_submit = may_submit(caller)
    if tokens.in_use(store_of(request)):
        request.state.signed_in_as = caller.owner
    return caller


Visitor = Annotated[Grant, Depends(_visitor)]
PageStore = Annotated[Store, Depends(store_of)]


def page_router(prefix: str = "") -> APIRouter:
    """A router for pages that need a sign-in whenever the API needs a token."""
    return APIRouter(prefix=prefix, route_class=PageRoute, dependencies=[Depends(_visitor)])
