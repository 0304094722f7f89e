"""Answers with a stored file, from the folder or the bucket."""

import re
from collections.abc import Mapping
from itertools import chain

from fastapi import Request, Response
from fastapi.responses import FileResponse, StreamingResponse

from batchgauge_store.blobs.storage import Stored
from batchgauge_store.store import Store

_BYTES = "application/octet-stream"
_ONE_RANGE = re.compile(r"bytes=(\d{1,19})-(\d{0,19})|bytes=-(\d{1,19})", re.ASCII)


def send_file(
    request: Request, store: Store, file: Stored, name: str, extra: Mapping[str, str] | None = None
) -> Response:
    whole = FileResponse(
        store.folder.path(file.sha256), headers=extra, media_type=_BYTES, filename=name
    )
    if store.bucket is None:
        return whole
    size, tag = file.size_bytes, f'"{file.sha256}"'
    headers = {**whole.headers, "etag": tag}  # The same Content-Disposition.
    status, start, end = 200, 0, size
    asked = _ONE_RANGE.fullmatch(request.headers.get("range", ""))
    if asked and request.headers.get("if-range", tag) == tag:
        first, last, suffix = asked.groups()
        start = max(0, size - int(suffix)) if suffix else int(first)
        end = min(size, int(last) + 1) if last else size
        if start >= end:
            return Response(status_code=416, headers={"content-range": f"bytes */{size}"})
        status, headers["content-range"] = 206, f"bytes {start}-{end - 1}/{size}"
    headers["content-length"] = str(end - start)
    if request.method == "HEAD":
        return Response(status_code=status, headers=headers)
    # Read before the status is sent, so that an outage is a 503 and not a download cut short.
    chunks = store.bucket.read(file, start, end)
    return StreamingResponse(chain([next(chunks, b"")], chunks), status, headers)
