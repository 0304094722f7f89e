"""The host's CPU and memory."""

import platform
import re
from contextlib import suppress
from pathlib import Path

import psutil


def cpu_name() -> str:
    with suppress(OSError):
        if model := re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.M):
            return model[1].strip()
    return platform.processor() or platform.machine()


def memory_limit_bytes() -> int:
    """The machine's memory, or the container's limit if that is lower."""
    total = psutil.virtual_memory().total
    with suppress(OSError, ValueError):  # The file holds `max` when there is no limit.
        return min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total
