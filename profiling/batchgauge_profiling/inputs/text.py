"""Tokenise text files into the arrays that samples and datasets are made of."""

import importlib
import json
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from batchgauge.errors import InputError, ModelError
from batchgauge.packages.extraction import extract_files
from batchgauge.packages.texts import TextRow, is_text, read_rows, require_tokenizer
from batchgauge.quoting import listed, quoted
from batchgauge.report import Notice
from batchgauge_profiling.failures import gist
from batchgauge_profiling.inputs.declared.interface import Interface
from batchgauge_profiling.system.environment import require
from batchgauge_profiling.task import Task, UploadedPackage

LABELS = "label"
_TIMED_PERCENTILES = (50, 10, 90)
"""The median comes first, as the audit looks at the first sample."""
_SAMPLE_ROWS = 64
_PARTS = 8
_NO_LIMIT = 1_000_000
_SHORTEST = 2


def import_transformers(user: str) -> Any:
    require(user, "transformers", extra="transformers")
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_PROGRESS_BARS="1")
    return importlib.import_module("transformers")


def tokenized(task: Task, upload: UploadedPackage, model: Interface) -> tuple[Task, list[Notice]]:
    """The task, with arrays in place of its text files. Only in a fork.

    Text that is sent only as samples is also the dataset. A dataset's text is also what is
    timed, unless the config or the samples say otherwise.
    """
    sample_text, dataset_text = (
        list(filter(is_text, each)) for each in (task.samples, task.dataset)
    )
    if not sample_text and not dataset_text:
        return task, []
    require_tokenizer(upload.package)
    tokenizer = _Tokenizer(task, upload, model)
    samples = [path for path in task.samples if path not in sample_text]
    dataset = [path for path in task.dataset if path not in dataset_text]
    has_shapes = task.config.dims or any(spec.shape for spec in task.config.inputs or ())
    rows = tokenizer.encode(dataset_text or sample_text)
    if sample_text or not (samples or has_shapes):
        timed = tokenizer.encode(sample_text) if sample_text and dataset_text else rows
        samples += tokenizer.write_samples(timed)
    has_labels = bool(rows.labels) and not dataset
    if dataset_text or not dataset:
        dataset += tokenizer.write_parts(rows)
    config = task.config.model_copy(deep=True)
    if has_labels and config.quality.metric == "accuracy":
        config.quality.labels = config.quality.labels or LABELS
    return replace(task, config=config, samples=samples, dataset=dataset), tokenizer.notices


@dataclass
class _Rows:
    columns: dict[str, list[list[int]]]
    labels: list[float] = field(default_factory=list)

    @property
    def lengths(self) -> list[int]:
        return [len(ids) for ids in self.columns["input_ids"]]


