"""The limits on a child that are enforced by polling: time, memory, files and processes."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import psutil

from batchgauge.host.machine import memory_limit_bytes
from batchgauge.job import JobError
from batchgauge.limits import MIB

MAX_PROCESSES = 512
_BLOCK = 4096
_CHECK_EVERY_S = 0.25
# A check competes with the measurement for CPU, so a slow one lengthens the pause.
_MAX_SHARE_OF_TIME = 0.01


def default_memory_limit() -> int:
    """Most of what the machine or the container has, leaving room for the worker."""
    return int(memory_limit_bytes() * 0.85)


class Watchdogs:
    def __init__(
        self, group: int, folder: Path, *, timeout_s: float, max_memory: int, max_folder: int
    ) -> None:
        self._group = group
        self._folder = folder
        self._timeout_s = timeout_s
        self._max_memory = max_memory
        self._max_folder = max_folder
        self._deadline = time.monotonic() + timeout_s
        self._next_check = time.monotonic() + _CHECK_EVERY_S

    def check(self, spare_leader: bool = False) -> JobError | None:
        """With `spare_leader`, too much memory ends only the subprocesses, if there are any."""
        now = time.monotonic()
        if now >= self._deadline:
            return JobError(
                code="timeout",
                message=f"The job was stopped at its time limit of {self._timeout_s:g} s.",
                hint="Raise timeout_s, measure fewer points, or look for a loop that never ends.",
            )
        if now < self._next_check:
            return None
        cpu_time = time.thread_time()
        error = self._check_processes(spare_leader) or self.check_folder()
        pause = (time.thread_time() - cpu_time) / _MAX_SHARE_OF_TIME
        self._next_check = now + min(max(pause, _CHECK_EVERY_S), 2)
        return error

    def check_folder(self) -> JobError | None:
        if not _holds_at_least(self._folder, self._max_folder):
            return None
        return JobError(
            code="disk_limit",
            message=f"The job's files reached the limit of {self._max_folder // MIB:,} MiB.",
            hint="Keep the model from writing files, or raise BATCHGAUGE_MAX_JOB_DISK_BYTES.",
        )

    def _check_processes(self, spare_leader: bool) -> JobError | None:
        members = _members(self._group)
        if len(members) > MAX_PROCESSES:
            return JobError(
                code="process_limit",
                message=f"The job started more than {MAX_PROCESSES} processes.",
                hint="Keep the model from starting processes.",
            )
        # Resident sizes are cheap to read but count a page once for each fork that shares it.
        if _memory(members, exact=False) <= self._max_memory:
            return None
        if _memory(members, exact=True) <= self._max_memory:
            return None
        if spare_leader and _memory([self._group], exact=True) < self._max_memory / 2:
            for pid in set(members) - {self._group}:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            return None
        return JobError(
            code="memory_limit",
            message=f"The job used more than its {self._max_memory // MIB:,} MiB of host memory.",
            hint="Use smaller batches or inputs, or raise BATCHGAUGE_MAX_JOB_MEMORY_BYTES.",
        )


def _members(group: int) -> list[int]:
    members = []
    for pid in psutil.pids():
        with suppress(OSError):
            if os.getpgid(pid) == group:
                members.append(pid)
    return members


def _memory(pids: list[int], *, exact: bool) -> int:
    total = 0
    for pid in pids:
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            size = process.memory_info().rss
            if exact:
                with suppress(psutil.AccessDenied, AttributeError):
                    size = process.memory_full_info().pss
            total += size
    return total


def _holds_at_least(folder: Path, size: int) -> bool:
    pending = [str(folder)]
    while pending and size > 0:
        with suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                with suppress(OSError):
                    facts = entry.stat(follow_symlinks=False)
                    size -= max(facts.st_size, facts.st_blocks * 512, _BLOCK)
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)
    return size <= 0
