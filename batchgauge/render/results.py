"""Results as YAML and CSV."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence

import yaml

from batchgauge.render.text import printable
from batchgauge.results import ProfilingResult, ProfilingResults

_FIGURES = tuple(ProfilingResult.model_fields)
_FORMULA_MARKS = ("=", "+", "-", "@")


def results_yaml(results: ProfilingResults) -> str:
    return yaml.safe_dump(results.to_dict(), sort_keys=False)


def results_csv(results: ProfilingResults) -> str:
    """A row for each measured point, and one without figures for a runner that measured none."""
    return csv_text(("model", "runner", "status", "sample", *_FIGURES), _result_rows(results))


def _result_rows(results: ProfilingResults) -> Iterator[Sequence[object]]:
    for model, entry in results.models.items():
        for runner, outcome in entry.runners.items():
            key = (model, runner, outcome.status)
            if not any(outcome.detailed.values()):
                yield (*key, None, *(None for _ in _FIGURES))
            for sample, points in outcome.detailed.items():
                for point in points:
                    yield (*key, sample, *(getattr(point, name) for name in _FIGURES))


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
