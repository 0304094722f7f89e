"""What can be checked over HTTP: the service, TLS, the token, the proxy and the workers."""

from collections.abc import Iterator
from contextlib import closing, suppress
from ipaddress import ip_address

import httpx

from batchgauge.client.about import About, Health
from batchgauge.client.connection import Connection
from batchgauge.client.failures import RAISE_PROXY_LIMIT
from batchgauge.errors import BatchgaugeError, ServiceError
from batchgauge.job import WorkerList
from batchgauge.render import units
from batchgauge_cli.doctor.finding import Finding, skipped
from batchgauge_cli.doctor.size_limit import proxy_limit

_AFTER_TOKEN = ("address", "uploads", "workers")
_TIMEOUT_S = 20


def examine(url: str, token: str | None) -> Iterator[Finding]:
    try:
        connection = Connection(url, token, None, 0, None)
        with closing(connection):
            connection.record(Health, "GET", "/healthz", timeout=_TIMEOUT_S)
            yield from _examine_answering(connection)
    except BatchgaugeError as error:
        if error.code in ("untrusted_certificate", "not_tls", "tls_expected", "unreadable_file"):
            yield from skipped("It needs TLS to work.", "service")
            yield Finding.of_error("tls", error)
        else:
            yield Finding.of_error("service", error)
            yield from skipped("It needs the service.", "tls")
        yield from skipped("It needs the service.", "token", *_AFTER_TOKEN)


def _examine_answering(connection: Connection) -> Iterator[Finding]:
    yield _readiness(connection)
    yield _tls(httpx.URL(connection.url))
    try:
        about = connection.record(About, "GET", "/about", timeout=_TIMEOUT_S)
    except BatchgaugeError as error:
        if isinstance(error, ServiceError) and error.status == 404:
            yield from skipped("The service is too old to say.", "token", *_AFTER_TOKEN)
        else:
            yield Finding.of_error("token", error)
            yield from skipped("It needs a token that works.", *_AFTER_TOKEN)
        return
    yield _token(connection.url, about)
    yield _address(connection.url, about)
    yield _uploads(connection.url, about)
    yield _workers(connection)


def _readiness(connection: Connection) -> Finding:
    try:
        connection.record(Health, "GET", "/readyz", timeout=_TIMEOUT_S)
    except BatchgaugeError as error:
        return Finding.of_error("service", error)
    return Finding("service", "ok", f"{connection.url} accepts jobs.")


def _tls(url: httpx.URL) -> Finding:
    if url.scheme == "https":
        return Finding("tls", "ok", f"The certificate is trusted, and valid for {url.host}.")
    if _is_local(url):
        return Finding("tls", "skip", "Plain HTTP, on this machine.")
    cure = "Unless the network is trusted, put a TLS proxy in front, and use https://."
    return Finding("tls", "warn", "Tokens and models cross the network in plain HTTP.", cure)


def _token(url: str, about: About) -> Finding:
    if about.tokens_in_use:
        return Finding("token", "ok", f"It is {about.owner}'s, with the scope {about.scope}.")
    if _is_local(httpx.URL(url)) and not about.public_url:
        return Finding("token", "ok", "The service has no tokens, so none is needed.")
    message = "The service has no tokens, so whoever reaches it can run programs on its workers."
    return Finding("token", "warn", message, "Make one with `batchgauge token create`.")


def _address(url: str, about: About) -> Finding:
    """A client that calls the API directly need not use the public address."""
    prefix = httpx.URL(url).path.rstrip("/")
    if prefix and prefix != httpx.URL(about.public_url or "").path:
        message = f"The service is reached under {prefix}, which its pages and links leave out."
        cure = f"Start the API with BATCHGAUGE_PUBLIC_URL={url}"
        return Finding("address", "fail", message, cure)
    if about.public_url:
        return Finding("address", "ok", f"Links lead to {about.public_url}.")
    return Finding("address", "skip", "The service has no BATCHGAUGE_PUBLIC_URL.")


def _uploads(url: str, about: About) -> Finding:
    allowed = units.size(about.max_upload_bytes)
    try:
        limit = proxy_limit(url, about.max_upload_bytes)
    except OSError as error:
        return Finding("uploads", "skip", f"The check needs a direct connection: {error}.")
    if limit is None:
        return Finding(
            "uploads", "ok", f"No proxy refuses a body of {allowed}, the service's limit."
        )
    message = f"A proxy refuses bodies over {units.size(limit)}, and the service takes {allowed}."
    cure = f"{RAISE_PROXY_LIMIT} Or set BATCHGAUGE_MAX_UPLOAD_BYTES={limit} for the API."
    return Finding("uploads", "fail", message, cure)


def _workers(connection: Connection) -> Finding:
    try:
        listed = connection.record(WorkerList, "GET", "/workers", timeout=_TIMEOUT_S).workers
    except BatchgaugeError as error:
        return Finding.of_error("workers", error)
    if alive := [worker for worker in listed if worker.alive]:
        names = ", ".join(sorted({worker.device_name for worker in alive}))
        return Finding("workers", "ok", f"{len(alive)} alive, on {names}.")
    cure = "Start `batchgauge worker --device DEVICE`. If it ends, its log says why."
    return Finding("workers", "warn", "No worker is alive, so jobs will wait.", cure)


def _is_local(url: httpx.URL) -> bool:
    with suppress(ValueError):
        return ip_address(url.host).is_loopback
    return url.host == "localhost"
