"""Which device a worker serves, and the lock that keeps two children off it."""

import fcntl
import logging
import os
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from batchgauge.config.runners import DeviceKind
from batchgauge.errors import InputError
from batchgauge.host.machine import cpu_name
from batchgauge.host.nvml import Gpu
from batchgauge.job import GpuProcess
from batchgauge_worker.torch_build import Mismatch, TorchBuild

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class WorkerDevice:
    kind: DeviceKind
    id: str
    name: str
    memory_bytes: int | None
    gpu: Gpu | None = None

    @classmethod
    def of(cls, gpu: Gpu) -> "WorkerDevice":
        return cls("cuda", gpu.uuid, gpu.name, gpu.total_memory_bytes(), gpu)

    @property
    def filename(self) -> str:
        return re.sub(r"[^\w@.-]", "_", self.id)

    def processes(self) -> list[GpuProcess]:
        return (self.gpu and self.gpu.processes()) or []

    def mismatch(self) -> Mismatch | None:
        """Why torch can't use it. Ask after a failure, since others' builds fit more cards."""
        return TorchBuild.installed().mismatch(self.gpu) if self.gpu else None

    def is_taken(self) -> bool:
        """Whether a new process would be refused a CUDA context."""
        return bool(self.gpu and self.gpu.compute_mode() == "exclusive" and self.processes())


def visible_gpus() -> list[Gpu]:
    """The GPUs that CUDA_VISIBLE_DEVICES leaves, in its order. Numbers are `nvidia-smi`'s."""
    gpus = Gpu.all()
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if chosen is None:
        return gpus
    visible: list[Gpu] = []
    for entry in chosen.split(","):
        gpu = _pick(gpus, entry.strip())
        if gpu is None or gpu in visible:  # CUDA, too, ignores all from the first bad entry on.
            break
        visible.append(gpu)
    return visible


def find_device(name: str, host: str | None = None) -> WorkerDevice:
    """The device called `cpu`, `cuda`, `cuda:N`, `GPU-<uuid>` or `MIG-<uuid>`."""
    if name == "cpu":
        host = host or socket.gethostname()
        return WorkerDevice("cpu", f"cpu@{host}", cpu_name(), psutil.virtual_memory().total)
    if not re.fullmatch(r"cuda(:[0-9]+)?|(GPU|MIG)-.+", name):
        raise InputError(
            "unknown_device", f"{name!r} is not a device.", "Give cpu, cuda:N or GPU-<uuid>."
        )
    gpus = visible_gpus()
    gpu = _pick(gpus, "0" if name == "cuda" else name.removeprefix("cuda:"))
    if gpu is None:
        listed = ", ".join(f"cuda:{i} ({gpu.uuid})" for i, gpu in enumerate(gpus))
        hint = (
            f"The visible GPUs are {listed}."
            if gpus
            else "No GPU is visible: check `nvidia-smi` and CUDA_VISIBLE_DEVICES, or use cpu."
        )
        raise InputError("unknown_device", f"There is no device {name}.", hint)
    return WorkerDevice.of(gpu)


def check_compute_mode(device: WorkerDevice) -> None:
    mode = device.gpu.compute_mode() if device.gpu else None
    hint = f"Run `nvidia-smi -i {device.id} -c DEFAULT`."
    if mode == "prohibited":
        raise InputError("device_prohibited", "The GPU's compute mode allows no process.", hint)
    if mode == "exclusive":
        log.warning(
            "The GPU is in exclusive compute mode. Jobs use one process at a time, so they run, "
            "but they fail while any other program holds the GPU. To share it: %s",
            hint,
        )


def _pick(gpus: list[Gpu], entry: str) -> Gpu | None:
    if entry.isdecimal():
        return gpus[int(entry)] if int(entry) < len(gpus) else None
    matches = [gpu for gpu in gpus if entry and gpu.uuid.startswith(entry)]
    return matches[0] if len(matches) == 1 else None


@contextmanager
def device_lock(device: WorkerDevice, folder: Path) -> Iterator[int | None]:
    """The descriptor that holds the device, or None when another process holds it.

    The lock is given up by closing, never by unlocking: a child that inherited the descriptor
    keeps the device for as long as it lives, whatever becomes of its worker.
    """
    path = folder / f"batchgauge-{device.filename}.lock"
    if not path.exists():  # Linux refuses O_CREAT on another user's file in a shared folder.
        folder.mkdir(parents=True, exist_ok=True)
        os.close(os.open(path, os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o644))
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    try:
        yield descriptor if try_lock(descriptor) else None
    finally:
        os.close(descriptor)


def try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
