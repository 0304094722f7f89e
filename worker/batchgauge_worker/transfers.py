"""How a worker gets a job's files and returns its own: in the shared folder, or through the API."""

import hashlib
import logging
import os
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Protocol, TypeVar

import httpx

from batchgauge.limits import MIB
from batchgauge_store.blobs import artifacts
from batchgauge_store.errors import DiskFull
from batchgauge_store.store import Store
from batchgauge_worker.launcher.child_process import WorkerError
from batchgauge_worker.shutdown import Shutdown

log = logging.getLogger(__name__)

T = TypeVar("T")
Check = Callable[[], None]
"""Raises when the transfer is no longer wanted."""


class Artifacts(Protocol):
    def fetch(self, wanted: Collection[str], check: Check) -> dict[str, Path]:
        """A path for each SHA-256."""

    def put(self, path: Path, check: Check) -> str:
        """Stores the file, and returns its SHA-256."""


class SharedFolder:
    def __init__(self, store: Store, shutdown: Shutdown) -> None:
        self._store = store
        self._shutdown = shutdown

    def fetch(self, wanted: Collection[str], check: Check) -> dict[str, Path]:
        paths = {sha256: self._store.folder.path(sha256) for sha256 in wanted}
        for sha256, path in paths.items():
            if not path.is_file():
                raise WorkerError(
                    "artifact_unavailable",
                    f"The file {sha256} is not in the worker's data folder.",
                    "Give the worker the API's BATCHGAUGE_DATA_DIR, or set BATCHGAUGE_URL and "
                    "BATCHGAUGE_TOKEN so that it downloads files.",
                )
        return paths

    def put(self, path: Path, check: Check) -> str:
        def add() -> str:
            try:
                return artifacts.add_file(self._store, path)
            except DiskFull as full:  # Unlike an outage, this does not pass by itself.
                raise WorkerError(full.code, full.message, full.hint) from full

        return self._shutdown.persist(add)


class _TryAgain(Exception):
    pass


class ThroughApi:
    """Downloads are checked against their hash, and kept in a cache of bounded size.

    Each device has a cache of its own, so the device's lock guards it.
    """

    def __init__(
        self, http: httpx.Client, cache: Path, *, max_cache_bytes: int, patience_s: float
    ) -> None:
        self._http = http
        self._cache = cache
        self._draft = cache / "draft"
        self._max_cache_bytes = max_cache_bytes
        self._patience_s = patience_s
        cache.mkdir(parents=True, exist_ok=True, mode=0o700)

    def fetch(self, wanted: Collection[str], check: Check) -> dict[str, Path]:
        paths = {sha256: self._cache / sha256 for sha256 in wanted}
        for path in paths.values():
            if not path.exists():
                self._with_retries(self._download, path, check)
            os.utime(path, ns=(0, time.time_ns()))  # When it was last used.
        self._evict(keep=paths.values())
        return paths

    def put(self, path: Path, check: Check) -> str:
        return self._with_retries(self._upload, path, check)

    def _download(self, path: Path, check: Check) -> None:
        digest = hashlib.sha256()
        with (
            self._http.stream("GET", f"/artifacts/{path.name}") as response,
            self._draft.open("wb") as draft,
        ):
            _require_success(response)
            for chunk in response.iter_bytes(MIB):
                check()
                digest.update(chunk)
                draft.write(chunk)
            if digest.hexdigest() != path.name:
                raise _TryAgain("what arrived does not match its SHA-256")
            draft.flush()
            os.fsync(draft.fileno())
        self._draft.replace(path)

    def _upload(self, path: Path, check: Check) -> str:
        with path.open("rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
            length = {"Content-Length": str(file.tell())}
            file.seek(0)

            def chunks() -> Iterator[bytes]:
                while chunk := file.read(MIB):
                    check()
                    yield chunk

            response = self._http.put(f"/artifacts/{sha256}", content=chunks(), headers=length)
        _require_success(response)
        return sha256

    def _with_retries(self, transfer: Callable[[Path, Check], T], path: Path, check: Check) -> T:
        pause_s, give_up_at = 0.1, None
        while True:
            try:
                return transfer(path, check)
            except (httpx.RequestError, _TryAgain) as error:
                reason = str(error) or type(error).__name__
            give_up_at = give_up_at or time.monotonic() + self._patience_s
            if time.monotonic() >= give_up_at:
                raise WorkerError(
                    "artifact_unavailable",
                    f"The worker could not transfer {path.name}: {reason}.",
                    "Check that the worker reaches the API at BATCHGAUGE_URL.",
                )
            log.warning("The transfer of %s will be tried again: %s.", path.name, reason)
            for _ in range(round(pause_s / 0.1)):
                check()
                time.sleep(0.1)
            pause_s = min(2 * pause_s, 10)

    def _evict(self, keep: Collection[Path]) -> None:
        """Least recently used first. The running job's files stay, however large."""
        files = [(path.stat(), path) for path in self._cache.iterdir()]
        excess = sum(facts.st_size for facts, _ in files) - self._max_cache_bytes
        for facts, path in sorted(files, key=lambda file: file[0].st_mtime_ns):
            if excess > 0 and path not in keep:
                path.unlink()
                excess -= facts.st_size


def _require_success(response: httpx.Response) -> None:
    if response.is_success:
        return
    response.read()
    detail = response.reason_phrase
    with suppress(ValueError, KeyError, TypeError):
        detail = response.json()["detail"]
    if response.is_server_error or response.status_code in (408, 429):
        raise _TryAgain(f"the API answered {response.status_code}, {detail.rstrip('.')}")
    raise WorkerError(
        "artifact_unavailable",
        f"The API refused a worker's transfer with {response.status_code}: {detail}",
        "Check BATCHGAUGE_URL, and that BATCHGAUGE_TOKEN has the worker scope.",
    )
