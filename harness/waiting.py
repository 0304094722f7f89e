"""Waits on a condition, for tests that must not depend on how fast the machine is."""

import time
from collections.abc import Callable
from typing import TypeVar

import psutil

T = TypeVar("T")


def until(condition: Callable[[], T | None], what: str, timeout_s: float = 90) -> T:
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {timeout_s:g} s for {what}.")
        time.sleep(0.03)
    return value


SLEEP_MESSAGE = "The worker sleeps"


def is_asleep(worker_log: str) -> bool:
    """Whether a worker that logs at debug level has found nothing to do since it last worked."""
    last_work = max(map(worker_log.rfind, ("The worker is ready", "The job has started")))
    return worker_log.rfind(SLEEP_MESSAGE) > last_work


def is_gone(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
