"""Reading a request's body in bounded memory, without holding a thread while the client is slow."""

import asyncio
from collections.abc import Callable

from fastapi import Request
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from batchgauge.errors import BatchgaugeError, LimitError
from batchgauge.limits import MIB, Limits
from batchgauge_api.problems import Problem
from batchgauge_api.security.revocation import rechecks_of
from batchgauge_store.blobs.collection import make_room
from batchgauge_store.store import Store

STALL_S = 120


async def require_disk(request: Request, store: Store) -> None:
    size_bytes = _declared_size(request)
    if size_bytes <= store.settings.max_upload_bytes:  # Otherwise report the upload limit.
        await run_in_threadpool(make_room, store, size_bytes)


async def pump(
    request: Request, write: Callable[[bytes], object], most_bytes: int, excess: BatchgaugeError
) -> None:
    """Give the body to `write`, on a thread, about a MiB at a time, while the token lasts."""
    if _declared_size(request) > most_bytes:
        raise excess
    stream = request.stream()
    chunks: list[bytes] = []
    received = written = 0
    while True:
        try:
            async with asyncio.timeout(STALL_S):
                chunk = await anext(stream)
        except TimeoutError:
            message = f"No part of the upload came for {STALL_S} s."
            raise Problem(408, "upload_stalled", message, "Send it again.") from None
        except ClientDisconnect:
            raise Problem(400, "upload_dropped", "The client left during its upload.") from None
        chunks.append(chunk)
        received += len(chunk)
        if received > most_bytes:
            raise excess
        if not chunk or received - written >= MIB:
            await run_in_threadpool(write, b"".join(chunks))
            chunks, written = [], received
        if not chunk:
            await rechecks_of(request).now(request)
            return
        await rechecks_of(request).if_due(request)


async def read_small(request: Request, limits: Limits, hint: str | None = None) -> bytes:
    """A body that holds settings, and no file."""
    body = bytearray()
    message = f"The body is over the limit of {limits.max_config_bytes:,} bytes (max_config_bytes)."
    excess = LimitError("config_too_large", message, hint)
    await pump(request, body.extend, limits.max_config_bytes, excess)
    return bytes(body)


def upload_too_large(limits: Limits) -> LimitError:
    return LimitError(
        "upload_too_large",
        f"The upload is over the limit of {limits.max_upload_bytes:,} bytes (max_upload_bytes).",
        "Send a smaller model, or ask the operator to raise the limit.",
    )


def _declared_size(request: Request) -> int:
    return int(request.headers.get("content-length", 0))
