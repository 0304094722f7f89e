"""The output error and the quality metrics."""

import numpy as np
import pytest
from scipy import stats

from batchgauge.config.schema import QualityOptions
from batchgauge.errors import ModelError
from batchgauge_profiling.outputs.arrays import RowLayout, to_arrays
from batchgauge_profiling.outputs.error import ErrorMeter, output_error
from batchgauge_profiling.outputs.quality import QualityMeter

LOWEST = float(np.finfo(np.float32).min)


def error(actual, expected, rows=None):
    return output_error(to_arrays(actual), to_arrays(expected), RowLayout(rows))


def logits(seed, rows=4, width=16):
    return np.random.default_rng(seed).normal(size=(rows, width))


def masked(values, fill, kept=12):
    return np.where(np.arange(values.shape[1]) < kept, values, fill)


def test_the_error_is_relative_to_the_largest_expected_value():
    scores, flags = np.array([1.0, -4.0, np.nan]), np.array([True, False])
    expected = {"scores": scores, "flags": flags}
    assert error([np.array([2.0, -4.0, np.nan]), flags], expected) == 0.25
    assert error({"flags": flags, "scores": scores}, expected) == 0
    assert error(np.array([99], np.uint8), np.array([100], np.uint8)) == pytest.approx(0.01)
    for wrong in (
        [np.array([1.0, np.nan, np.nan]), flags],
        [np.array([1, -4, np.inf]), flags],
        [scores],
    ):
        with pytest.raises(ModelError):
            error(wrong, expected)


@pytest.mark.parametrize("fill", [-1e3, -1e4, -65504, -1e9, 1e9, LOWEST, -np.inf])
@pytest.mark.parametrize("kept", [2, 12])
def test_a_fill_value_does_not_set_the_scale(fill, kept):
    old = masked(logits(0), fill, kept)
    assert error(masked(logits(1), fill, kept), old, 4) > 0.5
    assert error(masked(logits(0) * 1.001, fill, kept), old, 4) == pytest.approx(0.001)
    assert quality(masked(logits(1), fill, kept), old, "cosine").score < 0.8
    assert quality(masked(logits(1), fill, kept), old, "spearman").score < 0.8


def test_masks_must_agree_in_place_but_not_in_their_precision():
    old = masked(logits(0), LOWEST)
    assert error(masked(logits(0), -65504), old, 4) == 0
    assert error(masked(logits(0), LOWEST, kept=13), old, 4) >= 1
    added = masked(np.zeros((4, 16)), -1e4)
    assert error(logits(1) + added, logits(0) + added, 4) > 0.5


@pytest.mark.parametrize("width", [1, 2, 16])
def test_a_large_row_or_output_does_not_hide_a_small_one(width):
    old, new = logits(0, 2, width), logits(1, 2, width)
    old[0] = new[0] = 1e6
    assert error(new, old, 2) > 0.5
    assert error([old[0], new[1]], [old[0], old[1]]) > 0.5


def test_a_score_that_is_near_zero_by_chance_is_no_scale():
    scores = np.array([[3.0], [1e-7], [-2.0], [1.0]])
    assert error(scores + 1e-6, scores, 4) < 1e-5


def test_another_class_is_a_whole_error_however_near_its_number():
    assert error(np.array([998, 5]), np.array([999, 5]), 2) == 1


@pytest.mark.parametrize("nothing", ["text", np.zeros((0, 4)), np.full((2, 3), np.nan)])
def test_where_nothing_is_compared_there_is_no_error(nothing):
    assert error(nothing, nothing) is None


def test_the_worst_row_is_found_whatever_the_batches_and_padding_is_ignored():
    old = logits(0, 12)
    new = old.copy()
    new[7] *= 1.25
    new[11] *= 9
    for size in (1, 2, 4, 12):
        meter = ErrorMeter()
        for start in range(0, 11, size):
            sides = (to_arrays(side[start : start + size].T) for side in (new, old))
            meter.add(*sides, RowLayout(size, 1, min(size, 11 - start)), start)
        assert meter.result() == (pytest.approx(0.25), 7)


