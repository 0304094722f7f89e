"""`profile()`: Model Navigator's call, without a service."""

import contextlib
import hashlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum
from pathlib import Path
from typing import Any

import torch

from batchgauge.client import export, hub
from batchgauge.client.sources import Sources
from batchgauge.config.load import parse_config
from batchgauge.config.resolve import resolve_config
from batchgauge.errors import InputError, ModelError
from batchgauge.packages import inspect_package
from batchgauge.protocol import EVENTS, EndEvent, Event, FactsEvent, PointEvent, Request, Upload
from batchgauge.report import Facts
from batchgauge.results import ProfilingResults, build_results
from batchgauge_profiling.inputs.plan import leaves_of

_UNSET: Any = ...


def profile(
    package: str | os.PathLike[str] | torch.nn.Module,
    dataloader: Iterable[Any] | None = None,
    target_formats: Sequence[Any] | None = None,
    target_device: Any = None,
    runners: Sequence[Any] | None = None,
    max_batch_size: int | None = None,
    batch_sizes: Sequence[int] | None = None,
    window_size: int = _UNSET,
    stability_percentage: float = _UNSET,
    stabilization_windows: int = _UNSET,
    min_trials: int = _UNSET,
    max_trials: int = _UNSET,
    throughput_cutoff_threshold: float | None = _UNSET,
    throughput_backoff_limit: int = _UNSET,
    verbose: bool = False,
    **config: Any,
) -> ProfilingResults:
    """Profile a model in a process of its own, as a worker would, but unconfined.

    `package` is a file, a folder, `hf:ORG/NAME`, or a module, exported on the first sample.
    An argument that is left out takes a `.nav`'s stored setting, or else the config's default.
    The device defaults to CUDA where there is one. Any other config key may be given by name.
    Each item of `dataloader` is one sample: a tensor or an array, a tuple of positional
    arguments, or a dict of named ones. The job's warnings are raised as Python warnings.
    """
    if refused := {"baseline", "gate", "try_fixes"} & set(config):
        message = f"ProfilingResults has no place for what `{min(refused)}` finds."
        raise InputError("invalid_config", message, "Submit the model to a service.")
    choices = {
        "target_formats": target_formats and [_name(each) for each in target_formats],
        "target_device": target_device and _name(target_device),
        "runners": runners and [_name(each) for each in runners],
        "max_batch_size": max_batch_size,
        "batch_sizes": batch_sizes and list(batch_sizes),
    }
    rules = {
        "window_size": window_size,
        "stability_percentage": stability_percentage,
        "stabilization_windows": stabilization_windows,
        "min_trials": min_trials,
        "max_trials": max_trials,
        "throughput_cutoff_threshold": throughput_cutoff_threshold,
        "throughput_backoff_limit": throughput_backoff_limit,
        "verbose": verbose,
    }
    config |= {key: value for key, value in choices.items() if value is not None}
    config |= {key: value for key, value in rules.items() if value is not _UNSET}
    if isinstance(package, str | os.PathLike) and not (
        os.fspath(package).startswith(hub.PREFIX) or Path(package).exists()
    ):
        raise InputError("file_missing", f"There is no file at {Path(package).resolve()}.")
    items = [] if dataloader is None else list(dataloader)
    with tempfile.TemporaryDirectory(prefix="batchgauge-") as name:
        folder = Path(name)
        example = items[0] if items else None
        source = Sources(folder, example, batch_dim=config.get("batch_dim", 0)).prepare(package)
        if source.is_trace and isinstance(package, torch.nn.Module):
            items = [export.trace_inputs(package, export.arguments_of(item)) for item in items]
        path, samples = source.path.resolve(), _write_samples(items, folder, config)
        resolved = resolve_config(
            parse_config(config),
            inspect_package(path),
            filename=source.name,
            default_device="cuda" if torch.cuda.is_available() else "cpu",
            sample_count=len(samples),
        )
        request = Request(
            config=resolved,
            package=_upload(path),
            samples=[_upload(sample) for sample in samples],
            scratch=folder,
            outputs=folder,
        )
        return _collect(_events(request))


