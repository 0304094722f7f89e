"""Score one model's outputs against another's, batch by batch."""

import math
import re
from abc import ABC, abstractmethod
from array import array
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchgauge.comparison import Quality
from batchgauge.config.schema import Metric, QualityOptions
from batchgauge.quoting import listed, quoted
from batchgauge.stats.quality import Score, agreement, kept_accuracy, mean_score, rank_correlation
from batchgauge_profiling.outputs.arrays import Arrays, RowLayout, aligned
from batchgauge_profiling.outputs.error import Floats, as_floats, both_masked, outsized

Rows = NDArray[Any]

_CLASS_NAMES = re.compile("logit|prob|class", re.IGNORECASE)
_VECTOR_NAMES = re.compile("embed|hidden|pool|feature", re.IGNORECASE)


class Unscorable(Exception):
    """Why a metric says nothing about these outputs."""


class _Scorer(ABC):
    @abstractmethod
    def add(self, actual: Rows, expected: Rows, labels: Rows | None) -> None: ...

    @abstractmethod
    def score(self) -> Score: ...


class _MeanOfRows(_Scorer):
    def __init__(self) -> None:
        self._sums = np.zeros(4)
        """Of the rows' losses to the powers 0 to 3."""

    def add_scores(self, scores: Floats) -> None:
        losses = 1 - np.nan_to_num(scores, nan=0)
        self._sums += (losses[:, np.newaxis] ** np.arange(4)).sum(axis=0)

    def score(self) -> Score:
        _, mean, second, third = (self._sums / self._sums[0]).tolist()
        variance = max(second - mean**2, 0)
        moment = third - 3 * mean * variance - mean**3
        return mean_score(1 - mean, variance, -moment / variance**1.5 if variance > 1e-18 else 0)


class _Top1(_MeanOfRows):
    def add(self, actual: Rows, expected: Rows, labels: Rows | None) -> None:
        same = _classes(actual) == _classes(expected)
        self.add_scores(same.reshape(len(same), -1).mean(axis=1))

    def score(self) -> Score:
        return agreement(min(max(super().score().value, 0), 1))


class _Cosine(_MeanOfRows):
    def add(self, actual: Rows, expected: Rows, labels: Rows | None) -> None:
        if _width(expected) == 1:
            raise Unscorable("`cosine` of one number shows only its sign. Use `spearman`.")
        self.add_scores(
            _cosines(
                *(
                    np.nan_to_num(side, nan=0, posinf=0, neginf=0)
                    for side in _unmasked(actual, expected)
                )
            )
            * _sane(actual, expected)
        )


class _SpearmanInRows(_MeanOfRows):
    def add(self, actual: Rows, expected: Rows, labels: Rows | None) -> None:
        ranks = (_ranks(side) for side in _unmasked(actual, expected))
        self.add_scores(_cosines(*ranks) * _sane(actual, expected))


class _SpearmanAcrossRows(_Scorer):
    """Ranks need every row's score, which is 16 bytes a row."""

    def __init__(self) -> None:
        self._scores = array("d")

    def add(self, actual: Rows, expected: Rows, labels: Rows | None) -> None:
        self._scores.extend(np.hstack([as_floats(actual), as_floats(expected)]).ravel().tolist())

    def score(self) -> Score:
        actual, expected = _ranks(np.frombuffer(self._scores).reshape(-1, 2).T)[:, np.newaxis]
        if not expected.any():
            raise Unscorable("The reference gives every row the same score, so there is no order.")
        by_row = _Cosine()
        by_row.add_scores(1 - (actual - expected)[0] ** 2 / (2 * np.mean(expected**2)))
        return rank_correlation(float(_cosines(actual, expected)[0]), by_row.score())


class _Accuracy(_Scorer):
    def __init__(self) -> None:
        self._sums = np.zeros(4)
        """Rows, and those that are right, lost and gained."""

    def add(self, actual: Rows, expected: Rows, labels: Rows | None) -> None:
        assert labels is not None
        ours, theirs = (_classes(side).reshape(len(side), -1) for side in (actual, expected))
        if labels[0].size != theirs[0].size:
            raise Unscorable(
                f"Each row has {labels[0].size} labels and {theirs[0].size} predictions. Give "
                "the labels as class numbers, not one-hot."
            )
        labels = labels.reshape(theirs.shape)
        # Negative labels, such as the usual -100, mark positions that don't count.
        weights = (labels >= 0) / np.maximum((labels >= 0).sum(axis=1, keepdims=True), 1)
        new, old = ours == labels, theirs == labels
        self._sums += [
            len(labels),
            *((weights * hit).sum() for hit in (old, old & ~new, new & ~old)),
        ]

    def score(self) -> Score:
        _, right, lost, gained = (self._sums / self._sums[0]).tolist()
        if not right:
            raise Unscorable("The reference gets no row right. Check `quality.labels`.")
        return kept_accuracy(right, lost, gained)


