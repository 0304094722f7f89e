"""Runtimes: the engines that run a model.

Each is a module here that defines RUNTIME. A row of `batchgauge.config.runners` names the module.
"""

import importlib

from batchgauge.config.runners import RUNNERS, Runner
from batchgauge.config.schema import Config
from batchgauge_profiling.runtimes.base import Runtime, Variant
from batchgauge_profiling.system.devices import Device

_RUNTIMES: dict[str, type[Runtime]] = {
    runner.runtime: importlib.import_module(f"{__name__}.{runner.runtime}").RUNTIME
    for runner in RUNNERS.values()
}


def runtime_of(runner: Runner) -> type[Runtime]:
    return _RUNTIMES[runner.runtime]


def open_runtime(variant: Variant, device: Device, config: Config) -> Runtime:
    runner = variant.recipe.runner
    runtime_of(runner).check_installed(runner)
    return runtime_of(runner)(variant, device, config)
