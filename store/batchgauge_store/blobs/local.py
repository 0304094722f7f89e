"""The folder of artifacts, named by SHA-256. Files are added atomically."""

import errno
import fcntl
import filecmp
import hashlib
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from batchgauge.limits import MIB
from batchgauge_store.blobs.storage import Stored
from batchgauge_store.errors import DiskFull, Refused, disk_errors_named

SHA256_PATTERN = "^[0-9a-f]{64}$"


class ArtifactFolder:
    def __init__(self, root: Path, min_free_bytes: int = 0) -> None:
        self.root = root
        self._incoming = root / "incoming"
        self._min_free_bytes = min_free_bytes

    def path(self, sha256: str) -> Path:
        if not re.fullmatch(SHA256_PATTERN, sha256):
            raise ValueError(f"{sha256!r} is not a SHA-256")
        return self.root / sha256[:2] / sha256

    def size_of(self, file: Stored) -> int | None:
        with _read_errors_named(), suppress(FileNotFoundError):
            return self.path(file.sha256).stat().st_size
        return None

    def read(self, file: Stored, start: int = 0, end: int | None = None) -> Iterator[bytes]:
        with _read_errors_named(), self.path(file.sha256).open("rb") as content:
            content.seek(start)
            while chunk := content.read(MIB if end is None else min(MIB, end - content.tell())):
                yield chunk

    def free_bytes(self) -> int:
        with disk_errors_named("uploads"):
            self._incoming.mkdir(parents=True, exist_ok=True)
            if not os.access(self._incoming, os.W_OK):
                raise PermissionError(errno.EACCES, "It is read-only, or another user's")
            return shutil.disk_usage(self._incoming).free

    def require_room(self, size_bytes: int) -> None:
        """Refuse early, and leave room for the database, which may be on the same disk."""
        if self.free_bytes() - size_bytes < self._min_free_bytes:
            raise DiskFull("uploads")

    def receive(self, guard: "Incoming | None" = None) -> "Incoming":
        """A file with a `guard` may be closed early: it stays for as long as the guard is open."""
        self.require_room(0)
        prefix = f"{guard.path.name}." if guard else None
        with disk_errors_named("uploads"):
            return Incoming(self, *tempfile.mkstemp(dir=self._incoming, prefix=prefix))

    def remove_abandoned(self) -> None:
        """Remove what a killed process was receiving. A live one locks its file, or its guard."""
        for path in self._incoming.glob("*"):
            with suppress(FileNotFoundError):
                # A file is locked just after it is made.
                if time.time() - path.stat().st_mtime > 2 and not _is_locked(path.with_suffix("")):
                    path.unlink()


class Incoming:
    """An upload in progress: hashed as it is written, and removed unless it is stored."""

    def __init__(self, folder: ArtifactFolder, descriptor: int, path: str) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        self.path = Path(path)
        self.size_bytes = 0
        self.generation: str | None = None
        self._folder = folder
        self._file = os.fdopen(descriptor, "wb", buffering=0)
        self._hash = hashlib.sha256()
        self._twin_is_damaged = False

    @property
    def sha256(self) -> str:
        return self._hash.hexdigest()

    def write(self, data: bytes | bytearray | memoryview) -> None:
        self._folder.require_room(len(data))
        rest = memoryview(data)
        with disk_errors_named("uploads"):
            while rest:
                rest = rest[self._file.write(rest) :]
        self._hash.update(data)
        self.size_bytes += len(data)

    def copy_from(self, source: Path) -> None:
        with source.open("rb") as file:
            while chunk := file.read(MIB):
                self.write(chunk)

    def close(self) -> None:
        """Give up the file descriptor. Only for a file that is complete, and has a guard."""
        with disk_errors_named("uploads"):
            self._file.close()

    def sync(self) -> None:
        """Flush the file to disk, and verify the stored file of the same hash, if there is one."""
        with disk_errors_named("uploads"), suppress(FileNotFoundError):
            _sync(self.path)
            twin = self._folder.path(self.sha256)
            self._twin_is_damaged = not filecmp.cmp(self.path, twin, shallow=False)

    def place(self) -> None:
        """Give the synced file its name."""
        target = self._folder.path(self.sha256)
        with disk_errors_named("uploads"):
            target.parent.mkdir(exist_ok=True)
            # Keep an intact stored copy: a running job's sandbox allows only that inode.
            if self._twin_is_damaged or not target.exists():
                self.path.replace(target)
            _sync(target.parent)
            _sync(self._folder.root)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.path.unlink(missing_ok=True)
        self._file.close()


def _is_locked(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        return False
    return False


@contextmanager
def _read_errors_named() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise
    except OSError as error:
        raise Refused(
            "storage_unavailable",
            f"The service cannot read a file in its data folder: {error.strerror}.",
            "Have an operator check BATCHGAUGE_DATA_DIR, its owner and its disk.",
        ) from error


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
