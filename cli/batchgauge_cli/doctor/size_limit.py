"""Finds a proxy's limit on a request's body, by announcing bodies that are never sent."""

from bisect import bisect_left
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPSConnection, parse_headers

import httpx

_ANSWER_S = 3


def proxy_limit(url: str, most_bytes: int) -> int | None:
    """The largest body that gets through, or None if `most_bytes` does."""
    address = httpx.URL(f"{url}/artifacts/{'0' * 64}")
    if not _is_refused(address, most_bytes):
        return None
    return bisect_left(range(most_bytes), True, key=lambda size: _is_refused(address, size)) - 1


def _is_refused(address: httpx.URL, size_bytes: int) -> bool:
    # httpx reads no answer before it has sent the whole body.
    if address.scheme == "https":
        trust = httpx.create_ssl_context()
        connection: HTTPConnection = HTTPSConnection(
            address.host, address.port or 443, timeout=_ANSWER_S, context=trust
        )
    else:
        connection = HTTPConnection(address.host, address.port or 80, timeout=_ANSWER_S)
    with closing(connection):
        connection.putrequest("PUT", address.raw_path.decode())
        connection.putheader("Content-Length", str(size_bytes))
        connection.putheader("Expect", "100-continue")
        connection.endheaders()
        # A proxy that says nothing is waiting for the body.
        with suppress(TimeoutError), connection.sock.makefile("rb") as answer:
            if answer.readline(1000).split()[1:2] == [b"413"]:
                return parse_headers(answer).get_content_type() != "application/problem+json"
    return False
