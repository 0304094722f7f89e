"""Each model gets the inputs that it was promised, and checks that for itself."""

import json
import warnings

import numpy as np
import pytest
import torch
import yaml
from safetensors.torch import save_file
from torch import Tensor, nn

from harness.models.networks import QUICK, TextEncoder, export, mlp, script, text_example, trace
from harness.models.saved import rewritten

TWO_SIZES = QUICK | {"batch_sizes": [1, 3]}
BOTH = [(1, "ok"), (3, "ok")]


class Nested(nn.Module):
    def forward(
        self,
        images: list[Tensor],
        pair: tuple[Tensor, int],
        table: Tensor,
        time_first: Tensor,
        scale: float = 1.0,
        mode: str = "slow",
    ) -> Tensor:
        rows = images[0].size(0)
        assert images[1].shape == [rows, 2] and pair[0].size(0) == rows and pair[1] == 7
        assert table.shape == [1, 5] and time_first.shape == [9, rows]
        assert scale == 1.0 and mode == "fast"
        return images[0] + pair[0]


def test_containers_literals_and_own_batch_axes(profiler, tmp_path):
    inputs = [
        {"name": "images.1", "shape": [1, 2]},
        {"name": "images.0", "shape": [1, 4]},
        {"name": "pair.0", "shape": [1, 4]},
        {"name": "pair.1", "value": 7},
        {"name": "table", "shape": [1, 5], "batch_dim": None},
        {"name": "time_first", "shape": [9, 1], "batch_dim": 1},
        {"name": "mode", "value": "fast"},
    ]
    outcome = profiler.run(script(tmp_path / "m.pt", Nested()), TWO_SIZES | {"inputs": inputs})
    assert (outcome.error, outcome.statuses) == (None, BOTH)


class Containers(nn.Module):
    def forward(self, named, listed):
        return {"sum": named["a"] + listed[0] + listed[1]}


def test_a_trace_of_containers_needs_no_config(profiler, tmp_path):
    row = torch.ones(2, 3)
    path = trace(tmp_path / "m.pt", Containers(), {"a": row}, [row + 1, row + 2])
    outcome = profiler.run(path, TWO_SIZES | {"runners": ["TorchScriptCPU", "OnnxCPU"]})
    assert outcome.report.samples == {
        0: {name: [2, 3] for name in ("named.a", "listed.0", "listed.1")}
    }
    assert outcome.statuses == BOTH * 2
    assert outcome.report.runners[1].output_error < 1e-6


@pytest.mark.parametrize("flatbuffer", [False, True])
def test_a_lite_model_profiles(profiler, tmp_path, flatbuffer):
    path = tmp_path / "m.ptl"
    with warnings.catch_warnings(action="ignore"):
        torch.jit.script(mlp().eval())._save_for_lite_interpreter(
            str(path), _use_flatbuffer=flatbuffer
        )
    outcome = profiler.run(path, TWO_SIZES | {"inputs": [{"shape": [1, 8]}]})
    assert (outcome.error, outcome.statuses) == (None, BOTH)


