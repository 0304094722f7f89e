"""How a worker gets a job's files and returns its own: in storage, or through the API."""

import hashlib
import os
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, Protocol, TypeVar

import httpx
import tenacity

from batchgauge.client.connection import Connection, Transient
from batchgauge.client.uploads import LocalFile
from batchgauge.errors import ServiceError, UnreachableError
from batchgauge.limits import MIB
from batchgauge_store.blobs import artifacts
from batchgauge_store.errors import ArtifactLost, DiskFull, Unavailable, is_passing
from batchgauge_store.store import Store
from batchgauge_worker.launcher.child_process import WorkerError

T = TypeVar("T")

Check = Callable[[], None]
"""Raises when the transfer is no longer wanted."""


class Artifacts(Protocol):
    def fetch(self, wanted: Collection[str], check: Check) -> dict[str, Path]:
        """A path for each SHA-256."""

    def put(self, path: Path, check: Check) -> str:
        """Stores the file, and returns its SHA-256."""


class Cache:
    """Downloads, up to a size. Each device has its own, so the device's lock guards it."""

    def __init__(self, folder: Path, max_bytes: int) -> None:
        self._folder = folder
        self._max_bytes = max_bytes
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)

    def fetch(self, wanted: Collection[str], download: Callable[[Path], None]) -> dict[str, Path]:
        """`download` is given the path of each file that is not here, and fills it by `writing`."""
        paths = {sha256: self._folder / sha256 for sha256 in wanted}
        for path in paths.values():
            if not path.exists():
                download(path)
            os.utime(path, ns=(0, time.time_ns()))  # When it was last used.
        self._evict(keep=paths.values())
        return paths

    @contextmanager
    def writing(self, path: Path) -> Iterator[BinaryIO]:
        draft = self._folder / "draft"
        try:
            with draft.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    def _evict(self, keep: Collection[Path]) -> None:
        """Least recently used first. The running job's files stay, however large."""
        files = [(path.stat(), path) for path in self._folder.iterdir()]
        excess = sum(facts.st_size for facts, _ in files) - self._max_bytes
        for facts, path in sorted(files, key=lambda file: file[0].st_mtime_ns):
            if excess > 0 and path not in keep:
                path.unlink()
                excess -= facts.st_size


class FromStorage:
    """Uses the API's own folder, or its bucket through a `cache`. An outage is waited out."""

    def __init__(self, store: Store, cache: Cache | None = None) -> None:
        self._store = store
        self._cache = cache

    def fetch(self, wanted: Collection[str], check: Check) -> dict[str, Path]:
        if cache := self._cache:

            def download(path: Path) -> None:
                with cache.writing(path) as draft:
                    self._verify(path.name, check, draft.write)

            return cache.fetch(wanted, lambda path: _outlasting(check, partial(download, path)))
        # A damaged model that still loads would be measured as if it were the user's.
        for sha256 in wanted:
            _outlasting(check, partial(self._verify, sha256, check, lambda _: None))
        return {sha256: self._store.folder.path(sha256) for sha256 in wanted}

    def put(self, path: Path, check: Check) -> str:
        return _outlasting(check, partial(artifacts.add_file, self._store, path))

    def _verify(self, sha256: str, check: Check, write: Callable[[bytes], object]) -> None:
        def take(chunk: bytes) -> None:
            check()
            write(chunk)

        with suppress(ArtifactLost):
            if file := artifacts.find(self._store, sha256, None):
                return artifacts.verify(self._store, file, take)
        setting = "STORAGE_URL" if self._store.bucket else "DATA_DIR"
        raise WorkerError(
            "artifact_unavailable",
            f"The file {sha256} is missing or damaged in the service's storage, as this worker "
            "sees it.",
            f"Submit it again, which repairs it. If that is no cure, give the worker the API's "
            f"BATCHGAUGE_{setting}, or set BATCHGAUGE_URL and BATCHGAUGE_TOKEN so that it "
            "downloads files.",
        )


class ThroughApi:
    """Downloads are checked against their hash."""

    def __init__(self, connection: Connection, cache: Path, *, max_cache_bytes: int) -> None:
        self._connection = connection
        self._cache = Cache(cache, max_cache_bytes)

    def fetch(self, wanted: Collection[str], check: Check) -> dict[str, Path]:
        def download(path: Path) -> None:
            save, sleep = partial(self._save, path, check), partial(_sleep, check)
            with _as_worker_error(path):
                self._connection.send("GET", f"/artifacts/{path.name}", save, sleep=sleep)

        return self._cache.fetch(wanted, lambda path: _outlasting(check, partial(download, path)))

    def put(self, path: Path, check: Check) -> str:
        file = LocalFile.of(path)

        def upload() -> None:
            with _as_worker_error(path):
                file.upload(self._connection, lambda *_: check(), sleep=partial(_sleep, check))

        _outlasting(check, upload)
        return file.sha256

    def _save(self, path: Path, check: Check, response: httpx.Response) -> None:
        digest = hashlib.sha256()
        with self._cache.writing(path) as draft:
            for chunk in response.iter_bytes(MIB):
                check()
                digest.update(chunk)
                draft.write(chunk)
            if digest.hexdigest() != path.name:
                message = "What arrived does not match its SHA-256."
                raise Transient(UnreachableError("hash_mismatch", message))


def _outlasting(check: Check, transfer: Callable[[], T]) -> T:
    """Repeats a transfer for as long as the storage or the database is out, and it is wanted."""
    try:
        return tenacity.Retrying(
            retry=tenacity.retry_if_exception(is_passing),
            wait=tenacity.wait_exponential(multiplier=0.05, max=1),
            sleep=partial(_sleep, check),
        )(transfer)
    except DiskFull as error:
        raise WorkerError(error.code, error.message, error.hint) from error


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
        if error.code == "artifact_lost":
            raise WorkerError("artifact_unavailable", error.message, error.hint) from error
        raise WorkerError(
            "artifact_unavailable",
            f"The API refused a worker's transfer with {error.status}: {error.message}",
            "Check BATCHGAUGE_URL, and that BATCHGAUGE_TOKEN has the worker scope.",
        ) from error
    except UnreachableError as error:
        # The API is up, and what is behind it is not. The answer to a HEAD has only a status.
        if error.code in ("storage_unavailable", "database_unavailable", "http_503"):
            raise Unavailable(error.code, error.message, error.hint) from error
        raise WorkerError(
            "artifact_unavailable",
            f"The worker could not transfer {path.name}. {error.message}",
            "Check that the worker reaches the API at BATCHGAUGE_URL.",
        ) from error
