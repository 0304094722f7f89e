"""Run the steps within the time limit, and keep the JSON file up to date after each."""

import argparse
import importlib
import json
import platform
import signal
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from types import ModuleType

from benchmarks.gpu_check import steps
from benchmarks.gpu_check.rig import Rig, StepFailed, StepResult, StepSkipped

_START_S = 120
_STOP_S = 40
"""Kept back from the limit. The service gets 30 s to stop before it is killed."""


class OutOfTime(BaseException):
    """Not an Exception, so that no retry loop in a library swallows it."""


def run_check(options: argparse.Namespace, folder: Path, started: float) -> bool:
    """Whether every step passed, or was skipped as not for this device."""
    modules = {
        name: importlib.import_module(f"{steps.__name__}.{name}")
        for name in options.step or steps.names()
    }
    waiting = sorted(modules, key=lambda name: modules[name].SECONDS)
    deadline = started + options.time_limit - _STOP_S
    rehearsal = options.rehearse or options.device == "cpu"
    results: dict[str, StepResult] = {}
    begun_at = datetime.now(UTC).isoformat(timespec="seconds")

    def passed() -> bool:
        return not waiting and all(r.status in ("passed", "skipped") for r in results.values())

    def save() -> None:
        document = {
            "passed": passed(),
            "rehearsal": rehearsal,
            "started_at": begun_at,
            "seconds": round(time.monotonic() - started, 1),
            "python": platform.python_version(),
            "kernel": platform.release(),
            "worker": rig.worker and rig.worker.model_dump(mode="json"),
            "service_errors": rig.service_errors,
            "steps": {name: asdict(result) for name, result in results.items()},
            "not_run": waiting,
        }
        options.out.write_text(json.dumps(document, indent=1) + "\n", encoding="utf-8")

    with Rig(folder, options.device, options.sandbox, rehearsal=rehearsal) as rig:
        options.out.parent.mkdir(parents=True, exist_ok=True)
        save()
        while waiting and (left := deadline - time.monotonic()) > 0:
            name = waiting[0]
            seconds = time_for(left, *(modules[each].SECONDS for each in waiting))
            results[name] = _run_step(rig, modules[name], seconds, deadline)
            waiting.remove(name)
            _print_step(name, results[name])
            save()
            if rig.worker is None:  # The service has never started, so no step can run.
                break
    save()
    count = sum(result.status == "passed" for result in results.values())
    skipped = sum(result.status == "skipped" for result in results.values())
    if waiting:
        print(f"Not run: {', '.join(waiting)}.")
    if rehearsal:
        print("This was a rehearsal: its figures say nothing about a GPU.")
    print(f"{count} of {len(modules) - skipped} steps passed. {options.out} has the details.")
    return passed()


def time_for(left: float, own: float, *later: float) -> float:
    """All that the later steps are not expected to need, and at least a proportional share."""
    return max(left - sum(later), left * own / (own + sum(later)))


def _run_step(rig: Rig, step: ModuleType, seconds: float, deadline: float) -> StepResult:
    result = rig.result = StepResult()
    began = time.monotonic()
    try:
        with _time_limit(min(_START_S, deadline - began)):
            rig.ensure_service()
        rig.deadline = min(time.monotonic() + seconds, deadline)
        with _time_limit(rig.seconds_left):
            step.run(rig)
        result.status = "passed"
    except StepSkipped as reason:
        result.status, result.error = "skipped", str(reason)
    except StepFailed as reason:
        result.error = str(reason)
    except OutOfTime:
        result.status = "timed_out"
        result.error = "It used up its share of the time. Run it alone with --step."
    except Exception:
        result.error = traceback.format_exc()
    if result.status != "timed_out" and any(check.held is False for check in result.checks):
        result.status = "failed"
    rig.end_step()
    result.seconds = round(time.monotonic() - began, 1)
    return result


@contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    def expire(*_: object) -> None:
        raise OutOfTime

    signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, max(seconds, 0.001))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _print_step(name: str, result: StepResult) -> None:
    marks = {True: "ok", False: "MISS", None: "-"}
    print(f"{name}: {result.status} in {result.seconds:.0f} s")
    for check in result.checks:
        print(f"  {marks[check.held]:4} {check.text}")
    for line in (result.error or "").splitlines()[-12:]:
        print(f"       {line}")
    print(end="", flush=True)
