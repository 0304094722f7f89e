"""Make a recipe's file from a finished one: by a `FileFix`, or by its runtime's compiler."""

import time
from collections.abc import Iterator
from dataclasses import replace

import torch

from batchgauge.errors import BatchgaugeError, ModelError
from batchgauge_profiling.failures import gist, is_out_of_memory
from batchgauge_profiling.fixes.base import Feeds, FileFix, Recipe, RewriteContext
from batchgauge_profiling.formats import FORMATS
from batchgauge_profiling.inputs.batch import make_batch
from batchgauge_profiling.inputs.dataset import Dataset
from batchgauge_profiling.inputs.plan import Sample
from batchgauge_profiling.runtimes import open_runtime, runtime_of
from batchgauge_profiling.runtimes.base import Variant
from batchgauge_profiling.task import Task


def parent_of(recipe: Recipe) -> Recipe | None:
    """The recipe whose file this one's is made from. None where it is made from the upload."""
    own = recipe.file_recipe
    if runtime_of(recipe.runner).builds:
        return own
    return (
        replace(own, fixes=own.fixes[:-1])
        if own.fixes and isinstance(own.fixes[-1], FileFix)
        else None
    )


def rewrite(
    task: Task,
    parent: Variant,
    recipe: Recipe,
    samples: list[Sample],
    batch_size: int | None,
    calibration: Dataset,
) -> Variant:
    """Only in a fork."""
    runtime, device, started = runtime_of(recipe.runner), task.open_device(), time.perf_counter()
    runtime.check_installed(recipe.runner)
    suffix = FORMATS[parent.file.format].suffix
    file = replace(parent.file, path=task.new_folder() / f"model{suffix}")
    try:
        with torch.no_grad():
            if runtime.builds:
                batch = (
                    make_batch(samples[0], batch_size)
                    .cast(recipe.torch_dtype)
                    .to(device.torch_device)
                )
                file = runtime.build(parent.file, batch, device, file.path)
            else:
                fix = recipe.file_recipe.fixes[-1]
                assert isinstance(fix, FileFix)
                fix.rewrite(
                    parent.file.path,
                    file.path,
                    _context(task, parent, samples, batch_size, calibration),
                )
    except Exception as error:
        if isinstance(error, BatchgaugeError) or is_out_of_memory(error):
            raise
        raise ModelError("conversion_failed", f"Building the file failed: {gist(error)}") from error
    elapsed_ms = 1000 * (time.perf_counter() - started)
    return Variant(recipe, file, (parent.conversion_time_ms or 0) + elapsed_ms)


def sensitive_layers(
    task: Task,
    parent: Variant,
    fix: FileFix,
    samples: list[Sample],
    batch_size: int | None,
    calibration: Dataset,
) -> dict[str, str]:
    """Only in a fork."""
    return fix.sensitive_layers(
        parent.file.path, _context(task, parent, samples, batch_size, calibration)
    )


def _context(
    task: Task, parent: Variant, samples: list[Sample], batch_size: int | None, calibration: Dataset
) -> RewriteContext:
    device = task.open_device()

    def feeds() -> Iterator[Feeds]:
        runtime = open_runtime(parent, device, task.config)
        for rows in calibration.batches(samples, batch_size):
            yield runtime.feeds(rows.for_model(samples))
        if not len(calibration):
            yield runtime.feeds(make_batch(samples[0], batch_size))

    return RewriteContext(device.abilities(), feeds)
