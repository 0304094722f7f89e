"""Make the file that a recipe runs. What is measured is always a file that was loaded again."""

import contextlib
import time
import traceback
from dataclasses import dataclass, replace

import torch

from batchgauge.errors import BatchgaugeError, ModelError
from batchgauge.quoting import listed
from batchgauge.report import Notice
from batchgauge_profiling.failures import MISSING_LIBRARY, gist, is_out_of_memory
from batchgauge_profiling.fixes.base import Recipe
from batchgauge_profiling.formats import FORMATS, load_model
from batchgauge_profiling.formats.base import ModelFile, Writer
from batchgauge_profiling.inputs.batch import Batch, make_batch
from batchgauge_profiling.inputs.plan import Sample
from batchgauge_profiling.models.other_lengths import AxisNames, shortened, with_named_axes
from batchgauge_profiling.outputs.arrays import Arrays, RowLayout, to_arrays
from batchgauge_profiling.outputs.error import output_error
from batchgauge_profiling.runtimes import open_runtime, runtime_of
from batchgauge_profiling.runtimes.base import Variant
from batchgauge_profiling.task import Task

LARGE_OUTPUT_ERROR = 0.05


def needs_conversion(source: ModelFile, recipe: Recipe) -> bool:
    return bool(recipe.file_recipe.fixes) or source.format != recipe.runner.format


def convert(
    task: Task,
    source: ModelFile,
    recipe: Recipe,
    sample: Sample,
    batch_size: int | None,
    free: AxisNames,
) -> Variant:
    """Only in a fork. `free` are the axes besides the batch that the file should leave free."""
    runtime_of(recipe.runner).check_installed(recipe.runner)
    started = time.perf_counter()
    file, fault = _Conversion(task, source, recipe, sample, batch_size).best_file(free)
    message = (
        f"The {file.format} file may take only the sizes that were timed, not others along "
        f"{listed(dict.fromkeys(free.values()))} as the upload does. {fault}"
    )
    notices = (Notice(code="fixed_axis", message=message),) if fault else ()
    return Variant(recipe, file, 1000 * (time.perf_counter() - started), notices)


@dataclass
class _Conversion:
    task: Task
    source: ModelFile
    recipe: Recipe
    sample: Sample
    batch_size: int | None

    def best_file(self, free: AxisNames) -> tuple[ModelFile, str | None]:
        """The first way that keeps the axes free, or else one that converts at all, and why."""
        target = FORMATS[self.recipe.runner.format]
        second = target.second_ways.get(self.source.format)
        faulty: list[tuple[ModelFile, str]] = []
        errors: list[BatchgaugeError] = []
        for write in filter(None, (target.write, second)):
            try:
                file, fault = self._write(write, free)
            except BatchgaugeError as error:
                errors.append(error)
                continue
            if fault is None:
                return file, None
            faulty.append((file, fault))
        if free:
            with contextlib.suppress(BatchgaugeError):
                fault = faulty[0][1] if faulty else errors[0].message
                return self._write(target.write, {})[0], fault
        if faulty:
            return faulty[0]
        raise errors[0]

    def _write(self, write: Writer, free: AxisNames) -> tuple[ModelFile, str | None]:
        """The model is loaded each time, as the exporters change it."""
        task, recipe, target = self.task, self.recipe, self.recipe.runner.format
        device, edits = task.open_device().torch_device, recipe.file_recipe.fixes
        path = task.new_folder() / f"model{FORMATS[target].suffix}"
        expected = None
        try:
            with torch.no_grad():
                batch = make_batch(with_named_axes(self.sample, free), self.batch_size)
                batch = batch.cast(recipe.torch_dtype).to(device)
                model = load_model(self.source, device)
                for fix in edits:
                    model = fix.edit(model, batch)
                if edits:
                    model.commit_edits(batch)
                if free:
                    with contextlib.suppress(Exception):  # Its range may end above that length.
                        expected = to_arrays(shortened(batch, free).run(model.entry))
                flat = write(model, batch, task.config.export, path)
        except Exception as error:
            if isinstance(error, BatchgaugeError) or is_out_of_memory(error):
                raise
            traceback.print_exception(error, limit=-5)
            goal = " ".join(filter(None, (target, recipe.dtype)))
            message = f"Converting to {goal} failed: {gist(error)}"
            raise ModelError("conversion_failed", message) from None
        del model
        file = ModelFile(path, target, "forward" if flat else self.source.method, flat=flat)
        file = replace(file, axis_names=self.source.axis_names)
        return file, self._fault(file, shortened(batch, free), expected) if expected else None

    def _fault(self, file: ModelFile, batch: Batch, expected: Arrays) -> str | None:
        """What goes wrong with the file at another length."""
        config = self.task.config.model_copy(update={"timing": "compute"})
        variant = Variant(self.recipe.file_recipe, file)
        try:
            runtime = open_runtime(variant, self.task.open_device(), config)
            with runtime.settings():
                actual = to_arrays(runtime.outputs(runtime.bind(batch)))
            error = output_error(
                actual, expected, RowLayout(self.batch_size, self.sample.batch_axis)
            )
        except Exception as failure:
            if isinstance(failure, BatchgaugeError) and failure.code == MISSING_LIBRARY:
                return None  # The runner reports that.
            return f"At another length it failed: {gist(failure)}"
        is_far = error is not None and error > LARGE_OUTPUT_ERROR
        return f"At another length its output error was {error:.2g}." if is_far else None
