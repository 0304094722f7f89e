"""Files that other tools wrote: Navigator's packages, and other projects' TorchScript."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from batchgauge.errors import InputError
from harness.models.networks import QUICK

NAVIGATOR = Path(__file__).parents[1] / "data" / "navigator"
PUBLIC = os.environ.get("BATCHGAUGE_PUBLIC_MODELS")
needs_public = pytest.mark.skipif(not PUBLIC, reason="BATCHGAUGE_PUBLIC_MODELS is not set")


def outline(value, key=None):
    """The keys, their order and the batch sizes of a result, without its figures."""
    if key in ("batch_size", "status", "samples_data"):
        return value
    if isinstance(value, dict):
        return [(name, outline(item, name)) for name, item in value.items()]
    return [outline(item) for item in value] if isinstance(value, list) else None


@pytest.mark.parametrize("name", ["mlp", "text", "nobatch"])
def test_results_have_navigators_shape(profiler, name):
    sizes = {} if name == "nobatch" else {"batch_sizes": [1, 2, 4, 8]}
    outcome = profiler.run(NAVIGATOR / f"{name}.nav", QUICK | sizes)
    theirs = json.loads((NAVIGATOR / f"{name}.results.json").read_text())
    assert outline(json.loads(outcome.results.model_dump_json())) == outline(theirs)
    assert outcome.warnings == {}


def test_a_nav_keeps_its_stored_batch_sizes(profiler):
    assert profiler.run(NAVIGATOR / "text.nav", QUICK).statuses == [(1, "ok"), (2, "ok")] * 2


def test_samples_are_navigators_dataloader(profiler, tmp_path):
    samples = [tmp_path / "short.npz", tmp_path / "long.npz"]
    for path, length in zip(samples, (4, 40), strict=True):
        np.savez(path, input__1=np.full((3, length), 7), input__0=np.ones((3, length), int))
    outcome = profiler.run(NAVIGATOR / "text.nav", QUICK, samples=samples)
    ours = json.loads(outcome.results.model_dump_json())
    theirs = json.loads((NAVIGATOR / "text.dataloader.results.json").read_text())
    assert ours["samples_data"] == theirs["samples_data"]
    model = "torchscript-script"
    assert outline(ours["models"][model]) == outline(theirs["models"][model])
    batch = outcome.report.summary[0].batches[0]
    latencies = [
        p.avg_latency for p in outcome.report.points if (p.model, p.batch_size) == (model, 1)
    ]
    assert (batch.avg_latency.min, batch.avg_latency.max) == (min(latencies), max(latencies))
    assert batch.avg_latency.avg == pytest.approx(sum(latencies) / 2)


def shapes(*each):
    return {"inputs": [{"shape": shape} for shape in each]}


TWO = shapes([1, 4], [1, 4])
PROFILES = {
    "model_analyzer_add_sub.pt": shapes([1, 16], [1, 16]),
    "tchrs_foo.pt": shapes([1, 1], [1, 1]),
    "tchrs_foo1.pt": TWO,
    "tchrs_foo2.pt": TWO,
    "tchrs_foo3.pt": shapes([1, 4]),
    "tchrs_foo4.pt": {"inputs": [{"name": "x", "value": [1.5, 2.0, 3]}]},
    "tchrs_foo5.pt": {"inputs": [{"name": "xs", "value": ["one", "two"]}]},
    "tchrs_foo8.pt": {
        "method": "generate",
        "inputs": [{"name": f"batch.{key}", "shape": [1, 4]} for key in ("foo", "bar")],
    },
    "torchsharp_exported.method.dat": TWO,
    "torchsharp_func.script.dat": TWO,
    "torchsharp_linrelu.script.dat": shapes([1, 10]),
    "torchsharp_list_out.dat": TWO,
    "torchsharp_scripted.script.dat": shapes([6]) | {"batch_dim": None},
    "torchsharp_tuple_out.dat": TWO,
}


@needs_public
@pytest.mark.parametrize("name", PROFILES)
def test_a_public_file_profiles_once_given_inputs(profiler, name):
    config = QUICK | PROFILES[name]
    if "batch_dim" not in config:
        config["batch_sizes"] = [1, 2]
    outcome = profiler.run(Path(PUBLIC) / name, config)
    assert outcome.error is None
    assert {status for _, status in outcome.statuses} == {"ok"}


@needs_public
@pytest.mark.parametrize(
    ("name", "config", "code", "words"),
    [
        ("tchrs_foo4.pt", {}, "inputs_required", '"x.2", value: 1'),
        ("tchrs_foo6.pt", shapes([1, 4]), "unsupported_output", "class TorchScriptClass"),
        ("tchrs_foo7.pt", {}, "unknown_method", "add_them, make_input_object"),
        ("tchrs_foo7.pt", {"method": "add_them"}, "inputs_required", "cannot describe"),
        ("tchrs_foo8.pt", {"method": "generate"}, "inputs_required", '"batch.foo"'),
        ("torchsharp_linrelu.script.dat", {}, "inputs_required", "shape: [1, 10]"),
    ],
)
def test_a_public_file_says_what_it_needs(profiler, name, config, code, words):
    error = profiler.run(Path(PUBLIC) / name, config).error
    assert error.code == code
    assert words in f"{error.message} {error.hint}"


@needs_public
def test_the_legacy_format_is_named(profiler):
    with pytest.raises(InputError, match="legacy"):
        profiler.run(Path(PUBLIC) / "tchrs_foo1_first.pt")


@needs_public
def test_an_old_nav_runs_its_own_onnx_model(profiler):
    outcome = profiler.run(Path(PUBLIC) / "navigator_torch_identity.nav", QUICK)
    assert {(run.model, run.status) for run in outcome.report.runners} == {
        ("torchscript-script", "OK"),
        ("torchscript-trace", "OK"),
        ("onnx", "OK"),
    }
    assert outcome.statuses == [(1, "ok"), (8, "ok"), (16, "ok")] * 3
    onnx = outcome.report.runners[-1]
    assert (onnx.output_error, onnx.conversion_time_ms) == (0, None)
