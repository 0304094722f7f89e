"""What a step works with: the running service, the device, and the record of what it saw."""

import importlib.util
import json
import multiprocessing
import os
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

from batchgauge import BatchgaugeError, Client
from batchgauge.client.client import RemoteJob
from batchgauge.job import Worker
from batchgauge.report import Report
from harness.service import Service

T = TypeVar("T")

QUICK = {"repeat": 5, "warmup": 3}
"""For a job whose times are not judged."""
_LOG_CHARS = 4000


class StepFailed(Exception):
    """The step cannot go on."""


class StepSkipped(Exception):
    """The step is not for this device."""


@dataclass
class Check:
    held: bool | None
    """None when only a real card could say."""
    text: str


@dataclass
class StepResult:
    status: Literal["passed", "failed", "timed_out", "skipped"] = "failed"
    seconds: float = 0
    error: str | None = None
    checks: list[Check] = field(default_factory=list)
    figures: dict[str, Any] = field(default_factory=dict)
    jobs: list[dict[str, Any]] = field(default_factory=list)


class Rig(ExitStack):
    """This process never touches the GPU: a worker would see it there, and wait for it to go."""

    def __init__(self, folder: Path, device: str, sandbox: str, *, rehearsal: bool) -> None:
        super().__init__()
        self.folder = folder
        self.kind: Literal["cpu", "cuda"] = "cpu" if device == "cpu" else "cuda"
        self.rehearsal = rehearsal
        self.sandbox = sandbox
        self.worker: Worker | None = None
        self.service_errors: list[str] = []
        self.result = StepResult()
        self.deadline = float("inf")
        self._device = device
        self._service: Service | None = None
        self._starts = 0
        self._running: RemoteJob | None = None

    @property
    def seconds_left(self) -> float:
        """Of the current step."""
        return self.deadline - time.monotonic()

    def expect(self, condition: object, text: str) -> None:
        """Record a check. A miss fails the step, which still goes on."""
        self.result.checks.append(Check(bool(condition), text))

    def expect_of_card(self, condition: object, text: str) -> None:
        """A check of timing or of NVIDIA's libraries, which a rehearsal does not judge."""
        self.result.checks.append(Check(None if self.rehearsal else bool(condition), text))

    def record(self, **figures: Any) -> None:
        """Converted at once, so that a value that JSON cannot hold fails only its own step."""
        self.result.figures |= json.loads(json.dumps(figures))

    def require_gpu(self) -> None:
        if self.kind != "cuda":
            raise StepSkipped("It needs a GPU.")

    def require_libraries(self, *names: str) -> None:
        """The worker runs in this process's environment."""
        if missing := [name for name in names if not importlib.util.find_spec(name)]:
            raise StepSkipped(f"It needs {' and '.join(missing)}.")

    def submit(self, path: Path, config: dict[str, Any], **files: Any) -> RemoteJob:
        """A job that has ended, in whichever way."""
        threads = {"threads": 1} if self.rehearsal else {}
        began = time.monotonic()
        job = self._running = self.client.submit(path, threads | config, **files)
        job.wait()
        self._running = None
        self._record_job(job, time.monotonic() - began)
        return job

    def profile(self, path: Path, config: dict[str, Any], **files: Any) -> Report:
        """The report of a job that must succeed."""
        return self.succeeded(self.submit(path, config, **files)).report()

    def succeeded(self, job: RemoteJob) -> RemoteJob:
        if job.status != "succeeded":
            raise StepFailed(f"The job ended as {job.status}: {job.error}")
        return job

    def on_device(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call a module's function in a new process, which leaves the GPU before this returns."""
        assert self.worker
        forks = multiprocessing.get_context("forkserver")
        # A test double may need its own child module, to set a process up as a job's is.
        forks.set_forkserver_preload([os.getenv("BATCHGAUGE_CHILD_MODULE", "torch"), __name__])
        visible = self.worker.device_id if self.kind == "cuda" else ""
        with ProcessPoolExecutor(1, forks, _show_only, (visible,)) as pool:
            try:
                return pool.submit(function, *arguments).result()
            except BaseException:  # Leaving the pool would wait for a call that hangs.
                for process in multiprocessing.active_children():
                    process.kill()
                raise

    def ensure_service(self) -> None:
        """If the worker cannot start in its sandbox, the rest is still worth knowing."""
        if self._service and self._service.parts["serve"].running:
            return
        try:
            self._start_service()
        except StepFailed as failure:
            if self.sandbox != "auto":
                raise
            print(f"{failure}\nTrying again with the sandbox off.", flush=True)
            self.sandbox = "off"
            self._start_service()
            self.expect(False, "The service started only with the sandbox off")

    def end_step(self) -> None:
        """Free the worker for the next step, and keep what a job that was cut off had reached."""
        job, self._running = self._running, None
        if job:
            with suppress(BatchgaugeError, TimeoutError):
                self.record(cut_off_in_stage=job.cancel(retry_s=0).state.stage)
                self._record_job(job.wait(5), None)
        if self._service and self.result.status in ("failed", "timed_out"):
            self.record(service_log=self._service.parts["serve"].output[-_LOG_CHARS:])

    def _start_service(self) -> None:
        self.close()
        self._service = None
        self._starts += 1
        settings = {k: v for k, v in os.environ.items() if k.startswith("BATCHGAUGE_CHILD_")}
        settings |= {
            "BATCHGAUGE_DEFAULT_DEVICE": self.kind,
            "BATCHGAUGE_SANDBOX": self.sandbox,
            "BATCHGAUGE_GPU_WAIT_S": "5",
        }
        if self.rehearsal:  # Nothing real is shared, so nothing else need wait.
            settings["BATCHGAUGE_LOCK_DIR"] = str(self.folder / "locks")
        service = self.enter_context(Service(self.folder / f"service-{self._starts}", **settings))
        del service.environment["CUDA_VISIBLE_DEVICES"]
        if "CUDA_VISIBLE_DEVICES" in os.environ:
            service.environment["CUDA_VISIBLE_DEVICES"] = os.environ["CUDA_VISIBLE_DEVICES"]
        serve = service.start("serve", "serve", "--port", service.port, "--device", self._device)
        try:
            service.wait_until_ready()
        except BaseException as error:
            self.service_errors.append(serve.output[-_LOG_CHARS:])
            if isinstance(error, AssertionError):
                raise StepFailed(f"The service did not start. {error}") from None
            raise
        self._service = service
        os.environ.pop("BATCHGAUGE_TOKEN", None)  # It is another service's.
        self.client = self.enter_context(Client(service.url, retry_s=3))
        (self.worker,) = self.client.workers()
        print(self.worker.device_name, self.worker.versions, flush=True)

    def _record_job(self, job: RemoteJob, seconds: float | None) -> None:
        report = job.report(partial=True)
        parts = {"points", "runners", "warnings", "gate", "stages"}
        entry = {"name": job.state.name, "status": job.status, "seconds": seconds}
        entry |= report.model_dump(mode="json", include=parts, exclude_none=True)
        if job.error:
            entry["error"] = job.error.model_dump()
        self.result.jobs.append(entry | {"log": job.logs()[-_LOG_CHARS:]})


def _show_only(device_id: str) -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = device_id
