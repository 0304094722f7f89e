"""Runs jobs on one device, each in a sandboxed child process with resource limits.

This needs no database, broker or network, so scripts and benchmarks use it directly:

    with Supervisor(find_device("cpu"), folder) as supervisor:
        error = supervisor.run(config, package, on_event=events.append)
"""

import logging
import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from batchgauge.config.schema import Config
from batchgauge.job import JobError
from batchgauge.limits import DEFAULT_LIMITS, GIB, MIB, Limits
from batchgauge.protocol import Emit, Request, Upload
from batchgauge.roofline import Peaks
from batchgauge_worker.devices import WorkerDevice
from batchgauge_worker.launcher.child_process import ChildProcess, ForkServer, Sink, WorkerError
from batchgauge_worker.launcher.folders import remove_tree
from batchgauge_worker.launcher.fork_server import PROVE, REQUEST_FILE, RUN, Measured, Proof, Setup
from batchgauge_worker.launcher.streams import EventStream, LogStream, Violation
from batchgauge_worker.launcher.watchdogs import Watchdogs, default_memory_limit
from batchgauge_worker.sandbox import Mode, describe_gaps

logger = logging.getLogger(__name__)

STOPPED = JobError(code="stopped", message="The job was stopped before it ended.")

_TICK_S = 0.1
_PROOF_TIMEOUT_S = 300
_PASSED_ON = ("PATH", "LD_LIBRARY_PATH", "LANG", "LC_ALL", "TZ", "CC", "CXX", "CUDA_HOME")
_PASSED_ON_PREFIXES = ("OMP_", "MKL_", "CUBLAS_", "CUDNN_", "PYTORCH_", "TORCH_", "TORCHINDUCTOR_")


@dataclass(frozen=True)
class ChildOptions:
    module: str = "batchgauge_profiling.child"
    sandbox: Mode = "auto"
    limits: Limits = DEFAULT_LIMITS
    max_memory_bytes: int | None = None
    max_disk_bytes: int = 64 * GIB
    variables: Sequence[str] = ()
    """More environment variables to pass on."""
    readable: Sequence[Path] = ()
    """More paths that the child may read."""
    hidden: Sequence[Path] = ()
    """Paths that it must not read, wherever they lie."""
    max_landlock_abi: int | None = None
    """Confine as an older kernel would."""


