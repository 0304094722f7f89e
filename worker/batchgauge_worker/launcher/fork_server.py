"""The process that imports torch once and forks a confined child for each job.

It holds no secret, reads no job and runs no torch operation, so each fork starts clean.
The worker sends one byte with the child's descriptors, and gets two lines back: the child's
pid, and its exit code once every process of its group is gone.
"""

import ctypes
import fcntl
import gc
import importlib
import json
import os
import resource
import select
import shutil
import signal
import socket
import subprocess
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import NoReturn, Protocol, cast

from batchgauge.config.runners import DeviceKind
from batchgauge.protocol import Emit, EndEvent, Event, Request
from batchgauge.record import Record
from batchgauge.roofline import Peaks
from batchgauge_worker import sandbox
from batchgauge_worker.sandbox import kernel
from batchgauge_worker.sandbox.landlock import Rule
from batchgauge_worker.sandbox.paths import shared_rules

PROVE, RUN = b"p", b"r"
REQUEST_FILE = "request.json"


class Child(Protocol):
    """What the child's module offers. It may also have `measure_peaks(device_kind)`."""

    def preload(self) -> None: ...
    def prove(self, device_kind: DeviceKind) -> dict[str, str]: ...
    def run(self, request: Request, emit: Emit) -> None: ...


class Setup(Record):
    child_module: str
    device_kind: DeviceKind
    job_folder: Path
    max_file_bytes: int
    confined: bool
    max_landlock_abi: int | None
    readable: list[Path]
    hidden: list[Path]


class Proof(Record):
    versions: dict[str, str]
    isolation: list[str]


class Measured(Record):
    """Follows the proof, so that a failure to measure does not stop the worker."""

    peaks: list[Peaks]


def serve(control: socket.socket, setup: Setup) -> None:
    child = cast(Child, importlib.import_module(setup.child_module))
    child.preload()
    if sys.platform == "linux":
        kernel.adopt_orphans()
    gpu = setup.device_kind == "cuda"
    if gpu:
        _make_device_files()
    rules = shared_rules(gpu=gpu, extra=setup.readable, hidden=setup.hidden)
    gc.freeze()  # Or garbage collection in the child would copy every page of torch's objects.
    while True:
        order, descriptors, _, _ = socket.recv_fds(control, 1, 4)
        if not order:
            return
        events, log, lifeline, *device_lock = descriptors
        pid = os.fork()
        if pid == 0:
            control.close()
            _be_child(child, setup, rules, order, events, log, lifeline)
        with suppress(OSError):
            os.setpgid(
                pid, pid
            )  # The child also calls this, so the group exists whichever runs first.
        for descriptor in (events, log, *device_lock):
            os.close(descriptor)
        with suppress(ConnectionError):
            control.sendall(b"%d\n" % pid)
        exit_code = _outlast(pid, lifeline)
        os.close(lifeline)
        control.sendall(b"%d\n" % exit_code)


def _make_device_files() -> None:
    """After a boot, CUDA's first user runs this setuid program. A confined one could not."""
    if not Path("/dev/nvidia-uvm").exists() and (program := shutil.which("nvidia-modprobe")):
        subprocess.run([program, "--unified-memory", "--create-nvidia-device-file=0"], check=False)


def _outlast(pid: int, lifeline: int) -> int:
    """Waits until the child exits or the worker closes its pipe, then kills the whole group."""
    ended = status = 0
    while not ended and not select.select([lifeline], [], [], 0.1)[0]:
        ended, status = os.waitpid(pid, os.WNOHANG)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)
    if not ended:
        _, status = os.waitpid(pid, 0)
    with suppress(ChildProcessError):
        while True:
            os.waitpid(-pid, 0)
    return os.waitstatus_to_exitcode(status)


def _be_child(
    child: Child, setup: Setup, rules: list[Rule], order: bytes, events: int, log: int, line: int
) -> NoReturn:
    exit_code = 1
    try:
        os.setpgid(0, 0)
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.close(log)
        os.set_inheritable(events, False)
        _die_with_worker(line)
        _limit_resources(setup.max_file_bytes)
        os.chdir(setup.job_folder)
        if order == PROVE:
            isolation = _confine(setup, rules, [])
            proof = Proof(versions=child.prove(setup.device_kind), isolation=isolation)
            _send(events, proof)
            measure = getattr(child, "measure_peaks", None)
            _send(events, Measured(peaks=measure(setup.device_kind) if measure else []))
        else:
            request = Request.model_validate_json(Path(REQUEST_FILE).read_bytes())
            uploads = [request.package, *request.samples, *request.dataset, request.baseline]
            _confine(setup, rules, [upload.path for upload in uploads if upload])
            child.run(request, lambda event: _emit(events, event))
        exit_code = 0
    except SystemExit as stop:
        exit_code = stop.code if isinstance(stop.code, int) else 1
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(exit_code)


def _confine(setup: Setup, rules: list[Rule], inputs: list[Path]) -> list[str]:
    if not setup.confined:
        return []
    return sandbox.confine(rules, inputs, setup.job_folder, max_abi=setup.max_landlock_abi)


def _die_with_worker(lifeline: int) -> None:
    """Has the kernel kill this group when the pipe closes, even if the fork server is gone too."""
    if sys.platform == "linux":
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def _limit_resources(max_file_bytes: int) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # A lower limit is already in force.
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))
    with suppress(OSError):  # Should memory run out between two checks, the kernel picks the job.
        Path("/proc/self/oom_score_adj").write_text("1000")


def _emit(events: int, event: Event) -> None:
    if isinstance(event, EndEvent):
        ctypes.CDLL(None).fflush(None)  # The worker kills the child as soon as it reads this.
    _send(events, event)


def _send(descriptor: int, record: Record) -> None:
    unsent = memoryview(record.model_dump_json().encode() + b"\n")
    while unsent:
        unsent = unsent[os.write(descriptor, unsent) :]


if __name__ == "__main__":
    with suppress(ConnectionError):
        serve(socket.socket(fileno=int(sys.argv[1])), Setup(**json.loads(sys.argv[2])))
    os._exit(0)  # Skip the interpreter's shutdown, which is slow with torch loaded.
