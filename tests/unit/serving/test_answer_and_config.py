"""From a proof to the report, its sentence and Triton's config."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from batchgauge.config.load import parse_config
from batchgauge.config.runners import RUNNERS
from batchgauge.config.schema import ExportOptions, ServingOptions
from batchgauge.errors import InputError
from batchgauge.render.serving_answer import serving_answer as answer
from batchgauge.serving import ServingPlan
from batchgauge_profiling.fixes.base import Recipe
from batchgauge_profiling.formats.base import ModelFile
from batchgauge_profiling.inputs.plan import Sample, TensorPlan
from batchgauge_profiling.runtimes import runtime_of
from batchgauge_profiling.runtimes.base import Variant
from batchgauge_profiling.serving.answer import summarise
from batchgauge_profiling.serving.costs import Costs
from batchgauge_profiling.serving.proof import Proof, Run
from batchgauge_profiling.serving.search import Goal
from batchgauge_profiling.serving.simulator import Setting
from batchgauge_profiling.serving.traffic import Batcher, Mix
from batchgauge_profiling.serving.triton.config import Endpoint, Tensor, config_text, model_name
from batchgauge_profiling.serving.triton.python_model import model_script
from batchgauge_profiling.serving.workload import request_mix
from tests.support.triton import checked_config

PLAN = ServingPlan(
    runner="OnnxCPU", max_batch_size=8, max_queue_delay_ms=2.5, instances=2, threads=1
)
SETTING = Setting(Costs((1, 8), np.array([[0.01, 0.02]])), Batcher(8))
RUN = Run(250, 1000, 0.02, 0.044, 0.041, 0.048)
PROVEN = Proof(SETTING, 250, [RUN], RUN)


def serving(proof, limit_ms=50, **options):
    options = ServingOptions(max_p99_latency_ms=limit_ms, **options)
    return summarise(options, Goal(limit_ms / 1000, Mix()), PLAN, proof, [])


def test_the_sentence_gives_the_rate_the_settings_the_replicas_and_the_cost():
    assert answer(serving(PROVEN, request_rate=600, price_per_hour=0.72)) == (
        "one replica serves 250 requests/s at a measured p99 of 44.0 ms (limit 50 ms), on OnnxCPU, "
        "2 instances of 1 thread, batches of up to 8 and a wait of up to 2.5 ms; 600 requests/s "
        "need 3 replicas; a million requests cost 1.00; the network and the server's own overhead "
        "are not counted"
    )


def test_without_a_rate_the_cost_is_that_of_a_full_replica():
    found = serving(PROVEN, price_per_hour=0.9)
    assert (found.replicas, found.cost_per_million) == (None, pytest.approx(1))
    assert serving(PROVEN, request_rate=250).replicas == 1


def test_the_curve_rises_and_marks_what_was_measured():
    curve = serving(PROVEN).curve
    assert [p.request_rate for p in curve if p.source == "measured"] == [250]
    simulated = [p.p99_latency_ms for p in curve if p.source == "simulated"]
    assert len(simulated) >= 6 and simulated == sorted(simulated)


def test_what_was_not_proved_is_never_called_measured():
    assert "(simulated only)" in answer(serving(Proof(SETTING, 250, [], unproven="No time.")))
    unmet = serving(Proof(SETTING, 0, []), 5, request_rate=10, price_per_hour=1)
    assert (unmet.replicas, unmet.cost_per_million, unmet.measured_p99_latency_ms) == (None,) * 3
    assert "the least limit that can be met is 10.0 ms" in answer(unmet)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"request_rate": 5}, "max_p99_latency_ms"),
        ({"max_p99_latency_ms": 0}, "max_p99_latency_ms"),
        ({"max_p99_latency_ms": 5, "request_rate": -1}, "request_rate"),
        ({"max_p99_latency_ms": 5, "weights": [0, 0]}, "above 0"),
        ({"max_p99_latency_ms": 5, "rate": 1}, "rate"),
    ],
)
def test_a_bad_config_names_its_key(options, cause):
    with pytest.raises(InputError, match=cause):
        parse_config({"serving": options})


def of_lengths(*lengths):
    plans = (TensorPlan("ids", (1, length), torch.int64, batch_axis=0) for length in lengths)
    return [Sample(index, (plan,), {}, {}) for index, plan in enumerate(plans)]


def test_samples_of_one_shape_share_their_weights():
    samples, mix = request_mix(of_lengths(64, 16, 64, 512), [1, 6, 1, 0])
    assert [sample.id for sample in samples] == [1, 0] and mix.shares == pytest.approx((0.75, 0.25))


def test_many_lengths_are_rounded_up_to_a_few():
    _, mix = request_mix(of_lengths(*range(1, 101)), None)
    lengths = [sizes[1] for sizes in mix.sizes]
    assert len(lengths) == 8 and lengths[-1] == 100 and 50.5 < np.dot(lengths, mix.shares) < 60


NAMES = st.text(st.characters(exclude_categories=["Cs"]), min_size=1, max_size=12)
SHAPES = st.lists(st.integers(-1, 9), max_size=3).map(tuple)


@given(NAMES, SHAPES, st.sampled_from([0, 1, 8]), st.sampled_from(list(RUNNERS.values())))
def test_any_name_and_shape_gives_a_config_that_triton_accepts(name, dims, largest, runner):
    tensor = Tensor(name, "float16", (-1,) * (largest > 0) + dims)
    endpoint = Endpoint("onnxruntime", (tensor,), (tensor,), True)
    plan = PLAN.model_copy(update={"max_batch_size": largest})
    text = config_text(
        model_name(name), endpoint, plan, Recipe(runner), ExportOptions(optimization="basic")
    )
    config = checked_config(text)
    assert (config.input[0].name, config.max_batch_size) == (name, largest)
    assert config.name.isascii() and not {".", "/"} & set(config.name)
    assert config.dynamic_batching.max_queue_delay_microseconds == (2500 if largest > 1 else 0)


def test_the_check_refuses_what_the_protobuf_alone_accepts():
    endpoint = Endpoint("python", *[(Tensor("x", "int64", (-1, 4)),)] * 2, True)
    text = config_text("m", endpoint, PLAN, Recipe(RUNNERS["OnnxCPU"]), ExportOptions())
    checked_config(text)
    for good, bad in [("size: 8", "size: -4"), ("[4]", "[0]"), ("count: 2", "count: 0")]:
        with pytest.raises(AssertionError):
            checked_config(text.replace(good, bad))


def python_model(recipe):
    variant = Variant(recipe, ModelFile(Path("m"), recipe.runner.format))
    endpoint = Endpoint("python", *[(Tensor("ids", "int64", (-1, 4)),)] * 2, True)
    return model_script(variant, endpoint, of_lengths(4)[0], "m", [1, 2])


@pytest.mark.parametrize("runner", RUNNERS.values(), ids=RUNNERS)
def test_every_runner_can_be_written_for_triton(runner):
    if runtime_of(runner).triton_backend(Recipe(runner)) != "onnxruntime":
        script = python_model(Recipe(runner))
        assert "    model = " in script and compile(script, "model.py", "exec")


@pytest.mark.parametrize("mode", ["max-autotune", "reduce-overhead"])
def test_a_compiled_model_is_served_in_the_mode_that_was_measured(mode):
    fix = SimpleNamespace(sets=mode, precision=lambda: None)
    script = python_model(Recipe(RUNNERS["TorchCompileCUDA"], (fix,)))
    assert f"model = torch.compile(model, mode={mode!r})" in script


def test_tensorrt_comes_before_cuda_among_the_accelerators():
    endpoint = Endpoint("onnxruntime", *[(Tensor("x", "int64", (-1, 4)),)] * 2, True)
    text = config_text("m", endpoint, PLAN, Recipe(RUNNERS["OnnxTensorRT"]), ExportOptions())
    found = checked_config(text).optimization.execution_accelerators.gpu_execution_accelerator
    assert [(each.name, dict(each.parameters)) for each in found] == [
        ("tensorrt", {"precision_mode": "FP32"}),
        ("cuda", {"use_tf32": "0"}),
    ]