class QualityMeter:
    def __init__(self, options: QualityOptions) -> None:
        self._options = options
        self._quality = Quality(metric=options.metric or "unknown")
        self._scorer: _Scorer | None = None
        self._path = ""
        self._problem: str | None = None

    def add(self, actual: Arrays, expected: Arrays, layout: RowLayout, labels: Rows | None) -> None:
        if self._problem:
            return
        try:
            self._path = self._path if self._scorer else self._choose_output(expected)
            sides = aligned(actual, expected), expected
            ours, theirs = (layout.rows_of(side[self._path]) for side in sides)
            if ours is None or theirs is None or not theirs.size:
                raise Unscorable(
                    f"The output {quoted(self._quality.output)} has no values for each row. "
                    "Name another in `quality.output`."
                )
            self._scorer = self._scorer or self._choose_scorer(theirs, labels)
            self._scorer.add(ours, theirs, labels)
            self._quality.rows += len(theirs)
        except Unscorable as problem:
            self._problem = str(problem)

    def result(self, least: float | None) -> Quality:
        quality = self._quality.model_copy()
        try:
            if self._problem or self._scorer is None:
                raise Unscorable(self._problem or "No row was run.")
            score = self._scorer.score()
        except Unscorable as problem:
            quality.reason = str(problem)
            return quality
        quality.score, (quality.low, quality.high) = score.value, score.bounds(quality.rows)
        if least is not None and quality.verdict(least) == "inconclusive":
            quality.rows_needed = score.rows_needed(least)
        return quality

    def _choose_output(self, outputs: Arrays) -> str:
        names = {path.strip("/").replace("/", ".") or "0": path for path in outputs}
        if not names:
            raise Unscorable("The model returns no tensor.")
        wanted = self._options.output or next(iter(names))
        if wanted not in names and wanted.isdecimal() and int(wanted) < len(names):
            wanted = list(names)[int(wanted)]
        if wanted not in names:
            raise Unscorable(
                f"`quality.output` is {quoted(wanted)}, but the outputs are {listed(names)}."
            )
        self._quality.output = wanted
        return names[wanted]

    def _choose_scorer(self, rows: Rows, labels: Rows | None) -> _Scorer:
        metric = self._options.metric
        if metric is None:
            metric = "accuracy" if self._options.labels else _likely_metric(self._path, rows)
            self._quality.metric = metric
            self._quality.reason = (
                f"`{metric}` was chosen for the output {quoted(self._quality.output)}, whose rows "
                f"have the shape {list(rows.shape[1:])}; `quality.metric` sets another."
            )
        if metric == "accuracy" and labels is None:
            raise Unscorable("`accuracy` needs the `dataset`'s array that `quality.labels` names.")
        if metric == "spearman":
            return _SpearmanAcrossRows() if _width(rows) == 1 else _SpearmanInRows()
        return _Accuracy() if metric == "accuracy" else _Top1() if metric == "top1" else _Cosine()


def _likely_metric(name: str, rows: Rows) -> Metric:
    if rows.dtype.kind != "f":
        return "top1"
    if _width(rows) == 1:
        return "spearman"
    # Layers are made a multiple of 32 wide, which numbers of classes seldom are.
    is_vector = rows.ndim > 3 or rows.shape[-1] % 32 == 0 or rows.shape[-1] == 1
    if _VECTOR_NAMES.search(name) or (is_vector and not _CLASS_NAMES.search(name)):
        return "cosine"
    return "top1"


def _width(rows: Rows) -> int:
    return math.prod(rows.shape[1:])


def _classes(rows: Rows) -> Rows:
    """Scores lie on the last axis, or on the channels of an image. A NaN is no class at all."""
    if rows.dtype.kind != "f":
        return rows
    axis = 1 if rows.ndim > 3 else -1
    if rows.ndim == 1 or rows.shape[axis] == 1:
        raise Unscorable("Each row has one score, so there is no top class. Use `spearman`.")
    return np.where(np.isnan(rows).any(axis), np.nan, rows.argmax(axis))


def _unmasked(actual: Rows, expected: Rows) -> tuple[Floats, Floats]:
    """NaN in place of the fill values that both have, which would drown the rest."""
    a, b = as_floats(actual), as_floats(expected)
    shared = both_masked(a, b) | (outsized(b) & np.isclose(a, b, rtol=0.01, equal_nan=True))
    return np.where(shared, np.nan, a), np.where(shared, np.nan, b)


def _sane(actual: Rows, expected: Rows) -> NDArray[np.bool_]:
    """The rows that have no NaN or infinity of their own."""
    a, b = as_floats(actual), as_floats(expected)
    alike = (np.isfinite(a) & np.isfinite(b)) | np.isclose(a, b, equal_nan=True) | both_masked(a, b)
    return np.asarray(alike.all(axis=1) & np.isfinite(b).any(axis=1))


def _ranks(rows: Floats) -> Floats:
    """Centred on zero, so that their cosine is their correlation. A NaN gets zero."""
    from scipy.stats import rankdata  # It takes half a second to import.

    ranks = rankdata(np.where(np.isnan(rows), np.inf, rows), axis=1)
    counts = (~np.isnan(rows)).sum(axis=1, keepdims=True)
    return np.where(np.isnan(rows), 0, ranks - (counts + 1) / 2)


def _cosines(a: Floats, b: Floats) -> Floats:
    norms = np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1)
    alike = (a == b).all(axis=1).astype(float)
    cosines: Floats = np.divide((a * b).sum(axis=1), norms, out=alike, where=norms > 0)
    return cosines.clip(-1, 1)
