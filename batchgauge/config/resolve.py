"""Settle a config against its package and the service, and refuse what can't work."""

import math
import re
from dataclasses import dataclass
from typing import Any

from batchgauge.config.runners import RUNNERS, DeviceKind, Runner, converts_to, plain_runner
from batchgauge.config.schema import Config, GateOptions, InputSpec
from batchgauge.errors import InputError, LimitError
from batchgauge.limits import DEFAULT_LIMITS, Limits
from batchgauge.packages.contents import Package, PackedModel
from batchgauge.quoting import escaped, listed, quoted

_SWEEP_KEYS = {"batch_sizes", "max_batch_size"}
_TRIAL_KEYS = {"stabilization_windows", "min_trials", "max_trials"}
_WINDOW_MS = 400
_BATCH_NAMES = ("-1", "b", "n", "bs", "batch", "batch_size", "batchsize")


@dataclass(frozen=True)
class Run:
    model: str
    """The key in the results."""
    source: PackedModel
    runner: Runner


def resolve_config(
    config: Config,
    package: Package,
    *,
    filename: str,
    default_device: DeviceKind,
    sample_count: int = 0,
    has_baseline: bool = False,
    limits: Limits = DEFAULT_LIMITS,
) -> Config:
    """The config with nothing left to defaults. Resolving the result again changes nothing."""
    if config.baseline and not config.baseline.job and config.name is None:
        raise _invalid(
            "A branch baseline needs an explicit `name`, since many models are called model.pt.",
            "Set `name` to that of the jobs on the branch.",
        )
    if sample_count and config.dims:
        raise _invalid(
            "`samples` and `dims` both say which samples to profile.", "Keep one of them."
        )
    timeout_s = _timeout(config, limits)
    limits_slowdown = _limits_slowdown(config.gate)
    config = _with_stored_settings(config, package)
    config.gate.require_baseline = limits_slowdown
    config.timeout_s = timeout_s
    config.name = config.name or _name_of(filename)

    runners = _choose_runners(config, package, default_device)
    config.runners = [runner.name for runner in runners]
    config.target_device = runners[0].device
    config.target_formats = list(dict.fromkeys(runner.format for runner in runners))
    _check_quantized(config, package)
    _check_convertible(config, package)

    if config.inputs:
        config.inputs = [_settle_input(spec, n, config) for n, spec in enumerate(config.inputs)]
    _check_dims_are_used(config, package)
    if config.dims or sample_count > 1:
        check_weights(config, sample_count or math.prod(map(len, (config.dims or {}).values())))
    # At batch 1 a GPU often waits for launches, which hides added work. So a comparison with no
    # sizes given sweeps, and also checks the size where throughput saturates.
    compares = has_baseline or config.baseline is not None
    sweeps = compares and config.target_device == "cuda" and config.max_batch_size is None
    _settle_sweep(config, gated=config.is_gated(has_baseline=has_baseline) and not sweeps)
    _check_points(config, package, sample_count, limits)
    return config


def plan_runs(config: Config, package: Package) -> list[Run]:
    """Each runner on each packed model of its format, or else on the first model, converted."""
    runs = []
    for runner in (RUNNERS[name] for name in config.runners or ()):
        native = [Run(m.key, m, runner) for m in package.models if m.format == runner.format]
        runs += native or [Run(runner.format, package.models[0], runner)]
    return runs


def check_weights(config: Config, samples: int) -> None:
    weights = config.serving.weights if config.serving else None
    if weights is not None and len(weights) != samples:
        raise _invalid(
            f"`serving.weights` needs a number for each sample: {samples:,}, not {len(weights):,}.",
            "Give them in the order of the sample files, or of the sizes in `dims`.",
        )


def _limits_slowdown(gate: GateOptions) -> bool:
    """Whether the user asked for that check. A resolved config has every key, asked for or not."""
    given = gate.model_fields_set
    if gate.require_baseline:
        return True
    is_resolved = given >= {"max_time_s", "allow_missing_baseline"}
    is_default = gate.max_slowdown_percent == GateOptions().max_slowdown_percent
    return "max_slowdown_percent" in given and not (is_resolved and is_default)