class Realistic(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.kinds = nn.Embedding(1000, 2), nn.Embedding(2, 2)

    def forward(self, ids, kinds, attention_mask):
        assert bool((attention_mask == 1).all()) and int(ids.max()) > 500
        return self.words(ids.view(-1)) + self.kinds(kinds.flatten())


def test_ids_fill_their_table_and_masks_are_ones(profiler, tmp_path):
    inputs = [{"shape": [1, 64]}, {"shape": [1, 64]}, {"shape": [1, 64], "dtype": "int64"}]
    outcome = profiler.run(script(tmp_path / "m.pt", Realistic()), TWO_SIZES | {"inputs": inputs})
    assert (outcome.error, outcome.statuses, outcome.warnings) == (None, BOTH, {})


def test_dims_make_one_sample_each_with_the_last_key_fastest(profiler, tmp_path):
    path = script(tmp_path / "m.pt", nn.Tanh())
    config = {"inputs": [{"shape": [1, "h", "w"]}], "dims": {"h": [2, 3], "w": [4, 5]}}
    shapes = profiler.run(path, TWO_SIZES | config).report.samples
    assert [next(iter(s.values()))[1:] for s in shapes.values()] == [[2, 4], [2, 5], [3, 4], [3, 5]]


class CountsRows(nn.Module):
    def forward(self, x):
        assert bool((x[:, 0] == torch.tensor([0, 0, 1])[: x.size(0)]).all())
        return x * 2


@pytest.mark.parametrize("suffix", ["npz", "safetensors"])
def test_a_samples_rows_are_repeated_or_cut(profiler, tmp_path, suffix):
    sample, rows = tmp_path / f"sample.{suffix}", torch.tensor([[0.0, 5], [1, 6]])
    if suffix == "npz":
        np.savez(sample, x=rows.numpy().astype(">f4"))
    else:
        save_file({"x": rows}, sample)
    outcome = profiler.run(script(tmp_path / "m.pt", CountsRows()), TWO_SIZES, samples=[sample])
    assert (outcome.error, outcome.statuses) == (None, BOTH)
    assert outcome.report.samples == {0: {"x": [2, 2]}}


def test_the_config_in_the_error_can_be_pasted(profiler, tmp_path):
    path = script(tmp_path / "m.pt", nn.Sequential(nn.Conv2d(5, 2, 3)).double())
    error = profiler.run(path).error
    assert error.code == "inputs_required"
    pasted = yaml.safe_load(error.hint.partition("\n")[2])
    assert pasted == {"inputs": [{"name": "input", "shape": [1, 5, 224, 224], "dtype": "float64"}]}
    assert profiler.run(path, TWO_SIZES | pasted).statuses == BOTH


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ([{"shape": [1, 9]}], "its last axis must be 8 long"),
        ([{"shape": [1, 8], "dtype": "float64"}], "give it `dtype: float32`"),
        ([{"shape": [1, 8]}, {"shape": [1, 8]}], "2 inputs were given for forward(input: Tensor)"),
        ([{"name": "input.a", "shape": [1, 8]}], "has no part 'a'"),
    ],
)
def test_wrong_inputs_are_answered_with_the_right_ones(profiler, tmp_path, inputs, words):
    error = profiler.run(script(tmp_path / "m.pt", mlp()), TWO_SIZES | {"inputs": inputs}).error
    assert words in f"{error.message} {error.hint}"


def test_a_sample_outside_the_table_is_named(profiler, tmp_path):
    np.savez(tmp_path / "s.npz", input_ids=[[3, 60]], attention_mask=[[1, 1]])
    path = trace(tmp_path / "m.pt", TextEncoder(), *text_example())
    error = profiler.run(path, TWO_SIZES, samples=[tmp_path / "s.npz"]).error
    assert "`input_ids` holds 3..60, but its table's range is 0..49" in error.hint


def test_an_exported_program_takes_keywords_and_dims(profiler, tmp_path):
    ids, mask = text_example()
    free = dict.fromkeys((0, 1), torch.export.Dim.AUTO)
    path = export(
        tmp_path / "m.pt2",
        TextEncoder(),
        ids,
        kwargs={"attention_mask": mask},
        dynamic_shapes={"input_ids": free, "attention_mask": free},
    )
    inputs = [{"name": name, "shape": [1, "n"]} for name in ("attention_mask", "input_ids")]
    outcome = profiler.run(path, TWO_SIZES | {"inputs": inputs, "dims": {"n": [4, 40]}})
    assert (outcome.error, outcome.statuses, outcome.warnings) == (None, BOTH * 2, {})


def test_a_forgotten_batch_axis_does_not_turn_features_into_rows(profiler, tmp_path):
    np.savez(tmp_path / "s.npz", input=np.ones(8, np.float32))
    path = trace(tmp_path / "m.pt", mlp(), torch.ones(2, 8))
    outcome = profiler.run(path, TWO_SIZES, samples=[tmp_path / "s.npz"])
    assert (outcome.statuses, set(outcome.warnings)) == (BOTH, {"batch_axis_added"})
    # A scripted file records no shape to add the axis by.
    outcome = profiler.run(script(tmp_path / "m.pt", mlp()), QUICK, samples=[tmp_path / "s.npz"])
    assert (outcome.statuses, set(outcome.warnings)) == ([(None, "ok")], {"no_batch_axis"})


def test_a_bounded_batch_is_not_called_a_fixed_one(profiler, tmp_path):
    bounded = ({0: torch.export.Dim("batch", max=8)},)
    path = export(tmp_path / "m.pt2", mlp(), torch.ones(2, 8), dynamic_shapes=bounded)
    outcome = profiler.run(path, QUICK | {"batch_sizes": [1, 16]})
    assert outcome.statuses == [(1, "ok"), (16, "unsupported")]
    assert "baked-batch" not in outcome.rules


class Mean(nn.Module):
    def forward(self, x):
        return x.mean(0)


class Largest(nn.Module):
    def forward(self, x):
        return x.max()


