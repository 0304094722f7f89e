"""The route class for pages: an error becomes an HTML page, or a redirect to sign in."""

from collections.abc import Callable, Coroutine
from http import HTTPStatus
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from fastapi.routing import APIRoute

from batchgauge.errors import BatchgaugeError
from batchgauge_api.dashboard.addresses import Addresses
from batchgauge_api.dashboard.rendering import render
from batchgauge_api.problems import as_problem
from batchgauge_api.security.access import Caller, store_of
from batchgauge_store import tokens
from batchgauge_store.store import Store
from batchgauge_store.tokens import Grant

SIGN_IN = "/ui/sign-in"


class PageRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_as_page(request: Request) -> Response:
            try:
                return await handle(request)
            except (BatchgaugeError, RequestValidationError) as error:
                if "text/html" not in request.headers.get("accept", ""):
                    raise
                return _refusal(request, error)

        return handle_as_page


def _refusal(request: Request, error: BatchgaugeError | RequestValidationError) -> Response:
    if isinstance(error, RequestValidationError):
        status = 422
        detail = " ".join(f"{fault['loc'][-1]}: {fault['msg']}." for fault in error.errors())
    else:
        status, detail = as_problem(error).status, str(error)
    if status == HTTPStatus.UNAUTHORIZED:
        to = Addresses(request)
        wanted = f"{to.here}?{request.url.query}".rstrip("?")
        return RedirectResponse(to(SIGN_IN, next=wanted), HTTPStatus.SEE_OTHER)
    return render(request, "problem.html", status, title=HTTPStatus(status).phrase, detail=detail)


def _visitor(request: Request, caller: Caller) -> Grant:
    if tokens.in_use(store_of(request)):
        request.state.signed_in_as = caller.owner
    return caller


Visitor = Annotated[Grant, Depends(_visitor)]
PageStore = Annotated[Store, Depends(store_of)]


def page_router(prefix: str = "") -> APIRouter:
    """A router for pages that need a sign-in whenever the API needs a token."""
    return APIRouter(prefix=prefix, route_class=PageRoute, dependencies=[Depends(_visitor)])
