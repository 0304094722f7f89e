"""Run two models on the same real rows, and compare their outputs as they come."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from batchgauge.comparison import RowCheck
from batchgauge.errors import BatchgaugeError
from batchgauge_profiling.failures import OUT_OF_MEMORY, explain
from batchgauge_profiling.inputs.dataset import Dataset, RowBatch
from batchgauge_profiling.inputs.plan import Sample
from batchgauge_profiling.measure.timed_model import TimedModel
from batchgauge_profiling.outputs.arrays import Arrays, RowLayout
from batchgauge_profiling.outputs.error import ErrorMeter
from batchgauge_profiling.outputs.quality import QualityMeter
from batchgauge_profiling.runtimes.base import Variant
from batchgauge_profiling.task import Task


@dataclass(frozen=True)
class Side:
    variant: Variant
    samples: Sequence[Sample]


def check_rows(
    task: Task,
    reference: Side,
    candidate: Side,
    dataset: Dataset,
    batch_size: int | None,
    least_quality: float | None,
    seconds: float,
) -> RowCheck:
    """Only in a fork."""
    deadline, check = time.monotonic() + seconds, RowCheck()
    errors, quality = ErrorMeter(), QualityMeter(task.config.quality)
    old, new = (TimedModel(task, side.variant) for side in (reference, candidate))

    def outputs(model: TimedModel, side: Side, rows: RowBatch) -> Arrays:
        torch.default_generator.manual_seed(task.config.seed)
        return model.run_on(rows.for_model(side.samples))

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
            expected = outputs(old, reference, rows)
        except Exception as error:
            check.reason = f"The reference model failed on {where}: {explain(error).message}"
            break
        layout = RowLayout(batch_size, candidate.samples[rows.sample].batch_axis, rows.real)
        try:
            actual = outputs(new, candidate, rows)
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
    check.output_error, check.worst_row = errors.result() or (None, None)
    check.quality = quality.result(least_quality) if check.rows else None
    return check