class FirstFour(nn.Module):
    def forward(self, x):
        return x[:4] * 2


@pytest.mark.parametrize(
    ("model", "last"), [(Mean(), "ok"), (Largest(), "ok"), (FirstFour(), "unsupported")]
)
def test_a_reduction_is_told_from_ignored_rows(profiler, tmp_path, model, last):
    path = trace(tmp_path / "m.pt", model, torch.ones(1, 3))
    outcome = profiler.run(path, QUICK | {"batch_sizes": [1, 2, 4, 64]})
    assert outcome.statuses == [(1, "ok"), (2, "ok"), (4, "ok"), (64, last)]


class FillsRows(nn.Module):
    def forward(self, x):
        out = torch.zeros(x.size(0), 3)
        for row in range(x.size(0)):
            out[row] = x[row] * 2
        return out


def test_an_output_that_grows_does_not_prove_that_the_rows_were_read(profiler, tmp_path):
    path = trace(tmp_path / "m.pt", FillsRows(), torch.ones(1, 3))
    assert profiler.run(path, TWO_SIZES).statuses == [(1, "ok"), (3, "unsupported")]


class NeedsFreshInput(nn.Module):
    def forward(self, x):
        assert bool((x >= 1).all())
        return x.zero_() + 1


def test_every_call_of_a_mutating_model_gets_the_same_input(profiler, tmp_path):
    inputs = [{"shape": [1, 4], "low": 1, "high": 2}]
    path = script(tmp_path / "m.pt", NeedsFreshInput())
    assert profiler.run(path, TWO_SIZES | {"inputs": inputs}).statuses == BOTH


def test_a_model_saved_in_training_mode_runs_in_eval(profiler, tmp_path):
    torch.jit.save(torch.jit.script(nn.BatchNorm1d(4)), tmp_path / "m.pt")
    outcome = profiler.run(tmp_path / "m.pt", TWO_SIZES | {"inputs": [{"shape": [1, 4]}]})
    assert (outcome.statuses, set(outcome.warnings)) == (BOTH, {"training_mode"})


class Greedy(nn.Module):
    def forward(self, x):
        return x + torch.empty(1 if x.size(0) < 4 else 1 << 55)[:1] * 0


@pytest.mark.parametrize("sizes", [None, [1, 2, 4, 8]])
def test_running_out_of_memory_ends_the_sweep_and_keeps_its_points(profiler, tmp_path, sizes):
    config = {
        "inputs": [{"shape": [1, 4]}],
        "batch_sizes": sizes,
        "throughput_cutoff_threshold": None,
    }
    outcome = profiler.run(script(tmp_path / "m.pt", Greedy()), QUICK | config)
    rest = [(8, "out_of_memory")] if sizes else []
    assert outcome.statuses == [(1, "ok"), (2, "ok"), (4, "out_of_memory"), *rest]
    assert outcome.error is None
    assert outcome.report.summary[0].stop_reason == "Batch size 4 ran out of memory."


def test_the_figures_come_from_the_raw_timings(profiler, tmp_path):
    path = trace(tmp_path / "m.pt", mlp(), torch.ones(1, 8))
    config = {
        "max_batch_size": 3,
        "stability_percentage": 100,
        "throughput_cutoff_threshold": None,
    }
    outcome = profiler.run(
        path, config | {"threads": 1, "window_size": 7, "min_trials": 4, "max_trials": 4}
    )
    lines = [
        json.loads(line) for line in (outcome.outputs / "timings.jsonl").read_text().splitlines()
    ]
    assert [line["batch_size"] for line in lines] == [1, 2, 3]
    for point, line in zip(outcome.report.points, lines, strict=True):
        pooled = np.concatenate(line["windows_ms"][1 if point.status == "ok" else 0 :])
        assert point.request_count == len(pooled)
        assert point.std_latency == pytest.approx(pooled.std(), abs=1e-5)
        assert point.throughput == pytest.approx(1000 * point.batch_size / pooled.mean(), rel=1e-3)
        assert point.avg_gpu_clock is None
    assert outcome.report.environment.threads == 1


def test_a_program_that_was_exported_on_a_gpu_runs_on_a_cpu(profiler, tmp_path):
    path = export(tmp_path / "m.pt2", nn.Linear(8, 2), torch.ones(2, 8))
    rewritten(path, {b'"type": "cpu", "index": null': b'"type": "cuda", "index": 1'})
    assert profiler.run(path, QUICK | {"batch_sizes": [2]}).statuses == [(2, "ok")]
