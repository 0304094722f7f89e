"""The API on a real port in this process, with no worker, and files that it accepts."""

import hashlib
import io
import json
import socket
import struct
import threading
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpx

from batchgauge_api.serve import Server, listen
from batchgauge_store import tokens
from batchgauge_store.settings import Settings
from batchgauge_store.store import Store
from harness.waiting import until


class Api(httpx.Client):
    def __init__(self, server: Server, port: int) -> None:
        super().__init__(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False)
        self.server = server
        self.store: Store = server.app.state.store

    def submit(
        self, config: Any = None, package: bytes | None = None, *parts: Any, **options: Any
    ) -> httpx.Response:
        files = [("package", ("model.pt", package or script_archive())), *parts]
        if config is not None:
            files.append(("config", (None, json.dumps(config))))
        return self.post("/jobs", files=files, **options)

    def accepted(self, *arguments: Any, **options: Any) -> dict[str, Any]:
        response = self.submit(*arguments, **options)
        assert response.status_code == 202, response.text
        return response.json()

    def upload(self, content: bytes, **options: Any) -> str:
        response = self.put(f"/artifacts/{sha256(content)}", content=content, **options)
        assert response.status_code == 201, response.text
        return sha256(content)

    def bearer(self, owner: str, scope: tokens.Scope = "submit") -> dict[str, str]:
        return {"Authorization": f"Bearer {tokens.create(self.store, owner, scope)[1]}"}

    def stored_files(self) -> list[str]:
        return sorted(path.name for path in self.store.folder.root.rglob("*") if path.is_file())

    def begin(self, line: str, headers: dict[str, Any] | None = None) -> socket.socket:
        """A connection that has sent a request's head and nothing more."""
        connection = socket.create_connection(("127.0.0.1", self.base_url.port), timeout=60)
        fields = [f"{key}: {value}" for key, value in (headers or {}).items()]
        head = [f"{line} HTTP/1.1", "Host: localhost", *fields, "", ""]
        connection.sendall("\r\n".join(head).encode())
        return connection


@contextmanager
def serving(settings: Settings) -> Iterator[Api]:
    server = Server(settings)
    with listen("127.0.0.1", 0) as listener:
        port = listener.getsockname()[1]
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            until(lambda: server.started, "the API to start")
            with Api(server, port) as api:
                yield api
        finally:
            server.should_exit = True
            thread.join()


def problem(response: httpx.Response) -> tuple[int, str]:
    """The status and code of an answer that must be problem+json."""
    assert response.headers["content-type"] == "application/problem+json", response.text
    assert response.json()["status"] == response.status_code
    return response.status_code, response.json()["code"]


def script_archive(weights: bytes = b"\0" * 64) -> bytes:
    """Laid out as TorchScript, which is all that the API looks at. It would not load."""
    members = {
        "data.pkl": b"\x80\x02}.",
        "constants.pkl": b"\x80\x02).",
        "code/__torch__.py": b"",
        "data/0": weights,
        "version": b"3\n",
    }
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(f"model/{name}"), data)
    return content.getvalue()


def sample_file(value: float = 0) -> bytes:
    """A .safetensors file with one number."""
    header = json.dumps({"x": {"dtype": "F32", "shape": [1, 1], "data_offsets": [0, 4]}}).encode()
    return struct.pack("<Q", len(header)) + header + struct.pack("<f", value)


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
