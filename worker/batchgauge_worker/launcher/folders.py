"""A worker's scratch folder. One left by a killed worker is removed by the next."""

import fcntl
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from batchgauge.limits import MIB
from batchgauge_worker.devices import try_lock

_MIN_FREE_BYTES = 16 * MIB


@contextmanager
def own_folder(parent: Path) -> Iterator[Path]:
    """A new folder, locked while in use. Unlocked ones beside it were left by dead workers."""
    parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        with _opened(parent) as turn:
            fcntl.flock(
                turn, fcntl.LOCK_EX
            )  # Stops another worker from removing the new folder before it is locked.
            for other in parent.glob("worker-*"):
                with suppress(OSError), _opened(other) as descriptor:
                    if try_lock(descriptor):
                        remove_tree(other)
            folder = Path(tempfile.mkdtemp(prefix="worker-", dir=parent))
            try_lock(stack.enter_context(_opened(folder)))
        stack.callback(remove_tree, folder)
        yield folder


def disk_is_full(folder: Path) -> bool:
    return shutil.disk_usage(folder).free < _MIN_FREE_BYTES


def remove_tree(folder: Path) -> None:
    """Also removes what a child made unreadable, or nested too deep for `shutil`."""
    with suppress(RecursionError):
        shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        subprocess.run(["chmod", "-R", "u+rwX", "--", folder], check=False)
        subprocess.run(["rm", "-rf", "--", folder], check=False)


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