def _timeout(config: Config, limits: Limits) -> float:
    if config.timeout_s > limits.max_timeout_s and "timeout_s" in config.model_fields_set:
        raise LimitError(
            "timeout_too_long",
            f"`timeout_s` is over the limit of {limits.max_timeout_s:,g} s (max_timeout_s).",
            "Lower it, or split the job.",
        )
    return min(config.timeout_s, limits.max_timeout_s)


def _with_stored_settings(config: Config, package: Package) -> Config:
    given = config.model_dump(include=config.model_fields_set)
    stored: dict[str, Any] = dict(package.settings)
    # A stored key also gives way to a given one that it would contradict.
    if any(given.get(key) for key in _SWEEP_KEYS) or given.get("batch_dim", 0) is None:
        stored = {key: value for key, value in stored.items() if key not in _SWEEP_KEYS}
    merged = config.model_dump() | stored | given
    # Someone who sets the calls in a window gets that many.
    if not {"window_size", "max_window_ms"} & {*stored, *given}:
        merged["max_window_ms"] = _WINDOW_MS
    if not merged["stabilization_windows"] <= merged["min_trials"] <= merged["max_trials"]:
        merged |= config.model_dump(include=_TRIAL_KEYS)
    return Config.model_validate(merged)


def _name_of(filename: str) -> str:
    return escaped(re.split(r"[/\\]", filename)[-1].strip()[:200])[:200] or "model"


def _choose_runners(config: Config, package: Package, default_device: DeviceKind) -> list[Runner]:
    if config.runners:
        runners = [RUNNERS[name] for name in config.runners]
        _check_agreement(config, runners)
    else:
        formats = config.target_formats or dict.fromkeys(m.format for m in package.models)
        runners = [plain_runner(f, config.target_device or default_device) for f in formats]
        if not config.target_formats:
            # Nobody asked for a package's ONNX copy by name, so it need not block `dtype`.
            runners = [r for r in runners if not _obstacle(config, r)] or runners
    for runner in runners:
        if obstacle := _obstacle(config, runner):
            able = [
                r.name
                for r in RUNNERS.values()
                if r.device == runner.device and not _obstacle(config, r)
            ]
            raise _invalid(
                f"{runner.name} can't run with {obstacle}.", f"Drop it, or use {listed(able)}."
            )
    return runners


def _obstacle(config: Config, runner: Runner) -> str | None:
    if config.dtype and config.dtype not in runner.dtypes:
        return f"`dtype: {config.dtype}`"
    return "`autocast: true`" if config.autocast and not runner.autocast else None


def _check_agreement(config: Config, runners: list[Runner]) -> None:
    device = config.target_device or runners[0].device
    for runner in runners:
        if runner.device != device:
            other = "`target_device` is" if config.target_device else f"{runners[0].name} runs on"
            raise _invalid(
                f"In `runners`, {runner.name} runs on {runner.device}, but {other} {device}.",
                "A job runs on one device: submit one job for each.",
            )
        if config.target_formats and runner.format not in config.target_formats:
            raise _invalid(
                f"In `runners`, {runner.name} runs {runner.format}, which `target_formats` lacks.",
                "Add that format, or leave `target_formats` out.",
            )
    for format in config.target_formats or ():
        if all(runner.format != format for runner in runners):
            raise _invalid(
                f"`target_formats` has {format}, but none of `runners` runs it.",
                f"Add {plain_runner(format, device).name}, or leave `target_formats` out.",
            )


def _check_quantized(config: Config, package: Package) -> None:
    if not any(run.source.quantized for run in plan_runs(config, package)):
        return
    if config.target_device == "cuda":
        raise InputError(
            "quantized_on_gpu",
            "The model is quantized, and PyTorch's quantized operators run only on a CPU.",
            "Set `target_device: cpu`, or upload the float model for a GPU.",
        )
    if config.dtype in ("float16", "bfloat16"):
        raise _invalid(
            f"The model is quantized, so its weights can't be cast to `dtype: {config.dtype}`.",
            "Leave `dtype` out, or upload the float model.",
        )


