"""Make the file that a recipe runs. What is measured is always a file that was loaded again."""

import time

import torch

from batchgauge.errors import BatchgaugeError, ModelError
from batchgauge_profiling.failures import gist, is_out_of_memory
from batchgauge_profiling.fixes.base import Recipe
from batchgauge_profiling.formats import FORMATS, load_model
from batchgauge_profiling.formats.base import ModelFile
from batchgauge_profiling.inputs.batch import make_batch
from batchgauge_profiling.inputs.plan import Sample
from batchgauge_profiling.runtimes import runtime_of
from batchgauge_profiling.runtimes.base import Variant
from batchgauge_profiling.task import Task


def needs_conversion(source: ModelFile, recipe: Recipe) -> bool:
    return bool(recipe.file_recipe.fixes) or source.format != recipe.runner.format


def convert(
    task: Task, source: ModelFile, recipe: Recipe, sample: Sample, batch_size: int | None
) -> Variant:
    """Only in a fork: the exporters change the model that they are given."""
    runtime_of(recipe.runner).check_installed(recipe.runner)
    target, edits = recipe.runner.format, recipe.file_recipe.fixes
    device = task.open_device().torch_device
    started = time.perf_counter()
    path = task.new_folder() / f"model{FORMATS[target].suffix}"
    try:
        with torch.no_grad():
            batch = make_batch(sample, batch_size).cast(recipe.torch_dtype).to(device)
            model = load_model(source, device)
            for fix in edits:
                model = fix.edit(model, batch)
            if edits:
                model.commit_edits(batch)
            flat = FORMATS[target].write(model, batch, task.config.export, path)
    except Exception as error:
        if isinstance(error, BatchgaugeError) or is_out_of_memory(error):
            raise
        goal = " ".join(filter(None, (target, recipe.dtype)))
        raise ModelError(
            "conversion_failed", f"Converting to {goal} failed: {gist(error)}"
        ) from error
    file = ModelFile(path, target, "forward" if flat else source.method, flat=flat)
    return Variant(recipe, file, 1000 * (time.perf_counter() - started))
