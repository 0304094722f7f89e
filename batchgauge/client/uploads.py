"""Send a local file to the service, unless it has that content already."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import httpx

from batchgauge.client.connection import Connection
from batchgauge.errors import InputError, ServiceError
from batchgauge.limits import MIB
from batchgauge.quoting import quoted

OnUpload = Callable[[Path, int, int], None]
"""Called with a file, the bytes sent so far, and its size. The two are equal only once the
service has stored the file."""


@dataclass(frozen=True)
class LocalFile:
    path: Path
    sha256: str
    size_bytes: int

    @classmethod
    def of(cls, path: Path) -> Self:
        if path.exists() and not path.is_file():
            what, hint = ("a folder", "Zip it") if path.is_dir() else ("a stream", "Save it")
            message = f"{quoted(path, 300)} is {what}, not a file."
            raise InputError("unreadable_file", message, f"{hint}, and submit that file.")
        try:
            with path.open("rb") as file:
                return cls(path, hashlib.file_digest(file, "sha256").hexdigest(), file.tell())
        except OSError as error:
            raise unreadable(path, error) from None

    def upload(self, connection: Connection, on_upload: OnUpload | None, **options: Any) -> None:
        on_upload = on_upload or (lambda *_: None)
        route = f"/artifacts/{self.sha256}"
        try:
            connection.send("HEAD", route, httpx.Response.read, **options)
        except ServiceError as error:
            if error.status != 404:
                raise
            connection.send(
                "PUT",
                route,
                httpx.Response.read,
                body=lambda: self._chunks(on_upload),
                headers={"Content-Length": str(self.size_bytes)},
                **options,
            )
            on_upload(self.path, self.size_bytes, self.size_bytes)

    def _chunks(self, on_upload: OnUpload) -> Iterator[bytes]:
        sent = 0
        with self.path.open("rb") as file:
            while (chunk := file.read(MIB)) and sent + len(chunk) <= self.size_bytes:
                on_upload(self.path, sent, self.size_bytes)
                yield chunk
                sent += len(chunk)
        if chunk or sent < self.size_bytes:
            message = f"{quoted(self.path, 300)} changed while it was being sent."
            raise InputError("unreadable_file", message, "Submit it once its export has ended.")


def unreadable(path: Path, error: OSError) -> InputError:
    message = f"Can't read {quoted(path, 300)}: {error.strerror}."
    return InputError("unreadable_file", message, "Check the path.")
