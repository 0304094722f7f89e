"""Refuse an upload that needs a library which no worker has."""

from collections.abc import Iterable

from batchgauge.errors import InputError
from batchgauge.job import Worker
from batchgauge.packages.contents import Package


def extra_for(package: Package) -> str | None:
    """The extra that a worker needs to load it, which is also the library's name."""
    first = package.models[0]
    return first.builder or ("onnx" if first.format == "onnx" else None)


def require_extra(extra: str | None, workers: Iterable[Worker]) -> None:
    """With no worker up, nothing is known, and the job may wait for one."""
    known = [worker.versions for worker in workers if worker.alive and worker.versions]
    if extra and known and not any(extra in versions for versions in known):
        raise InputError(
            "missing_library",
            f"The model needs {extra}, and no worker that could run it has that.",
            f"Install batchgauge's `{extra}` extra on a worker, and restart it.",
        )
