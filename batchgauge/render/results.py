"""Results as YAML and CSV."""

import csv
import io
from collections.abc import Iterable, Sequence

import yaml

from batchgauge.report import Point
from batchgauge.results import ProfilingResult, ProfilingResults
from batchgauge.text import printable

_FIGURES = tuple(ProfilingResult.model_fields)
_FORMULA_MARKS = ("=", "+", "-", "@")


def results_yaml(results: ProfilingResults) -> str:
    return yaml.safe_dump(results.to_dict(), sort_keys=False)


def results_csv(results: ProfilingResults, points: Sequence[Point] = ()) -> str:
    """A row for each measured point, and one without figures for a runner that measured none.

    A last column holds `device_time_ms` when any of `points` has it.
    """
    device_times = {
        (point.model, point.runner, point.sample, point.batch_size): point.device_time_ms
        for point in points
        if point.device_time_ms is not None
    }
    header = ["model", "runner", "status", "sample", *_FIGURES]
    header += ["device_time_ms"] * bool(device_times)
    rows: list[dict[str, object]] = []
    for model, entry in results.models.items():
        for runner, outcome in entry.runners.items():
            key: dict[str, object] = {"model": model, "runner": runner, "status": outcome.status}
            rows += [
                {
                    **key,
                    **result.model_dump(),
                    "sample": sample,
                    "device_time_ms": device_times.get((model, runner, sample, result.batch_size)),
                }
                for sample, measured in outcome.detailed.items()
                for result in measured
            ] or [key]
    return csv_text(header, ([row.get(name) for name in header] for row in rows))


def csv_text(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """RFC 4180 CSV in which no cell is a formula to a spreadsheet. None is an empty cell."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, header))
    writer.writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_MARKS) else text
