"""HTTP requests to the service, retried through outages, with errors as exceptions."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar, cast

import httpx
import tenacity
from pydantic import BaseModel, ValidationError

from batchgauge.client import failures
from batchgauge.errors import BatchgaugeError, InputError, UnreachableError
from batchgauge.quoting import quoted

FIRST_CONTACT_S = 15
"""Short, since a service that has never answered is more often a wrong URL than a restart."""
OUTAGE_S = 180

_RETRIED_STATUSES = (429, 502, 503, 504)
_BACKOFF = tenacity.wait_random_exponential(multiplier=0.1, min=0.05, max=3)
# The answer to POST /jobs comes after the service has read every byte of the model.
_TIMEOUT = httpx.Timeout(600, connect=5, write=120)

_Answer = TypeVar("_Answer")
_Record = TypeVar("_Record", bound=BaseModel)


@dataclass
class Transient(Exception):
    """A failure that `Connection.send` retries, and raises once its time is up."""

    failure: BatchgaugeError
    retry_after_s: float = 0


class Connection:
    """Every request that goes through here must be safe to repeat."""

    def __init__(
        self,
        url: str,
        token: str | None,
        transport: httpx.BaseTransport | None,
        retry_s: float | None,
        on_retry: Callable[[str], None] | None,
    ) -> None:
        base = _base_url(url)
        self.url = str(base.copy_with(userinfo=b"")).rstrip("/")
        self._retry_s = retry_s
        self._on_retry = on_retry
        self._has_answered = False
        try:
            self._http = httpx.Client(
                base_url=base, headers=_authorization(token), timeout=_TIMEOUT, transport=transport
            )
        except OSError as error:  # ssl's error does not name the file.
            file = quoted(os.environ.get("SSL_CERT_FILE"), 300)
            message = f"Can't load certificates from SSL_CERT_FILE, {file}: {error.strerror}."
            raise InputError("unreadable_file", message, "Name a PEM file, or unset it.") from None

    def close(self) -> None:
        self._http.close()

    def record(self, kind: type[_Record], method: str, path: str, **options: Any) -> _Record:
        body = self.send(method, path, httpx.Response.read, **options)
        try:
            return kind.model_validate_json(body)
        except ValidationError:
            message = f"The answer from {self.url} is not batchgauge's."
            raise UnreachableError("not_the_service", message, failures.CHECK_URL) from None

    def text(self, path: str, **params: Any) -> str:
        return self.send("GET", path, httpx.Response.read, params=params).decode(errors="replace")

    def send(
        self,
        method: str,
        path: str,
        read: Callable[[httpx.Response], _Answer],
        *,
        body: Callable[[], Iterator[bytes]] | None = None,
        retry_s: float | None = None,
        sleep: Callable[[float], None] = time.sleep,
        **options: Any,
    ) -> _Answer:
        """Retries with backoff. `body` and `read` are called again on each attempt."""
        first_failure = cache(time.monotonic)

        def left_s() -> float:
            timeout_s = self._retry_timeout_s() if retry_s is None else retry_s
            return max(0, first_failure() + timeout_s - time.monotonic())

        def pause_s(state: tenacity.RetryCallState) -> float:
            return min(left_s(), max(_failure_of(state).retry_after_s, _BACKOFF(state)))

        def announce(state: tenacity.RetryCallState) -> None:
            if state.attempt_number == 1 and self._on_retry:
                message = _failure_of(state).failure.message
                self._on_retry(f"{message} Trying again for up to {left_s():.0f} s.")

        def attempt() -> _Answer:
            content = body() if body else None
            return self._try(
                self._http.build_request(method, path, content=content, **options), read
            )

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Transient),
            stop=lambda _: not left_s(),
            wait=pause_s,
            before_sleep=announce,
            sleep=sleep,
            reraise=True,
        )
        try:
            return retrying(attempt)
        except Transient as transient:
            raise transient.failure from None

    def _try(self, request: httpx.Request, read: Callable[[httpx.Response], _Answer]) -> _Answer:
        try:
            with closing(self._http.send(request, stream=True)) as response:
                self._has_answered = True
                if response.is_success:
                    return read(response)
                failure = failures.of_answer(self.url, response)
        except httpx.RequestError as error:
            if lasting := failures.of_tls(self.url, error):
                raise lasting from None
            message = f"Can't reach {self.url}: {str(error).rstrip('.') or 'it timed out'}."
            raise Transient(UnreachableError("unreachable", message, failures.CHECK_URL)) from None
        if response.status_code not in _RETRIED_STATUSES:
            raise failure
        retry_after = response.headers.get("Retry-After", "")
        raise Transient(failure, float(retry_after) if retry_after.isdecimal() else 0)

    def _retry_timeout_s(self) -> float:
        if self._retry_s is not None:
            return self._retry_s
        return OUTAGE_S if self._has_answered else FIRST_CONTACT_S


def _failure_of(state: tenacity.RetryCallState) -> Transient:
    return cast(Transient, state.outcome and state.outcome.exception())


def _base_url(url: str) -> httpx.URL:
    try:
        base = httpx.URL(url.strip() if "://" in url else f"http://{url.strip()}")
    except httpx.InvalidURL:
        base = httpx.URL()
    if base.scheme not in ("http", "https") or not base.host or (base.port or 0) > 65535:
        hint = "Write it as http://HOST:PORT or https://HOST."
        raise InputError("invalid_url", f"{quoted(url)} is not the URL of a service.", hint)
    return base


def _authorization(token: str | None) -> dict[str, str]:
    # A secret that was pasted into a CI's settings often ends with a line break.
    token = (token or "").strip()
    if not (token.isascii() and token.isprintable()):
        message = "The token holds characters that no token has."
        raise InputError("invalid_token", message, "Copy it again.")
    return {"Authorization": f"Bearer {token}"} if token else {}