class _Tokenizer:
    def __init__(self, task: Task, upload: UploadedPackage, model: Interface) -> None:
        self.task = task
        self.notices: list[Notice] = []
        transformers = import_transformers("Text as input")
        files = dict(upload.package.tokenizer)
        self._folder = extract_files(upload.path, files, task.new_folder(), task.limits)
        try:
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(
                self._folder, local_files_only=True, trust_remote_code=False
            )
        except Exception as error:
            raise ModelError(
                "unloadable_tokenizer",
                f"The tokenizer would not load: {gist(error)}",
                "Save it again with `tokenizer.save_pretrained(folder)`, or send arrays.",
            ) from error
        self._names = [parameter.name for parameter in model.signature.parameters]
        if "input_ids" not in self._names:
            message = f"Text becomes `input_ids`, which {model.signature} does not take."
            raise InputError("inputs_mismatch", message, "Send arrays in place of text.")
        free = model.axes.get(("input_ids",), {})
        shape = list(getattr(model.example.get("input_ids"), "shape", ()))
        self._fixed = shape[1] if model.declares_axes and 1 not in free and shape[1:] else None
        limits = (
            self._fixed,
            free[1].high if 1 in free else None,
            self._settings("sentence_bert_config.json").get("max_seq_length"),
            self._settings("config.json").get("max_position_embeddings"),
            self._tokenizer.model_max_length,
        )
        self._limit = min(_NO_LIMIT, *(n for n in limits if isinstance(n, int) and n > 0))

    def encode(self, paths: Sequence[Path]) -> _Rows:
        rows = [row for path in paths for row in read_rows(path)]
        if len({(row.pair is None, row.label is None) for row in rows}) > 1:
            message = "Only some of the text files have a `text_pair` or a `label`."
            raise InputError("invalid_sample", message, "Give every file the same keys.")
        encoded = self._tokenizer(
            [row.text for row in rows],
            None if rows[0].pair is None else [row.pair for row in rows],
            truncation=True,
            max_length=self._limit,
            return_attention_mask=True,
            return_token_type_ids="token_type_ids" in self._names,
        )
        result = _Rows({name: encoded[name] for name in self._names if name in encoded})
        if rows[0].label is not None:
            result.labels = self._label_numbers(rows)
        if cut := sum(length == self._limit for length in result.lengths):
            message = f"{cut:,} of {len(rows):,} texts reach {self._limit:,} tokens, and end there."
            self.notices.append(Notice(code="text_truncated", message=message))
        return result

    def write_samples(self, rows: _Rows) -> list[Path]:
        """One for each of a few lengths, made of the rows that need least padding to fill it."""
        lengths = np.array(rows.lengths)
        longest_first = np.argsort(-lengths, kind="stable")
        timed = np.percentile(lengths, _TIMED_PERCENTILES, method="nearest")
        return [
            self._write(rows, longest_first[lengths[longest_first] <= length][:_SAMPLE_ROWS])
            for length in dict.fromkeys([self._fixed] if self._fixed else timed)
        ]

    def write_parts(self, rows: _Rows) -> list[Path]:
        """Rows of similar length go together, so that little of a batch is padding."""
        lengths = np.array(rows.lengths)
        order = np.argsort(lengths, kind="stable")
        ends = np.quantile(lengths, np.arange(1, _PARTS) / _PARTS, method="lower")
        groups = np.split(order, np.searchsorted(lengths[order], ends, side="right"))
        return [self._write(rows, group, with_labels=True) for group in groups if len(group)]

    def _write(self, rows: _Rows, chosen: Collection[int], *, with_labels: bool = False) -> Path:
        longest = max(len(rows.columns["input_ids"][index]) for index in chosen)
        length = self._fixed or max(longest, _SHORTEST)
        arrays: dict[str, Any] = {}
        for name, column in rows.columns.items():
            fill = self._tokenizer.pad_token_id or 0 if name == "input_ids" else 0
            arrays[name] = np.full((len(chosen), length), fill, np.int64)
            for target, index in zip(arrays[name], chosen, strict=True):
                target[: len(column[index])] = column[index]
        if with_labels and rows.labels:
            key = self.task.config.quality.labels or LABELS
            arrays[key] = np.array([rows.labels[index] for index in chosen], np.float64)
        path = self.task.new_folder() / "text.npz"
        np.savez(path, **arrays)
        return path

    def _label_numbers(self, rows: Sequence[TextRow]) -> list[float]:
        names = self._settings("config.json").get("id2label") or {}
        numbers = {str(name).lower(): float(number) for number, name in names.items()}
        numbers |= {str(number): float(number) for number in names}
        try:
            return [
                numbers[row.label.lower()] if isinstance(row.label, str) else float(row.label or 0)
                for row in rows
            ]
        except KeyError as unknown:
            raise InputError(
                "invalid_sample",
                f"The label {quoted(unknown.args[0])} is none of the model's: "
                f"{listed(names.values()) or 'it names none'}.",
                "Use those names, or class numbers.",
            ) from None

    def _settings(self, name: str) -> dict[str, Any]:
        path = self._folder / name
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