class Supervisor:
    """Owns `folder`. Entering starts the fork server, and tests and measures the device."""

    def __init__(
        self, device: WorkerDevice, folder: Path, options: ChildOptions | None = None
    ) -> None:
        self.device = device
        self.versions: dict[str, str] = {}
        self.isolation: list[str] = []
        self.peaks: list[Peaks] = []
        self._options = options or ChildOptions()
        self.folder = folder.resolve()
        # Libraries remember the home and temporary folders from when they were imported, so every
        # job's folder has the same path.
        self._job_folder = self.folder / "job"
        self._inputs = self.folder / "inputs"
        self.outputs = self._job_folder / "outputs"
        """The last job's files, until the next job or `clean`."""
        self._server: ForkServer | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def ready(self) -> bool:
        return self._server is not None and self._server.alive

    def start(self) -> ForkServer:
        """Does nothing if the fork server is already running."""
        if self._server is not None and self._server.alive:
            return self._server
        self.close()
        self._prepare_folder()
        self._server = ForkServer(self._setup(), self._environment(), self.folder)
        try:
            self._prove(self._server)
        except BaseException:
            self.close()
            raise
        return self._server

    def close(self) -> None:
        if self._server is not None:
            self._server.close()
            self._server = None
        self.clean()

    def clean(self) -> None:
        remove_tree(self._job_folder)
        remove_tree(self._inputs)

    def run(
        self,
        config: Config,
        package: Upload,
        *,
        samples: Sequence[Upload] = (),
        dataset: Sequence[Upload] = (),
        baseline: Upload | None = None,
        on_event: Emit,
        on_log: Sink = lambda data: None,
        should_stop: Callable[[], bool] = lambda: False,
        device_lock: int | None = None,
    ) -> JobError | None:
        """Runs one job and returns its error, which is `STOPPED` if `should_stop` said so.

        The callbacks run between checks of the deadline, so they must not block. They never see
        the `EndEvent`. Raises `WorkerError` or `OSError` when the fault is not the job's.
        """
        server = self.start()
        self._prepare_folder()
        limits = self._options.limits
        request = Request(
            config=config,
            package=self._pin(package),
            samples=[self._pin(sample) for sample in samples],
            dataset=[self._pin(file) for file in dataset],
            baseline=baseline and self._pin(baseline),
            scratch=self._job_folder / "scratch",
            outputs=self.outputs,
            device_id=self.device.id if self.device.kind == "cuda" else "",
            limits=limits,
            peaks=self.peaks,
        )
        (self._job_folder / REQUEST_FILE).write_text(request.model_dump_json(), encoding="utf-8")
        events = EventStream(on_event, limits.max_points)
        log = LogStream(on_log, limits.max_log_bytes)
        with server.fork(RUN, events.feed, log.feed, device_lock) as child:
            watchdogs = Watchdogs(
                child.pid,
                self._job_folder,
                timeout_s=min(config.timeout_s, limits.max_timeout_s),
                max_memory=self._options.max_memory_bytes or default_memory_limit(),
                max_folder=self._options.max_disk_bytes,
            )
            try:
                error = _watch(child, events, watchdogs, should_stop)
                child.finish()
            except Violation as violation:
                return events.excuse(violation.error)
        if error is not None:
            return error if error is STOPPED else events.excuse(error)
        error = events.end.error if events.end else events.excuse(_crash(child.exit_code or 0, log))
        # A write over the disk limit surfaces as some error of the model's library.
        return error and (watchdogs.check_folder() or error)

    def _prove(self, server: ForkServer) -> None:
        answer = bytearray()
        log = LogStream(lambda data: None, 16 * MIB)
        with server.fork(PROVE, answer.extend, log.feed, None) as child:
            deadline = time.monotonic() + _PROOF_TIMEOUT_S
            while (
                child.exit_code is None and answer.count(b"\n") < 2 and time.monotonic() < deadline
            ):
                child.read(_TICK_S)
            child.finish()
        lines = answer.split(b"\n")[:-1]
        if not lines:
            if mismatch := self.device.mismatch():
                logger.info("A first operation on %s failed:\n%s", self.device.id, log.last_lines)
                raise WorkerError("device_unusable", mismatch.cause, mismatch.cure)
            raise WorkerError(
                "device_unusable",
                f"A first operation on {self.device.id} failed:\n{log.last_lines}\n",
                "Check that this torch build supports the device and its driver. If it works with "
                "BATCHGAUGE_SANDBOX=off, add what it needs to BATCHGAUGE_CHILD_READABLE.",
            )
        proof = Proof.model_validate_json(lines[0])
        gaps = describe_gaps(proof.isolation)
        if gaps and self._options.sandbox == "required":
            raise WorkerError(
                "sandbox_unavailable",
                f"The full sandbox is required, but {gaps}.",
                "Meet those needs, or accept less with BATCHGAUGE_SANDBOX=auto.",
            )
        self.versions, self.isolation = proof.versions, proof.isolation
        if len(lines) > 1:
            self.peaks = Measured.model_validate_json(lines[1]).peaks
        else:
            logger.warning("The device's peaks could not be measured:\n%s", log.last_lines)

    def _prepare_folder(self) -> None:
        self.clean()
        for name in ("scratch", "outputs", "tmp"):
            (self._job_folder / name).mkdir(parents=True)
        self._inputs.mkdir()

    def _pin(self, upload: Upload) -> Upload:
        """Hard-links the upload: the sandbox allows an inode, and a re-upload may replace it."""
        path = upload.path.resolve()
        link = Path(tempfile.mkdtemp(dir=self._inputs), path.name)
        with suppress(OSError):  # On another file system, the file is used where it is.
            link.hardlink_to(path)
            path = link
        return upload.model_copy(update={"path": path})

    def _setup(self) -> Setup:
        return Setup(
            child_module=self._options.module,
            device_kind=self.device.kind,
            job_folder=self._job_folder,
            max_file_bytes=self._options.max_disk_bytes,
            confined=self._options.sandbox != "off",
            max_landlock_abi=self._options.max_landlock_abi,
            readable=[path.absolute() for path in self._options.readable],
            hidden=[self.folder, *(path.absolute() for path in self._options.hidden)],
        )

    def _environment(self) -> dict[str, str]:
        names = (*_PASSED_ON, *self._options.variables)
        passed_on = {
            name: value
            for name, value in os.environ.items()
            if name in names or name.startswith(_PASSED_ON_PREFIXES)
        }
        temporary = self._job_folder / "tmp"
        return passed_on | {
            "CUDA_VISIBLE_DEVICES": self.device.id if self.device.kind == "cuda" else "",
            "HOME": str(temporary),
            "TMPDIR": str(temporary),
            "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path),
            "PYTHONFAULTHANDLER": "1",
            "PYTHONUTF8": "1",
            "TORCHINDUCTOR_CACHE_DIR": str(temporary / "inductor"),
            # A pool of compilers needs /dev/shm, and would linger beside the measurement.
            "TORCHINDUCTOR_COMPILE_THREADS": "1",
        }


def _watch(
    child: ChildProcess, events: EventStream, watchdogs: Watchdogs, should_stop: Callable[[], bool]
) -> JobError | None:
    while True:
        child.read(_TICK_S)
        if events.end is not None or child.exit_code is not None:
            return None
        if error := STOPPED if should_stop() else watchdogs.check(events.in_optional_stage):
            return error


def _crash(exit_code: int, log: LogStream) -> JobError:
    how = f"exited with code {exit_code}"
    if exit_code < 0:
        how = f"was ended by signal {-exit_code} ({signal.strsignal(-exit_code)})"
    message = f"The profiling process {how} before the job was done."
    if log.last_lines:
        message += f" Its last output:\n{log.last_lines}"
    hint = "The job's log has the rest. Check that the model runs in plain PyTorch."
    if exit_code == -signal.SIGKILL:
        hint = "The machine most likely ran out of memory. Use smaller batches or inputs."
    return JobError(code="crashed", message=message, hint=hint)
