"""Disk space that SQLite keeps aside, since deleting a job is a write too."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from batchgauge.limits import MIB

RESERVE_BYTES = 16 * MIB


class Reserve:
    def __init__(self, database: Path) -> None:
        self._path = database.with_name(f".{database.name}.reserve")

    def refill(self) -> None:
        """Only when that leaves as much again."""
        with suppress(OSError):
            is_whole = self._path.exists() and self._path.stat().st_size == RESERVE_BYTES
            if not is_whole and self._free_bytes() >= 2 * RESERVE_BYTES:
                with self._path.open("wb") as file:
                    os.posix_fallocate(file.fileno(), 0, RESERVE_BYTES)

    def release(self) -> None:
        with suppress(OSError):
            self._path.unlink()

    def release_if_full(self) -> None:
        with suppress(OSError):
            if self._free_bytes() < MIB:
                self.release()

    def _free_bytes(self) -> int:
        return shutil.disk_usage(self._path.parent).free
