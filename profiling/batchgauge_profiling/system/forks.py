"""Run work in a forked subprocess, so that its crash or its memory is its own.

Only a process that has run no torch operation and never asked about CUDA may fork. So the job's
first process only coordinates, and tensors never travel back to it.
"""

import contextlib
import gc
import itertools
import math
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, Concatenate, Generic, NoReturn, ParamSpec, Self, TypeVar, cast

from batchgauge.errors import BatchgaugeError, ModelError
from batchgauge_profiling.failures import OUT_OF_MEMORY, explain

T = TypeVar("T")
R = TypeVar("R")
P = ParamSpec("P")

CRASHED = "model_crashed"
TIMEOUT = "timeout"
_LOGGED_TRACEBACK_CHARS = 8000

_deadline = ContextVar("deadline", default=math.inf)
_keys = itertools.count()
_objects: dict[int, Any] = {}
"""In a subprocess, the objects that its parent holds a `Remote` for."""


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Kill any subprocess whose call is still running after this long."""
    token = _deadline.set(min(_deadline.get(), time.monotonic() + seconds))
    try:
        yield
    finally:
        _deadline.reset(token)


class Fork:
    """A subprocess that runs functions. Failures there are raised here as `BatchgaugeError`."""

    def __init__(self) -> None:
        self._pipe, other_end = Pipe()
        _flush()
        self._pid: int | None = os.fork()
        if self._pid == 0:
            self._pipe.close()
            _serve(other_end)
        other_end.close()
        self._is_building = False

    @property
    def is_open(self) -> bool:
        return self._pid is not None

    def run(self, function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        self._send(function, args, kwargs)
        return cast(R, self._receive())

    def create(self, factory: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> "Remote[T]":
        """Returns at once, so that several subprocesses can build their objects side by side."""
        key = next(_keys)
        self._send(_create, (key, factory, args, kwargs), {})
        self._is_building = True
        return Remote(self, key)

    def wait(self) -> None:
        """Wait until the last object is built."""
        if self._is_building:
            self._is_building = False
            self._receive()

    def pause(self) -> None:
        """Stop the process until its next call. OpenMP and ONNX Runtime threads spin when idle."""
        self.wait()
        self._signal(signal.SIGSTOP)

    def close(self) -> None:
        self._reap()
        self._pipe.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send(self, *request: object) -> None:
        self.wait()
        self._signal(signal.SIGCONT)
        try:
            self._pipe.send(request)
        except OSError:
            raise self._crash() from None

    def _receive(self) -> object:
        try:
            left = max(_deadline.get() - time.monotonic(), 0)
            if math.isfinite(left) and not self._pipe.poll(left):
                self._reap()
                raise ModelError(TIMEOUT, "It ran out of time.", "Raise `timeout_s`.")
            answer = self._pipe.recv()
        except (EOFError, OSError):
            raise self._crash() from None
        if isinstance(answer, BatchgaugeError):
            raise answer
        return answer

    def _signal(self, number: int) -> None:
        if self._pid is not None:
            os.kill(self._pid, number)

    def _reap(self) -> int:
        if self._pid is None:
            return 0
        self._signal(signal.SIGKILL)
        _, status = os.waitpid(self._pid, 0)
        self._pid = None
        return os.waitstatus_to_exitcode(status)

    def _crash(self) -> ModelError:
        code = self._reap()
        if code == -signal.SIGKILL:
            message = "The system killed the model's process, as it does when memory runs out."
            return ModelError(OUT_OF_MEMORY, message)
        cause = f"{signal.Signals(-code).name}" if code < 0 else f"exit status {code}"
        return ModelError(
            CRASHED, f"The model's process crashed ({cause}).", "See the end of the job's log."
        )


class Remote(Generic[T]):
    """An object that lives in a `Fork`."""

    def __init__(self, fork: Fork, key: int) -> None:
        self.fork, self._key = fork, key

    def call(self, method: Callable[Concatenate[T, P], R], *args: P.args, **kwargs: P.kwargs) -> R:
        return cast(R, self.fork.run(_call, self._key, method, args, kwargs))

    def delete(self) -> None:
        self.fork.run(_delete, self._key)


def in_fork(function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
    """Call one function in a new subprocess, and return its result."""
    with Fork() as fork:
        return fork.run(function, *args, **kwargs)


def _create(key: int, factory: Callable[..., object], args: Any, kwargs: Any) -> None:
    _objects[key] = factory(*args, **kwargs)


def _call(key: int, method: Callable[..., object], args: Any, kwargs: Any) -> object:
    return method(_objects[key], *args, **kwargs)


def _delete(key: int) -> None:
    del _objects[key]
    gc.collect()


def _serve(pipe: Connection) -> NoReturn:
    # A collection that walked torch's objects would copy their pages in the middle of a timing.
    gc.freeze()
    try:
        while True:
            function, args, kwargs = pipe.recv()
            try:
                answer = function(*args, **kwargs)
            except Exception as error:
                answer = _logged(error)
            _flush()
            pipe.send(answer)
    except EOFError:
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _logged(error: Exception) -> BatchgaugeError:
    if cause := (error.__cause__ if isinstance(error, BatchgaugeError) else error):
        print("".join(traceback.format_exception(cause))[-_LOGGED_TRACEBACK_CHARS:], flush=True)
    return explain(error)


def _flush() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