def quality(actual, expected, metric=None, labels=None, **options):
    meter = QualityMeter(
        QualityOptions(metric=metric, labels=None if labels is None else "y", **options)
    )
    rows = len(next(iter(to_arrays(expected).values())))
    meter.add(to_arrays(actual), to_arrays(expected), RowLayout(rows), labels)
    return meter.result(0.99)


def test_the_metrics_equal_their_definitions():
    old = logits(0, 200, 10)
    new, labels = old + 0.5 * logits(1, 200, 10), (old + logits(2, 200, 10)).argmax(1)
    norms = np.linalg.norm(old, axis=1) * np.linalg.norm(new, axis=1)
    expected = {
        "top1": np.mean(old.argmax(1) == new.argmax(1)),
        "cosine": np.mean((old * new).sum(1) / norms),
        "spearman": np.mean([stats.spearmanr(a, b)[0] for a, b in zip(old, new, strict=True)]),
        "accuracy": np.mean(new.argmax(1) == labels) / np.mean(old.argmax(1) == labels),
    }
    for metric, score in expected.items():
        found = quality(new, old, metric, labels)
        assert (found.score, found.rows) == (pytest.approx(score), 200)
        assert found.low < score < found.high
    across = quality(new[:, :1], old[:, :1], "spearman").score
    assert across == pytest.approx(stats.spearmanr(new[:, 0], old[:, 0])[0])


@pytest.mark.parametrize(
    ("outputs", "metric"),
    [
        (logits(0, 4, 1), "spearman"),
        (logits(0, 4, 1)[:, 0], "spearman"),
        (logits(0, 4, 1000), "top1"),
        (logits(0, 4, 384), "cosine"),
        ({"logits": logits(0, 4, 64)}, "top1"),
        (np.ones((4, 3, 5, 5)), "cosine"),
        (np.arange(4), "top1"),
    ],
)
def test_the_metric_is_chosen_from_the_shape_and_named(outputs, metric):
    found = quality(outputs, outputs)
    assert (found.metric, found.score) == (metric, pytest.approx(1))
    assert f"`{metric}` was chosen" in found.reason


@pytest.mark.parametrize("metric", ["top1", "cosine"])
def test_a_metric_that_could_not_fail_on_one_score_is_refused(metric):
    found = quality(logits(1, 500, 1) ** 2, logits(0, 500, 1) ** 2, metric)
    assert found.verdict(0.5) == "inconclusive" and "spearman" in found.reason


@pytest.mark.parametrize("metric", ["top1", "cosine", "spearman"])
def test_outputs_that_are_nan_or_constant_never_pass(metric):
    old = logits(0, 500)
    for broken in (np.nan, 0.0):
        assert quality(np.full_like(old, broken), old, metric).verdict(0.9) == "fail"


@pytest.mark.parametrize("metric", ["top1", "cosine", "spearman", "accuracy"])
def test_too_few_rows_say_how_many_it_takes(metric):
    def perfect(rows):
        old = logits(0, rows)
        return quality(old, old, metric, old.argmax(1))

    needed = perfect(5).rows_needed
    assert [perfect(n).verdict(0.99) for n in (needed - 1, needed)] == ["inconclusive", "pass"]


def test_an_output_is_chosen_by_name_or_number():
    old, new = ({"a": logits(0), "b": logits(seed)} for seed in (1, 2))
    scores = [quality(new, old, "cosine", output=name).score for name in (None, "b", "1", "c")]
    assert scores[0] == pytest.approx(1) and scores[1] == scores[2] < 0.5 and scores[3] is None


@pytest.mark.parametrize(
    ("metric", "width"), [("top1", 8), ("cosine", 8), ("spearman", 1), ("accuracy", 8)]
)
def test_the_lower_bound_holds(metric, width):
    rng = np.random.default_rng(0)

    def draw(rows):
        old = rng.normal(size=(rows, width))
        new = old + 0.1 * rng.normal(size=old.shape) * rng.lognormal(0, 0.7, (rows, 1))
        return quality(new, old, metric, (old + rng.normal(size=old.shape)).argmax(1))

    truth = draw(200_000).score
    assert sum(draw(100).low > truth for _ in range(300)) <= 0.08 * 300
