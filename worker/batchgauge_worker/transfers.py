"""How a worker gets a job's files and returns its own: in the shared folder, or through the API."""

import hashlib
import os
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Protocol

import httpx

from batchgauge.client.connection import Connection, Transient
from batchgauge.client.uploads import LocalFile
from batchgauge.errors import ServiceError, UnreachableError
from batchgauge.limits import MIB
from batchgauge_store.blobs import artifacts
from batchgauge_store.errors import DiskFull
from batchgauge_store.store import Store
from batchgauge_worker.launcher.child_process import WorkerError
from batchgauge_worker.shutdown import Shutdown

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
            except DiskFull as full:  # Unlike an outage, retrying won't help.
                raise WorkerError(full.code, full.message, full.hint) from full

        return self._shutdown.retry_until_database_returns(add)


class ThroughApi:
    """Downloads are checked against their hash, and kept in a cache of bounded size.

    Each device has a cache of its own, so the device's lock guards it.
    """

    def __init__(self, connection: Connection, cache: Path, *, max_cache_bytes: int) -> None:
        self._connection = connection
        self._cache = cache
        self._draft = cache / "draft"
        self._max_cache_bytes = max_cache_bytes
        cache.mkdir(parents=True, exist_ok=True, mode=0o700)

    def fetch(self, wanted: Collection[str], check: Check) -> dict[str, Path]:
        paths = {sha256: self._cache / sha256 for sha256 in wanted}
        for path in paths.values():
            if not path.exists():
                save, sleep = partial(self._save, path, check), partial(_sleep, check)
                with _as_worker_error(path):
                    self._connection.send("GET", f"/artifacts/{path.name}", save, sleep=sleep)
            os.utime(path, ns=(0, time.time_ns()))  # When it was last used.
        self._evict(keep=paths.values())
        return paths

    def put(self, path: Path, check: Check) -> str:
        file = LocalFile.of(path)
        with _as_worker_error(path):
            file.upload(self._connection, lambda *_: check(), sleep=partial(_sleep, check))
        return file.sha256

    def _save(self, path: Path, check: Check, response: httpx.Response) -> None:
        digest = hashlib.sha256()
        with self._draft.open("wb") as draft:
            for chunk in response.iter_bytes(MIB):
                check()
                digest.update(chunk)
                draft.write(chunk)
            if digest.hexdigest() != path.name:
                message = "What arrived does not match its SHA-256."
                raise Transient(UnreachableError("hash_mismatch", message))
            draft.flush()
            os.fsync(draft.fileno())
        self._draft.replace(path)

    def _evict(self, keep: Collection[Path]) -> None:
        """Least recently used first. The running job's files stay, however large."""
        files = [(path.stat(), path) for path in self._cache.iterdir()]
        excess = sum(facts.st_size for facts, _ in files) - self._max_cache_bytes
        for facts, path in sorted(files, key=lambda file: file[0].st_mtime_ns):
            if excess > 0 and path not in keep:
                path.unlink()
                excess -= facts.st_size


def _sleep(check: Check, seconds: float) -> None:
    """In short steps, so that a cancelled job does not wait out the backoff."""
    for _ in range(steps := int(seconds / 0.1) + 1):
        check()
        time.sleep(seconds / steps)


@contextmanager
def _as_worker_error(path: Path) -> Iterator[None]:
    try:
        yield
    except ServiceError as error:
        raise WorkerError(
            "artifact_unavailable",
            f"The API refused a worker's transfer with {error.status}: {error.message}",
            "Check BATCHGAUGE_URL, and that BATCHGAUGE_TOKEN has the worker scope.",
        ) from error
    except UnreachableError as error:
        raise WorkerError(
            "artifact_unavailable",
            f"The worker could not transfer {path.name}. {error.message}",
            "Check that the worker reaches the API at BATCHGAUGE_URL.",
        ) from error
