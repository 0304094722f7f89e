"""The worker's handles on the fork server and on the child that it has forked."""

import os
import selectors
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from batchgauge.errors import BatchgaugeError
from batchgauge_worker.launcher import fork_server

_CHUNK = 1 << 16
_START_TIMEOUT_S = 600
# Freeing tens of GiB takes seconds. A process that takes longer is stuck in the driver.
_KILL_TIMEOUT_S = 30

Sink = Callable[[bytes], None]


class WorkerError(BatchgaugeError):
    """A fault of the worker or its machine. Another attempt may succeed."""


class ForkServer:
    def __init__(self, setup: fork_server.Setup, environment: Mapping[str, str], cwd: Path) -> None:
        self.control, theirs = socket.socketpair()
        with theirs:
            module = [sys.executable, "-P", "-u", "-m", fork_server.__name__]
            self._process = subprocess.Popen(
                [*module, str(theirs.fileno()), setup.model_dump_json()],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=environment,
                cwd=cwd,
                start_new_session=True,  # Ctrl-C is for the worker, which decides how a job ends.
            )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def close(self) -> None:
        self.control.close()
        self._process.kill()
        self._process.wait()

    @contextmanager
    def fork(
        self, order: bytes, on_events: Sink, on_log: Sink, device_lock: int | None
    ) -> Iterator["ChildProcess"]:
        """However the block ends, the child and all that it started are gone afterwards."""
        with ExitStack() as ours, ExitStack() as lifeline:
            with ExitStack() as theirs:
                events, events_end = _pipe(reader=ours, writer=theirs)
                log, log_end = _pipe(reader=ours, writer=theirs)
                lifeline_end, _ = _pipe(reader=theirs, writer=lifeline)
                held = [] if device_lock is None else [device_lock]
                with suppress(ConnectionError):  # Reading the reply raises the error.
                    socket.send_fds(
                        self.control, [order], [events_end, log_end, lifeline_end, *held]
                    )
            pid = self.read_number(_START_TIMEOUT_S)
            child = ChildProcess(self, pid, {events: on_events, log: on_log}, lifeline.close)
            try:
                yield child
            finally:
                child.kill()

    def read_number(self, timeout_s: float) -> int:
        self.control.settimeout(timeout_s)
        line = b""
        with suppress(TimeoutError, ConnectionError):
            while byte := self.control.recv(1):
                if byte == b"\n":
                    return int(line)
                line += byte
        self.close()
        raise WorkerError(
            "worker_fault",
            "The process that starts jobs ended or stopped answering.",
            "The worker's own output says why.",
        )


class ChildProcess:
    def __init__(
        self, server: ForkServer, pid: int, sinks: Mapping[int, Sink], let_go: Callable[[], None]
    ) -> None:
        self.pid = pid
        self.exit_code: int | None = None
        self._server = server
        self._let_go = let_go
        self._selector = selectors.PollSelector()
        self._selector.register(server.control, selectors.EVENT_READ)
        for descriptor, sink in sinks.items():
            self._selector.register(descriptor, selectors.EVENT_READ, sink)

    def read(self, timeout_s: float) -> bool:
        """Forwards the child's output, and records its exit. False when there was none."""
        ready = self._selector.select(timeout_s)
        for key, _ in ready:
            if key.data is None:
                self._collect()
            elif data := os.read(key.fd, _CHUNK):
                key.data(data)
            else:
                self._selector.unregister(key.fd)
        return bool(ready)

    def finish(self) -> None:
        """Kills the child, and passes on what it had already sent."""
        self.kill()
        while self.read(0):
            pass

    def kill(self) -> None:
        if self.exit_code is not None:
            return
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        self._let_go()
        if self._server.control.fileno() != -1:
            self._collect()

    def _collect(self) -> None:
        self._selector.unregister(self._server.control)
        self.exit_code = self._server.read_number(_KILL_TIMEOUT_S)


def _pipe(*, reader: ExitStack, writer: ExitStack) -> tuple[int, int]:
    read_end, write_end = os.pipe()
    reader.callback(os.close, read_end)
    writer.callback(os.close, write_end)
    return read_end, write_end
