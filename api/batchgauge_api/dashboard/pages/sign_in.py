"""Signing in trades a token for a session cookie that scripts can't read.

Posts from other sites never get here: the API's guard refuses them, for these routes too.
"""

from http import HTTPStatus
from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import RedirectResponse

from batchgauge.errors import LimitError
from batchgauge_api.dashboard.addresses import Addresses
from batchgauge_api.dashboard.rendering import render
from batchgauge_api.dashboard.routing import SIGN_IN, PageRoute, PageStore
from batchgauge_api.security.access import SESSION_COOKIE
from batchgauge_store import tokens

_MOST_FORM_BYTES = 16_384

router = APIRouter(route_class=PageRoute)


async def _form(request: Request) -> dict[str, str]:
    """Reads the form with a size limit, since this route needs no token."""
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > _MOST_FORM_BYTES:
            raise LimitError("form_too_large", "That is too long to be a token.", "Paste it again.")
    return dict(parse_qsl(body.decode(errors="replace")))


@router.get(SIGN_IN)
def sign_in_page(request: Request, store: PageStore, next: str = "/") -> Response:
    if not tokens.in_use(store):
        return Addresses(request).redirect(next)
    return render(request, "sign_in.html", next=next, error="")


@router.post(SIGN_IN)
def sign_in(
    request: Request, store: PageStore, form: Annotated[dict[str, str], Depends(_form)]
) -> Response:
    wanted = form.get("next", "/")
    session = tokens.open_session(store, form.get("token", "").strip())
    if session is None:
        error = "This service doesn't know that token, or it was revoked."
        return render(request, "sign_in.html", HTTPStatus.UNAUTHORIZED, next=wanted, error=error)
    response = Addresses(request).redirect(wanted)
    response.set_cookie(
        SESSION_COOKIE,
        session,
        max_age=int(tokens.SESSION_LIFE.total_seconds()),
        path=_cookie_path(request),
        httponly=True,
        # With `strict`, every link from a pull request would land on the sign-in.
        samesite="lax",
        # Behind a proxy that ends TLS, only the browser's Origin may show it.
        secure=request.headers.get("origin", str(request.url)).startswith("https:"),
    )
    return response


@router.post("/ui/sign-out")
def sign_out(request: Request, store: PageStore) -> Response:
    if session := request.cookies.get(SESSION_COOKIE):
        tokens.close_session(store, session)
    response = RedirectResponse(Addresses(request)(SIGN_IN), HTTPStatus.SEE_OTHER)
    response.delete_cookie(SESSION_COOKIE, _cookie_path(request), httponly=True)
    return response


def _cookie_path(request: Request) -> str:
    return Addresses(request).root or "/"
