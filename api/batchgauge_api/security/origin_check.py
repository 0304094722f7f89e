"""Blocks CSRF and DNS rebinding. Any web page can post a model (a program) to localhost."""

from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from batchgauge.quoting import quoted
from batchgauge_api.problems import Problem, as_problem
from batchgauge_store import tokens
from batchgauge_store.errors import Unavailable
from batchgauge_store.store import Store


class OriginCheck:
    def __init__(self, app: ASGIApp, store: Store) -> None:
        self._app = app
        self._store = store
        self._tokens_seen = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        problem = None
        if scope["type"] == "http":
            try:
                problem = await self._refusal(scope["method"], Headers(scope=scope))
            except Unavailable as outage:
                problem = None if scope["path"] == "/healthz" else as_problem(outage)
        await (problem.response() if problem else self._app)(scope, receive, send)

    async def _refusal(self, method: str, headers: Headers) -> Problem | None:
        # DNS rebinding: the page counts as same-origin, but its name shows in Host.
        host = headers.get("host", "localhost")
        if not is_loopback(_hostname(host)) and not await self._tokens_in_use():
            return Problem(
                403,
                "foreign_host",
                f"Without tokens the service answers only as localhost, not as {quoted(host)}.",
                "Use localhost, or make a token with `batchgauge token create`.",
            )
        if is_same_origin(headers) or headers.get("origin") in self._store.settings.cors_origins:
            return None
        # No browser adds a bearer token by itself, and CORS hides what a foreign GET is told.
        bearer = headers.get("authorization", "").lower().startswith("bearer ")
        if (bearer or method in ("GET", "HEAD", "OPTIONS")) and await self._tokens_in_use():
            return None
        return refuse_origin(headers)

    async def _tokens_in_use(self) -> bool:
        if not self._tokens_seen:  # Tokens can't be turned off again, so cache a yes.
            self._tokens_seen = await run_in_threadpool(tokens.in_use, self._store)
        return self._tokens_seen


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


def is_same_origin(headers: Headers) -> bool:
    """Also true for clients other than browsers, which send no Origin."""
    origin = headers.get("origin")
    # Sec-Fetch-Site is right even behind a proxy that rewrites Host.
    if origin is None or headers.get("sec-fetch-site") == "same-origin":
        return True
    return origin.partition("://")[2].lower() == headers.get("host", "-").lower()


def refuse_origin(headers: Headers) -> Problem:
    return Problem(
        403,
        "foreign_origin",
        f"A page from {quoted(headers.get('origin'))} may not call this service.",
        "List its origin in BATCHGAUGE_CORS_ORIGINS, and have it send a bearer token.",
    )


def _hostname(host: str) -> str:
    with suppress(ValueError):
        return urlsplit(f"//{host}").hostname or ""
    return ""
