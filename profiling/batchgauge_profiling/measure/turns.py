"""Where the two models of a pair live, and how they take turns."""

import contextlib
import ctypes
import os
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from batchgauge.errors import BatchgaugeError
from batchgauge_profiling.system.forks import Fork, Remote
from batchgauge_profiling.task import Task

T = TypeVar("T")
R = TypeVar("R")
P = ParamSpec("P")

_LIBC = ctypes.CDLL(None)


class PairHost:
    """The subprocesses that hold two models at a time.

    On a CPU each model has its own, which is stopped while the other runs. On a GPU they share
    one. That halves the CUDA contexts, lets each model reuse the memory that the other has
    cached, and works where the compute mode allows only one process.
    """

    def __init__(self, task: Task, keep: tuple[Any, ...] | None = None) -> None:
        """On a CPU, the object that is made from `keep` is loaded once, for all the pairs."""
        self.is_shared = task.config.target_device == "cuda"
        self._forks: list[Fork] = []
        self._loaded: list[Remote[Any]] = []
        self._retired = False
        self._keep = None if self.is_shared else keep
        self.kept: Remote[Any] | None = None

    def load(
        self, factory: Callable[..., T], arguments: Sequence[tuple[Any, ...]]
    ) -> list[Remote[T]]:
        """Replace the two objects."""
        try:
            if self.is_shared and self._forks and not self._retired:
                for remote in self._loaded:
                    remote.delete()
            else:
                self.close_pair()
                self._forks = [Fork()] if self.is_shared else []
            self._loaded = [self._create(factory, args) for args in arguments]
            for remote in self._loaded:
                remote.fork.pause()
        except BatchgaugeError:
            self.close()
            raise
        return self._loaded

    def retire(self) -> None:
        """Time nothing more in these processes."""
        self._retired = True

    def close(self) -> None:
        self.close_pair()
        if self.kept is not None:
            self.kept.fork.close()
            self.kept = None

    def _create(self, factory: Callable[..., T], args: tuple[Any, ...]) -> Remote[T]:
        if args == self._keep:
            self.kept = self.kept or Fork().create(factory, *args)
            return self.kept
        if not self.is_shared:
            self._forks.append(Fork())
        return self._forks[-1].create(factory, *args)

    def close_pair(self) -> None:
        for fork in self._forks:
            fork.close()
        self._forks, self._loaded, self._retired = [], [], False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Turns:
    """Starts each turn on the core where the last one ended.

    Left alone, each process settles on a core of its own. Cores differ in speed by more than a
    gate looks for: by their kind, their clock, and what runs on their other hardware thread.
    """

    def __init__(self) -> None:
        self._core: int | None = None

    def take(
        self,
        remote: Remote[T],
        method: Callable[Concatenate[T, P], R],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> R:
        """Make one call, and stop the process again."""
        result, self._core = remote.call(_turn, self._core, method, args, kwargs)
        remote.fork.pause()
        return result


def current_core() -> int | None:
    with contextlib.suppress(AttributeError):  # Only Linux has it.
        core: int = _LIBC.sched_getcpu()
        return core if core >= 0 else None
    return None


def move_to(core: int) -> None:
    """Move this thread, but don't pin it: the threads that a model starts would inherit the pin."""
    allowed = os.sched_getaffinity(0)
    if core in allowed:
        with contextlib.suppress(OSError):  # Some containers forbid it.
            os.sched_setaffinity(0, {core})
            os.sched_setaffinity(0, allowed)


def _turn(
    target: object,
    core: int | None,
    method: Callable[..., R],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> tuple[R, int | None]:
    if core is not None and core != current_core():
        move_to(core)
    return method(target, *args, **kwargs), current_core()
