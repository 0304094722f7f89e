"""The worker processes of `batchgauge serve`: one for each device, started again when one dies."""

import logging
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Self

log = logging.getLogger(__name__)

CANNOT_START = 2
"""A worker's exit code when starting it again would not help."""


class WorkerPool:
    """Each worker's stdin is a pipe from this process, so none survives it, even after a kill."""

    def __init__(
        self, devices: Sequence[str], environment: Mapping[str, str], on_failure: Callable[[], None]
    ) -> None:
        self._devices = devices
        self._environment = environment
        self._on_failure = on_failure
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._workers: dict[str, subprocess.Popen[bytes]] = {}
        self._given_up: set[str] = set()
        self._keepers = [
            threading.Thread(target=self._keep, args=[d], daemon=True) for d in devices
        ]

    @property
    def failed(self) -> bool:
        """No worker can start."""
        return self._given_up == set(self._devices)

    def __enter__(self) -> Self:
        for keeper in self._keepers:
            keeper.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._closing.set()
            for worker in self._workers.values():
                worker.terminate()
        for keeper in self._keepers:
            keeper.join()

    def _keep(self, device: str) -> None:
        while worker := self._start(device):
            with worker:
                exit_code = worker.wait()
            if exit_code == CANNOT_START:
                self._given_up.add(device)
                if self.failed and not self._closing.is_set():
                    self._on_failure()
                return
            if not self._closing.wait(1):
                log.warning(
                    "The worker of %s exited with code %d, and restarts.", device, exit_code
                )

    def _start(self, device: str) -> subprocess.Popen[bytes] | None:
        with self._lock:
            if self._closing.is_set():
                return None
            self._workers[device] = subprocess.Popen(
                [sys.executable, "-P", "-m", "batchgauge_worker", device],
                stdin=subprocess.PIPE,
                env=self._environment,
                start_new_session=True,  # Or Ctrl-C would count as two requests to stop.
            )
            return self._workers[device]
