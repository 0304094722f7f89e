"""Each awkward upload that gets past the API ends as it should."""

import json

import pytest

from batchgauge.errors import InputError
from batchgauge.packages import inspect_package
from harness.models.networks import QUICK
from tests.support.cases import NAMES, build_case

ALL_MEASURED = [(1, "ok"), (2, "ok"), (4, "ok")]
ONLY_ONE_ROW = [(1, "ok"), (2, "unsupported"), (4, "unsupported")]
REFUSED = {"state_dict", "lfs_pointer", "truncated", "empty_file"}
# name: its warnings, and findings that it must have
PROFILED = {
    "ok_scripted": (set(), {"in-place", "depthwise-conv"}),
    "ok_traced": (set(), {"in-place", "depthwise-conv"}),
    "ok_frozen": (set(), {"in-place", "depthwise-conv"}),
    "zipped_folder": (set(), set()),
    "torchserve_mar": ({"handler_not_run"}, set()),
    "triton_repository": ({"triton_version"}, set()),
    "baked_cuda_device": ({"device_retargeted"}, {"baked-device"}),
    "baked_cpu_device": (set(), {"baked-device"}),
    "batch_not_first": ({"time_first_rnn"}, set()),
    "train_mode_traced": ({"random_outputs"}, {"training-mode"}),
    "mutates_input": ({"input_mutated"}, set()),
    "stateful": ({"stateful_model", "state_drift"}, set()),
    "nan_output": ({"non_finite_outputs"}, set()),
    "denormal_weights": (set(), {"subnormal-weights"}),
    "dict_in_dict_out": (set(), set()),
    "scalar_and_optional": (set(), set()),
    "quantized_dynamic": (set(), set()),
    "prints_each_call": (set(), {"host-sync"}),
}
# name: its error's code, and words of its message or hint
FAILED = {
    "newer_format": ("newer_format", ["version 99", "torch 2."]),
    "optimized_for_inference": ("unloadable_model", ["before optimize_for_inference"]),
    "fixed_image_size": ("model_failed", ["exported with 1x3x16x16"]),
    "missing_custom_op": ("missing_operator", ["torchvision::nms", "Install torchvision"]),
    "no_forward": ("unknown_method", ["method: encode"]),
    "embedding_range": ("inputs_mismatch", ["`segment`", "0..1,"]),
}
PARTLY = {"export_pt2", "baked_batch_error", "baked_batch_silent"}
CONFINED = {"spins_in_forward", "writes_file_on_load"}


@pytest.fixture
def run(profiler, tmp_path):
    def run(name, **changes):
        case = build_case(name, tmp_path)
        config = {**case.config, **QUICK, "timeout_s": 120, **changes}
        return profiler.run(case.path, {k: v for k, v in config.items() if v is not None})

    return run


def test_every_case_has_an_outcome():
    assert set(NAMES) == REFUSED | set(PROFILED) | set(FAILED) | PARTLY | CONFINED


@pytest.mark.parametrize("name", sorted(REFUSED))
def test_never_reaches_a_worker(name, tmp_path):
    with pytest.raises(InputError):
        inspect_package(build_case(name, tmp_path).path)


@pytest.mark.parametrize("name", PROFILED)
def test_profiles(run, name):
    warnings, rules = PROFILED[name]
    outcome = run(name)
    assert outcome.error is None
    assert outcome.statuses == ALL_MEASURED
    assert set(outcome.warnings) == warnings
    assert outcome.rules >= rules
    assert outcome.report.environment.flush_denormal is False
    json.dumps(outcome.report.model_dump(mode="json"), allow_nan=False)


@pytest.mark.parametrize("name", FAILED)
def test_fails_with_the_cure(run, name):
    code, words = FAILED[name]
    error = run(name).error
    assert error.code == code
    assert "Traceback" not in error.message
    for word in words:
        assert word in f"{error.message} {error.hint}"


@pytest.mark.parametrize(
    ("name", "why"), [("baked_batch_error", "is invalid"), ("baked_batch_silent", "last rows")]
)
def test_a_baked_batch_gets_no_throughput_above_one(run, name, why):
    outcome = run(name)
    assert outcome.statuses == ONLY_ONE_ROW
    assert why in outcome.report.points[1].reason
    assert len(outcome.results.models["torchscript"].runners["TorchScriptCPU"].detailed[0]) == 1
    assert "baked-batch" in outcome.rules


@pytest.mark.parametrize("changes", [{}, {"inputs": None, "batch_sizes": None}])
def test_an_exported_program_runs_at_its_own_batch(run, changes):
    outcome = run("export_pt2", **changes)
    assert outcome.statuses == [(1, "unsupported"), (2, "ok"), (4, "unsupported")]
    assert "runs at batch size 2" in outcome.report.points[0].reason


def test_triton_config_gives_the_shapes(run):
    assert run("triton_repository", inputs=None).report.samples == {0: {"x": [1, 8]}}


def test_another_method_can_be_chosen(run):
    outcome = run("no_forward", method="encode")
    assert outcome.statuses == ALL_MEASURED
    assert outcome.report.model.signature == "encode(x: Tensor)"


def test_naming_the_batch_axis_ends_the_rnn_warning(run):
    outcome = run("batch_not_first", batch_dim=1, inputs=[{"name": "x", "shape": [5, 1, 8]}])
    assert (outcome.statuses, outcome.warnings) == (ALL_MEASURED, {})
    assert [5, 1, 8] in outcome.report.layers[0].input_shapes


def test_a_range_cures_non_finite_outputs(run):
    inputs = [{"name": "x", "shape": [1, 8], "low": 0.1, "high": 1}]
    assert run("nan_output", inputs=inputs).warnings == {}


def test_a_wrong_literal_shows_the_models_own_message(run):
    inputs = [{"name": "x", "shape": [1, 8]}, {"name": "rate", "value": 8000}]
    assert (
        "ValueError: only 16 kHz is handled"
        in run("scalar_and_optional", inputs=inputs).error.message
    )


def test_packed_weights_are_counted(run):
    assert run("quantized_dynamic").report.model.parameters == 8 * 16 + 16 + 16 * 4 + 4
