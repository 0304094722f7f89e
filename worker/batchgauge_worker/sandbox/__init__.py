"""Sandboxes the child with Landlock and seccomp, and reports which protections apply."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from batchgauge_worker.sandbox import kernel, landlock, renames, seccomp
from batchgauge_worker.sandbox.landlock import Rule

Mode = Literal["auto", "required", "off"]

PROTECTIONS = {
    "landlock:reads": "Linux 5.13 with Landlock enabled",
    "landlock:writes": "Linux 6.2, and for a GPU a user who cannot write to /proc/sys",
    "landlock:signals": "Linux 6.12",
    "seccomp:network": "seccomp on x86-64 or AArch64",
    "seccomp:processes": "seccomp on x86-64 or AArch64",
}
"""Each protection, and what it needs."""


def confine(
    shared: Sequence[Rule], inputs: Sequence[Path], folder: Path, *, max_abi: int | None = None
) -> list[str]:
    """Confines this process, which must have one thread, and returns the protections in force."""
    if sys.platform != "linux":
        return []
    # Root can change kernel settings without any capability, and one of them runs programs.
    reaches_kernel_settings = (Path("/proc"), landlock.WRITE) in shared and os.access(
        "/proc/sys/kernel/core_pattern", os.W_OK
    )
    kernel.drop_privileges()
    abi = landlock.kernel_abi() if max_abi is None else min(landlock.kernel_abi(), max_abi)
    if abi:
        own = [(folder, landlock.OWN), *((path, landlock.READ) for path in inputs)]
        landlock.restrict([*shared, *own], abi)
        if abi < landlock.REFER_ABI:
            renames.copy_when_refused(folder)
    filtered = seccomp.restrict()
    in_force = {
        "landlock:reads": abi >= 1,
        "landlock:writes": abi >= landlock.TRUNCATE_ABI and not reaches_kernel_settings,
        "landlock:signals": abi >= landlock.SIGNALS_ABI,
        "seccomp:network": filtered,
        "seccomp:processes": filtered,
    }
    return [name for name in PROTECTIONS if in_force[name]]


def describe_gaps(in_force: Sequence[str]) -> str:
    """Empty when every protection is in force."""
    gaps = (f"{name} needs {need}" for name, need in PROTECTIONS.items() if name not in in_force)
    return "; ".join(gaps)
