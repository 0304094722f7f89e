"""Ends the requests that outlast their token or session: streams, long polls and transfers."""

import math
import time
from contextlib import suppress

from fastapi import Request
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from batchgauge_api.problems import Problem
from batchgauge_api.security.access import SESSION_COOKIE, identify
from batchgauge_store.errors import Unavailable

RECHECK_S = 1


class Rechecks:
    """Both checks raise the 401 that a new request would get."""

    def __init__(self) -> None:
        self._due: dict[tuple[str | None, str | None], float] = {}

    async def now(self, request: Request) -> None:
        """For just before something is delivered or stored."""
        await run_in_threadpool(identify, request)

    async def if_due(self, request: Request) -> None:
        """For while a request waits. All those of one token share a query each `RECHECK_S`."""
        secrets = (request.headers.get("authorization"), request.cookies.get(SESSION_COOKIE))
        if time.monotonic() < self._due.get(secrets, 0):
            return
        self._due[secrets] = math.inf
        try:
            with suppress(Unavailable):  # Requests go on through an outage.
                await self.now(request)
        finally:
            del self._due[secrets]  # After a refusal, each of the others finds out for itself.
        moment = time.monotonic()
        self._due = {each: due for each, due in self._due.items() if due > moment}
        self._due[secrets] = moment + RECHECK_S


def rechecks_of(request: Request) -> Rechecks:
    rechecks: Rechecks = request.app.state.rechecks
    return rechecks


class _CutOff(Exception):
    pass


class EndRevokedDownloads:
    """A download's status has been sent, so its client learns of the end from its length."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_download = False

        async def send_while_allowed(message: Message) -> None:
            nonlocal is_download
            if message["type"] == "http.response.start":
                is_download = "content-disposition" in Headers(raw=message.get("headers", []))
            elif is_download and message.get("more_body"):
                request = Request(scope)
                try:
                    await rechecks_of(request).if_due(request)
                except Problem:
                    raise _CutOff from None
            await send(message)

        with suppress(_CutOff):
            await self._app(scope, receive, send_while_allowed)
