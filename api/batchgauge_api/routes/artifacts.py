from typing import Annotated

from fastapi import APIRouter, Depends, Path, Request, Response
from starlette.concurrency import run_in_threadpool

from batchgauge.errors import InputError
from batchgauge.record import Record
from batchgauge_api import openapi
from batchgauge_api.downloads import send_file
from batchgauge_api.security import access
from batchgauge_api.security.access import Caller, store_of
from batchgauge_api.submit import bodies
from batchgauge_store.blobs import artifacts
from batchgauge_store.blobs.local import SHA256_PATTERN
from batchgauge_store.blobs.storage import Stored
from batchgauge_store.errors import NotFound


async def _not_for_readers(caller: Caller) -> None:
    if caller.scope == "read":
        raise access.forbidden(caller, "send or fetch models", "a submit, worker or admin token")


router = APIRouter(tags=["Artifacts"], dependencies=[Depends(_not_for_readers)])

Sha256 = Annotated[str, Path(pattern=SHA256_PATTERN, description="In lower-case hexadecimal.")]


class Artifact(Record):
    sha256: str
    size_bytes: int


@router.put("/artifacts/{sha256}", status_code=201, openapi_extra=openapi.BYTES_BODY)
async def put_artifact(request: Request, caller: Caller, sha256: Sha256) -> Artifact:
    """Upload a file once, and name it by its hash in many jobs."""
    store = store_of(request)
    limits = store.settings.limits
    await bodies.require_disk(request, store)
    with store.folder.receive() as file:
        excess = bodies.upload_too_large(limits)
        await bodies.pump(request, file.write, limits.max_upload_bytes, excess)
        if file.sha256 != sha256:
            raise InputError(
                "hash_mismatch",
                f"The {file.size_bytes:,} bytes that came have the SHA-256 {file.sha256}.",
                "Send the file as the raw body (`curl -T FILE`), under its own hash.",
            )
        await run_in_threadpool(artifacts.add, store, file, caller.owner)
    return Artifact(sha256=sha256, size_bytes=file.size_bytes)


@router.head("/artifacts/{sha256}", response_class=Response)
def check_artifact(request: Request, caller: Caller, sha256: Sha256) -> Response:
    """200 when you need not upload the file again. Another owner's upload does not count."""
    owner = access.artifact_owner(caller)
    return _send(request, artifacts.reserve(store_of(request), sha256, owner), sha256)


@router.get("/artifacts/{sha256}", response_class=Response, responses=openapi.BYTES)
def get_artifact(request: Request, caller: Caller, sha256: Sha256) -> Response:
    """A file that you uploaded. Workers and admins may fetch any."""
    owner = access.artifact_owner(caller)
    return _send(request, artifacts.find(store_of(request), sha256, owner), sha256)


def _send(request: Request, file: Stored | None, sha256: str) -> Response:
    if file is None:
        # The same answer whether or not someone else has it.
        raise NotFound(
            "artifact_not_found",
            f"You have uploaded no file with the SHA-256 {sha256}.",
            f"Send it with PUT /artifacts/{sha256}.",
        )
    return send_file(request, store_of(request), file, sha256)
