"""Run two models on the same real rows, and compare their outputs as they come."""

import functools
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from batchgauge.comparison import RowCheck
from batchgauge.errors import BatchgaugeError
from batchgauge.limits import GIB
from batchgauge.stats.quality import FEWEST_ROWS
from batchgauge_profiling.failures import OUT_OF_MEMORY, explain
from batchgauge_profiling.inputs.dataset import Dataset, RowBatch
from batchgauge_profiling.inputs.plan import Sample
from batchgauge_profiling.measure.timed_model import TimedModel
from batchgauge_profiling.outputs.arrays import Arrays, RowLayout
from batchgauge_profiling.outputs.error import ErrorMeter
from batchgauge_profiling.outputs.quality import QualityMeter
from batchgauge_profiling.runtimes.base import Variant
from batchgauge_profiling.task import Task

_CACHE_BYTES = GIB


@dataclass(frozen=True)
class Side:
    variant: Variant
    samples: Sequence[Sample]
    cache: Path | None = None
    """A folder that keeps its outputs, for further checks on the same rows and batch size."""


class _Model:
    def __init__(self, task: Task, side: Side) -> None:
        self._task, self._side, self._cached_bytes = task, side, 0
        self.load = functools.cache(lambda: TimedModel(task, side.variant))

    def outputs(self, rows: RowBatch, first_row: int) -> Arrays:
        path = self._side.cache and self._side.cache / f"{first_row}.npz"
        if path and path.exists():
            self._cached_bytes += path.stat().st_size
            with np.load(path) as stored:
                return {name[1:]: stored[name] for name in stored}
        model = self.load()
        torch.default_generator.manual_seed(self._task.config.seed)
        outputs = model.run_on(rows.for_model(self._side.samples))
        if path and self._cached_bytes < _CACHE_BYTES:
            self._cached_bytes += sum(array.nbytes for array in outputs.values())
            unfinished = path.with_name("unfinished.npz")
            np.savez(unfinished, allow_pickle=False, **{f"_{k}": v for k, v in outputs.items()})
            unfinished.replace(path)
        return outputs


def check_rows(
    task: Task,
    reference: Side,
    candidate: Side,
    dataset: Dataset,
    batch_size: int | None,
    least_quality: float | None,
    seconds: float,
    give_up_early: bool = False,
    exact_within: float = -1,
) -> RowCheck:
    """Only in a fork.

    With `give_up_early` it ends once the quality surely fails, or once the first rows' error is
    within `exact_within`, which leaves nothing to doubt.
    """
    deadline, check = time.monotonic() + seconds, RowCheck()
    errors, quality = ErrorMeter(), QualityMeter(task.config.quality)
    old, new, next_look = _Model(task, reference), _Model(task, candidate), FEWEST_ROWS
    new.load()
    for rows in dataset.batches(candidate.samples, batch_size):
        where = (
            f"row {check.rows:,}"
            if rows.real == 1
            else f"rows {check.rows:,} to {check.rows + rows.real - 1:,}"
        )
        if time.monotonic() > deadline:
            check.reason = (
                f"Time ran out after {check.rows:,} of {len(dataset):,} rows. Raise `timeout_s`."
            )
            break
        try:
            expected = old.outputs(rows, check.rows)
        except Exception as error:
            check.reason = f"The reference model failed on {where}: {explain(error).message}"
            break
        layout = RowLayout(batch_size, candidate.samples[rows.sample].batch_axis, rows.real)
        try:
            actual = new.outputs(rows, check.rows)
            errors.add(actual, expected, layout, check.rows)
            quality.add(actual, expected, layout, rows.labels)
        except Exception as error:
            cause: BatchgaugeError = explain(error)
            if cause.code == OUT_OF_MEMORY:
                check.reason = f"On {where}: {cause.message}"
            else:
                check.output_mismatch = f"On {where}, which the reference runs: {cause.message}"
            break
        check.rows += rows.real
        if give_up_early and least_quality and check.rows >= next_look:
            next_look *= 2
            is_exact = (errors.result() or (math.inf,))[0] <= exact_within
            if is_exact or quality.result(None).verdict(least_quality) == "fail":
                break
    check.output_error, check.worst_row = errors.result() or (None, None)
    check.quality = quality.result(least_quality) if check.rows else None
    return check