def _settle_input(spec: InputSpec, position: int, config: Config) -> InputSpec:
    """Give the batch axis a size, and check that every other axis has one."""
    if spec.shape is None:
        return spec
    label = f"input {quoted(spec.name)}" if spec.name else f"`inputs[{position}]`"
    shape, dims = list(spec.shape), config.dims or {}
    axis = spec.batch_axis(config.batch_dim)
    if not shape and spec.batch_dim is None:
        return spec.model_copy(update={"batch_dim": None})
    if axis is not None:
        if axis >= len(shape):
            raise _invalid(
                f"`batch_dim` is {axis}, but the shape of {label} has only {len(shape)} axes.",
                "Include the batch axis in the shape, or give the input its own `batch_dim`.",
            )
        if shape[axis] in dims or shape[axis] == 0:
            raise _invalid(
                f"Axis {axis} of {label} is its batch axis, so it can't be {quoted(shape[axis])}.",
                "Write 1 there and use `batch_sizes`, or name the right axis in `batch_dim`.",
            )
        if str(shape[axis]).lower() in _BATCH_NAMES:
            shape[axis] = 1
    for index, size in enumerate(shape):
        if size == -1 or (isinstance(size, str) and size not in dims):
            name = "seq" if size == -1 else size
            raise _invalid(
                f"Axis {index} of {label} is {quoted(size)}, and `dims` gives it no size.",
                f"Write a number, or call it `{name}` and add `dims: {{{name}: [32, 128]}}`.",
            )
    return spec.model_copy(update={"shape": shape})


def _check_convertible(config: Config, package: Package) -> None:
    for run in plan_runs(config, package):
        if not converts_to(run.source.format, run.runner.format):
            raise _invalid(
                f"{run.runner.name} can't run a model of the format {run.source.format}.",
                f"Use {plain_runner(run.source.format, run.runner.device).name}, or upload the "
                "torch model.",
            )


def _check_dims_are_used(config: Config, package: Package) -> None:
    free = [*package.models[0].axes, *package.open_axes]
    used = {*free, *(size for spec in config.inputs or () for size in spec.shape or ())}
    if unused := [name for name in config.dims or () if name not in used]:
        own = f" The model's own free axes are {listed(free)}." if free else ""
        raise _invalid(
            f"`dims` has {listed(unused)}, which no shape in `inputs` names.{own}",
            f"Use it in a shape, as in {quoted(f'shape: [1, {unused[0]}]')}, or drop it.",
        )


def _is_batched(config: Config) -> bool:
    return config.batch_dim is not None or any(s.batch_dim is not None for s in config.inputs or ())


def _settle_sweep(config: Config, *, gated: bool) -> None:
    if not _is_batched(config):
        if max(config.batch_sizes or [config.max_batch_size or 1]) > 1:
            key = "batch_sizes" if config.batch_sizes else "max_batch_size"
            raise _invalid(
                f"`{key}` needs a batch axis, but `batch_dim` is null, in the config or package.",
                f"Leave `{key}` out, or set `batch_dim`.",
            )
        config.batch_sizes = config.max_batch_size = None
    elif gated and config.batch_sizes is None:
        # Saturation would stop at another size each time, and a gate needs the same points.
        config.batch_sizes, config.max_batch_size = _doubling(config.max_batch_size or 1), None


def _doubling(largest: int) -> list[int]:
    return [*(1 << power for power in range((largest - 1).bit_length())), largest]


def _check_points(config: Config, package: Package, sample_count: int, limits: Limits) -> None:
    runs = len(plan_runs(config, package))
    samples = sample_count or math.prod(len(sizes) for sizes in (config.dims or {}).values())
    if config.batch_sizes or config.max_batch_size or not _is_batched(config):
        sizes = len(config.batch_sizes or _doubling(config.max_batch_size or 1))
    else:
        # An open sweep takes one size, and then at least as many saturated ones as end it.
        sizes = 1 + min(max(config.throughput_backoff_limit, 1), 30)
    if runs * samples * sizes > limits.max_points:
        raise LimitError(
            "too_many_points",
            f"The job has {runs * samples * sizes:,} points (runners: {runs}, samples: "
            f"{samples:,}, batch sizes: {sizes:,}), over the limit of {limits.max_points:,} "
            "(max_points).",
            "Ask for fewer, or split the job.",
        )


def _invalid(message: str, hint: str) -> InputError:
    return InputError("invalid_config", message, hint)