def _name(choice: object) -> object:
    """Navigator takes its enumerations and runner classes as well as their names."""
    if isinstance(choice, Enum):
        return choice.value
    return choice.__name__ if isinstance(choice, type) else str(choice)


def _upload(path: Path) -> Upload:
    with path.open("rb") as file:
        return Upload(path=path, sha256=hashlib.file_digest(file, "sha256").hexdigest())


def _write_samples(dataloader: Iterable[Any], folder: Path, config: dict[str, Any]) -> list[Path]:
    """Write each item's tensors to a file, and add its other arguments to `config` as literals."""
    from safetensors.torch import save_file

    paths: list[Path] = []
    literals: dict[str, Any] = {}
    for item in dataloader:
        if not isinstance(item, Mapping):
            item = dict(enumerate(item if isinstance(item, list | tuple) else [item]))
        leaves = {".".join(address): leaf for address, leaf in leaves_of(item).items()}
        plain = {name: leaf for name, leaf in leaves.items() if not hasattr(leaf, "shape")}
        if paths and plain != literals:
            message = f"Sample {len(paths)} has other plain arguments than the first: {plain}."
            raise InputError(
                "invalid_sample", message, "Profile each setting in a call of its own."
            )
        literals = plain
        tensors = {
            name: torch.as_tensor(leaf).detach().cpu().contiguous().clone()
            for name, leaf in leaves.items()
            if name not in plain
        }
        paths.append(folder / f"sample-{len(paths)}.safetensors")
        save_file(tensors, paths[-1])
    if literals:
        given = [{"name": name, "value": value} for name, value in literals.items()]
        config["inputs"] = [*config.get("inputs", ()), *given]
    return paths


def _events(request: Request) -> Iterator[Event]:
    """A new interpreter, since this one may have used torch and so cannot fork."""
    log = None if request.config.verbose else subprocess.DEVNULL
    reader, writer = os.pipe()
    with (
        os.fdopen(reader, "rb") as lines,
        subprocess.Popen(
            [sys.executable, "-m", "batchgauge_profiling.standalone", str(writer)],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            pass_fds=[writer],
            start_new_session=True,
        ) as process,
    ):
        os.close(writer)

        def kill() -> None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

        deadline = threading.Timer(request.config.timeout_s, kill)
        deadline.start()
        try:
            assert process.stdin is not None
            process.stdin.write(request.model_dump_json().encode())
            process.stdin.close()
            yield from (EVENTS.validate_json(line) for line in lines if line.endswith(b"\n"))
            if deadline.finished.wait(0.1):
                message = f"Profiling took longer than {request.config.timeout_s:g} s."
                raise ModelError("timeout", message, "Raise `timeout_s`.")
        finally:
            deadline.cancel()
            kill()


def _collect(events: Iterator[Event]) -> ProfilingResults:
    facts, points, end = Facts(), [], None
    for event in events:
        if isinstance(event, FactsEvent):
            facts = event.facts
        elif isinstance(event, PointEvent):
            points.append(event.point)
        elif isinstance(event, EndEvent):
            end = event
    if end is None:
        raise ModelError("model_crashed", "The profiler crashed.", "`verbose=True` shows its log.")
    if end.error is not None:
        raise ModelError(end.error.code, end.error.message, end.error.hint)
    remarks = [f"{notice.code}: {notice.message}" for notice in facts.warnings]
    remarks += [f"{run.runner}: {run.reason}" for run in facts.runners if run.status != "OK"]
    remarks += [f"{point.place}: {point.reason}" for point in points if not point.measured]
    for remark in remarks:
        warnings.warn(remark, stacklevel=3)
    return build_results(facts, points)
