"""Output error and quality on real rows, through the real child."""

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file
from torch import nn

from batchgauge.config.schema import Config
from harness.models.networks import QUICK, TextEncoder, export, mlp, text_example, trace

ROW = torch.ones(1, 8)
ROWS = np.random.default_rng(0).normal(size=(401, 8)).astype("float32")


@pytest.fixture
def run(fake_clock_profiler):
    def gated(new, old, config=None, error=None, **files):
        gate = {"max_slowdown_percent": 1000, "max_output_error": error}
        settings = QUICK | {"gate": gate} | (config or {})
        return fake_clock_profiler.run(new, settings, baseline=old, **files)

    return gated


def checks(outcome, name):
    return [check for check in outcome.report.gate.checks if check.check == name]


def npz(path, **arrays):
    np.savez(path, **arrays)
    return path


class WrongOnLargeInputs(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = mlp()

    def forward(self, x):
        return self.net(x) * (1 + (x[:, :1] > 50).float())


def test_every_row_of_a_sample_is_checked_at_batch_1(run, tmp_path):
    rows = ROWS[:96].copy()
    rows[70, 0] = 99
    new, old = (
        trace(tmp_path / "new.pt", WrongOnLargeInputs(), ROW),
        trace(tmp_path / "old.pt", mlp(), ROW),
    )
    outcome = run(new, old, error=0.01, samples=[npz(tmp_path / "s.npz", x=rows)])
    first_row, every_row = checks(outcome, "output_error")
    assert (first_row.verdict, every_row.verdict) == ("pass", "fail")
    assert "96 rows were checked, and row 70 is the worst" in every_row.message
    assert outcome.report.comparison.output_error == pytest.approx(1)


class Masked(nn.Linear):
    def forward(self, x):
        return super().forward(x).masked_fill(torch.arange(16) > 11, -1e9)


def test_other_weights_fail_behind_a_mask(run, tmp_path):
    new, old = (trace(tmp_path / name, Masked(8, 16), ROW) for name in ("new.pt", "old.pt"))
    assert run(new, old, error=0.01).report.gate.verdict == "fail"


class Detects(nn.Module):
    def forward(self, x):
        return x[x > 99]


def test_empty_outputs_are_not_a_pass(run, tmp_path):
    path = trace(tmp_path / "m.pt", Detects(), ROW)
    (check,) = checks(run(path, path, error=0.01), "output_error")
    assert check.verdict == "inconclusive" and "Nothing was compared" in check.message


def test_quality_on_several_files_with_a_fixed_batch(run, tmp_path):
    """Neither file's rows fill a whole number of batches."""
    old = trace(tmp_path / "old.pt", mlp(), ROW)
    new = export(tmp_path / "new.pt2", mlp(), torch.ones(7, 8))
    labels = mlp()(torch.from_numpy(ROWS)).argmax(1).numpy()
    first = npz(
        tmp_path / "a.npz", input=np.asfortranarray(ROWS[:300].astype(">f8")), y=labels[:300]
    )
    save_file({"pixels": ROWS[300:], "y": labels[300:]}, tmp_path / "b.safetensors")
    config = {"batch_sizes": [7], "quality": {"min": 0.99, "labels": "y"}}
    outcome = run(new, old, config, dataset=[first, tmp_path / "b.safetensors"])
    quality = outcome.report.comparison.quality
    assert (quality.metric, quality.score, quality.rows) == ("accuracy", 1, 401)
    assert 0.99 < quality.low < 1 and outcome.report.gate.verdict == "pass"
    assert [point.batch_size for point in outcome.report.points] == [7]


def test_a_converted_model_is_held_against_the_upload_at_the_datasets_length(run, tmp_path):
    path = trace(tmp_path / "m.pt", TextEncoder(), *text_example())
    ids, mask = text_example(rows=20, length=9)
    data = npz(tmp_path / "d.npz", attention_mask=mask, input_ids=ids, extra=ids)
    config = {"dtype": "bfloat16", "quality": {"metric": "top1", "min": 0.99}}
    gate = {"gate": {"max_output_error": 1e-6}}
    outcome = run(path, None, config | gate, dataset=[data])
    assert checks(outcome, "output_error")[-1].verdict == "fail"
    assert checks(outcome, "quality")[0].verdict != "pass"
    assert outcome.report.row_checks[0].rows == 20


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"a": ROWS, "b": ROWS, "y": ROWS}, "has no array for `input`"),
        ({"input": ROWS[0], "y": ROWS[0]}, "Stack the rows"),
        ({"input": ROWS, "y": ROWS[:5]}, "5 and 401 rows"),
        ({"input": ROWS}, "has no array `y`"),
    ],
)
def test_a_dataset_that_does_not_fit_is_refused_before_any_timing(run, tmp_path, arrays, words):
    path = trace(tmp_path / "m.pt", mlp(), ROW)
    outcome = run(
        path, path, {"quality": {"labels": "y"}}, dataset=[npz(tmp_path / "d.npz", **arrays)]
    )
    assert (outcome.error.code, outcome.report.points) == ("invalid_dataset", [])
    assert words in f"{outcome.error.message} {outcome.error.hint}"


def test_a_limit_on_slowdown_needs_a_baseline_unless_the_config_was_resolved(
    fake_clock_profiler, tmp_path
):
    path, config = trace(tmp_path / "m.pt", mlp(), ROW), QUICK | {"batch_sizes": [1]}
    for limit in (2, 5):
        asked = fake_clock_profiler.run(path, config | {"gate": {"max_slowdown_percent": limit}})
        assert asked.report.gate.verdict == "inconclusive"
    resolved = Config(**config).model_dump(mode="json", exclude={"gate": {"require_baseline"}})
    assert fake_clock_profiler.run(path, resolved).report.gate is None
