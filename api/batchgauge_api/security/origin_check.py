"""Blocks CSRF and DNS rebinding, and keeps a service without tokens to its own machine.

Any web page can post a model (a program) to localhost, and a proxy there passes on anyone's.
"""

from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from batchgauge.quoting import quoted
from batchgauge_api.problems import Problem, as_problem
from batchgauge_api.public_url import without_prefix
from batchgauge_store import tokens
from batchgauge_store.errors import Unavailable
from batchgauge_store.store import Store

_PROXY_HEADERS = ("forwarded", "via", "x-real-ip", "x-forwarded-")
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


class OriginCheck:
    """Leaves `request.state.same_origin`, as only here is `Host` still what the client sent."""

    def __init__(self, app: ASGIApp, store: Store) -> None:
        self._app = app
        self._store = store
        self._settings = store.settings
        self._tokens_seen = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        problem = None
        if scope["type"] == "http":
            headers = Headers(scope=scope)
            scope.setdefault("state", {})["same_origin"] = self._is_same_origin(headers)
            try:
                problem = await self._refusal(scope, headers)
            except Unavailable as outage:
                path = without_prefix(scope["path"], urlsplit(self._public_url).path)
                problem = None if path == "/healthz" else as_problem(outage)
        await (problem.response() if problem else self._app)(scope, receive, send)

    @property
    def _public_url(self) -> str:
        return self._settings.public_url or ""

    async def _refusal(self, scope: Scope, headers: Headers) -> Problem | None:
        if (problem := self._from_elsewhere(scope, headers)) and not await self._tokens_in_use():
            return problem
        if scope["state"]["same_origin"] or headers.get("origin") in self._settings.cors_origins:
            return None
        # No browser adds a bearer token by itself, and CORS hides what a foreign GET is told.
        bearer = headers.get("authorization", "").lower().startswith("bearer ")
        if (bearer or scope["method"] in ("GET", "HEAD", "OPTIONS")) and (
            await self._tokens_in_use()
        ):
            return None
        return refuse_origin(headers)

    def _from_elsewhere(self, scope: Scope, headers: Headers) -> Problem | None:
        """Why a service without tokens must refuse this request."""
        allowed = self._settings.allow_proxy_without_tokens
        if not allowed and (sign := _sign_of_a_proxy(scope, headers)):
            return Problem(
                403,
                "forwarded_without_tokens",
                f"This request came through a proxy ({sign}), and the service has no tokens, "
                "so anyone could run programs on it.",
                "Make a token with `batchgauge token create`. If the proxy itself decides who "
                "gets in, start the service with BATCHGAUGE_ALLOW_PROXY_WITHOUT_TOKENS=true.",
            )
        # DNS rebinding: the page counts as same-origin, but its name shows in Host.
        public = urlsplit(self._public_url).hostname if allowed else None
        for host in _hosts(headers):
            if not is_loopback(_hostname(host)) and _hostname(host) != public:
                return Problem(
                    403,
                    "foreign_host",
                    f"Without tokens the service answers only as {public or 'localhost'}, "
                    f"not as {quoted(host)}.",
                    "Start the service with this address as BATCHGAUGE_PUBLIC_URL."
                    if allowed
                    else "Use localhost, or make a token with `batchgauge token create`.",
                )
        return None

    def _is_same_origin(self, headers: Headers) -> bool:
        """Also true for clients other than browsers, which send no Origin."""
        origin = headers.get("origin")
        # Sec-Fetch-Site is right behind any proxy, but browsers omit it over plain HTTP.
        if origin is None or headers.get("sec-fetch-site") == "same-origin":
            return True
        scheme, _, host = origin.lower().partition("://")
        public = urlsplit(self._public_url.lower())
        public_host = public.netloc.removesuffix(_DEFAULT_PORTS.get(public.scheme, ""))
        return bool(host) and (
            host in _hosts(headers) or (scheme, host) == (public.scheme, public_host)
        )

    async def _tokens_in_use(self) -> bool:
        if not self._tokens_seen:  # Tokens can't be turned off again, so cache a yes.
            self._tokens_seen = await run_in_threadpool(tokens.in_use, self._store)
        return self._tokens_seen


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


def refuse_origin(headers: Headers) -> Problem:
    return Problem(
        403,
        "foreign_origin",
        f"A page from {quoted(headers.get('origin'))} may not call this service.",
        "If that is the service's own address behind a proxy, set BATCHGAUGE_PUBLIC_URL. "
        "Otherwise list it in BATCHGAUGE_CORS_ORIGINS, and have the page send a bearer token.",
    )


def _sign_of_a_proxy(scope: Scope, headers: Headers) -> str | None:
    if name := next((name for name in headers if name.startswith(_PROXY_HEADERS)), None):
        return f"it has the header {quoted(name)}"
    # A bare `proxy_pass` adds no header, and rewrites Host to the API's own address.
    return "it uses HTTP/1.0, as nginx does" if scope["http_version"] == "1.0" else None


def _hosts(headers: Headers) -> list[str]:
    """No page can set either header: Host is the browser's, and CORS does not allow the other."""
    forwarded = headers.get("x-forwarded-host", "").partition(",")[0].strip()
    return [host.lower() for host in (headers.get("host", "localhost"), forwarded) if host]


def _hostname(host: str) -> str:
    with suppress(ValueError):
        return urlsplit(f"//{host}").hostname or ""
    return ""
