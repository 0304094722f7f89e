"""The folder of artifacts, named by SHA-256. Files are added atomically."""

import fcntl
import filecmp
import hashlib
import os
import re
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

from batchgauge.limits import MIB
from batchgauge_store.errors import DiskFull, disk_errors_named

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

    def free_bytes(self) -> int:
        with disk_errors_named("uploads"):
            self._incoming.mkdir(parents=True, exist_ok=True)
            return shutil.disk_usage(self._incoming).free

    def require_room(self, size_bytes: int) -> None:
        """Refuse early, and leave room for the database, which may be on the same disk."""
        if self.free_bytes() - size_bytes < self._min_free_bytes:
            raise DiskFull("uploads")

    def receive(self) -> "Incoming":
        self.require_room(0)
        with disk_errors_named("uploads"):
            return Incoming(self, *tempfile.mkstemp(dir=self._incoming))

    def remove_abandoned(self) -> None:
        """Remove what a killed process was receiving. A live one holds a lock on its file."""
        for path in self._incoming.glob("*"):
            with suppress(FileNotFoundError, BlockingIOError), path.open("rb") as file:
                # A file is locked just after it is made.
                if time.time() - path.stat().st_mtime > 2:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    path.unlink()


class Incoming:
    """An upload in progress: hashed as it is written, and removed unless it is stored."""

    def __init__(self, folder: ArtifactFolder, descriptor: int, path: str) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        self.path = Path(path)
        self.size_bytes = 0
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

    def sync(self) -> None:
        """Flush the file to disk, and verify the stored file of the same hash, if there is one."""
        with disk_errors_named("uploads"), suppress(FileNotFoundError):
            os.fsync(self._file.fileno())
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
            _sync_folder(target.parent)
            _sync_folder(self._folder.root)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.path.unlink(missing_ok=True)
        self._file.close()


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
