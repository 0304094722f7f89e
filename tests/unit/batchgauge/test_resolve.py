"""A config against its package."""

import pytest

from batchgauge.config.load import parse_config
from batchgauge.config.resolve import plan_runs, resolve_config
from batchgauge.errors import InputError, LimitError
from batchgauge.limits import Limits
from batchgauge.packages import Package, PackedModel

SCRIPT = Package("torchscript", (PackedModel("torchscript", "torchscript"),))
QUANTIZED = Package("torchscript", (PackedModel("torchscript", "torchscript", quantized=True),))
UNBATCHED = Package("nav", SCRIPT.models, {"batch_dim": None})
NAV = Package(
    "nav",
    (
        PackedModel("torchscript-script", "torchscript", "a.pt"),
        PackedModel("torchscript-trace", "torchscript", "b.pt"),
        PackedModel("onnx", "onnx", "c.onnx"),
    ),
    {"batch_sizes": [1, 8], "window_size": 50, "min_trials": 8, "max_trials": 20},
)


def resolve(text="", package=SCRIPT, **options):
    options = {"filename": "model.pt", "default_device": "cuda"} | options
    config = resolve_config(parse_config(text), package, **options)
    elsewhere = options | {"filename": "other.pt", "default_device": "cpu"}
    again = resolve_config(parse_config(config.model_dump_json()), package, **elsewhere)
    assert again.model_dump() == config.model_dump()
    return config


@pytest.mark.parametrize(
    ("text", "package", "runners"),
    [
        ("", SCRIPT, ["TorchScriptCUDA"]),
        ("target_device: cpu", QUANTIZED, ["TorchScriptCPU"]),
        ("runners: [OnnxCPU]", SCRIPT, ["OnnxCPU"]),
        ("target_formats: [pt2, onnx]", SCRIPT, ["TorchExportedProgramCUDA", "OnnxCUDA"]),
        ("", NAV, ["TorchScriptCUDA", "OnnxCUDA"]),
        ("dtype: bf16", NAV, ["TorchScriptCUDA"]),
    ],
)
def test_runners_and_device(text, package, runners):
    config = resolve(text, package)
    assert config.runners == runners
    assert config.target_device == ("cpu" if runners[0].endswith("CPU") else "cuda")


def test_a_runner_takes_every_model_of_its_format_or_converts_the_first():
    runs = plan_runs(resolve("runners: [TorchScriptCPU, OnnxCPU, TorchCompileCPU]", NAV), NAV)
    assert [(run.model, run.source.member) for run in runs] == [
        ("torchscript-script", "a.pt"),
        ("torchscript-trace", "b.pt"),
        ("onnx", "c.onnx"),
        ("torch-exportedprogram", "a.pt"),
    ]


@pytest.mark.parametrize(
    ("filename", "name"),
    [("C:\\out\\net.pt", "net.pt"), ("", "model"), ("a\0\udc80", "a\\x00\\udc80")],
)
def test_the_default_name(filename, name):
    assert resolve(filename=filename).name == name


def test_a_given_key_beats_a_stored_one_and_those_that_it_contradicts():
    stored = resolve("", NAV)
    assert (stored.batch_sizes, stored.window_size, stored.min_trials) == ([1, 8], 50, 8)
    given = resolve("{window_size: 25, max_batch_size: 4, max_trials: 5}", NAV)
    assert (given.batch_sizes, given.max_batch_size, given.window_size) == (None, 4, 25)
    assert (given.min_trials, given.max_trials) == (3, 5)
    assert resolve("batch_dim: null", NAV).batch_sizes is None


@pytest.mark.parametrize(
    ("text", "has_baseline", "sizes"),
    [
        ("target_device: cpu", True, [1]),
        ("target_device: cuda", True, None),
        ("gate: {min_throughput: 1}", False, [1]),
        ("baseline: {job: a}\nmax_batch_size: 6", False, [1, 2, 4, 6]),
        ("max_batch_size: 4", True, [1, 2, 4]),
        ("batch_dim: null", True, None),
    ],
)
def test_a_gated_job_has_fixed_sizes(text, has_baseline, sizes):
    config = resolve(text, has_baseline=has_baseline)
    assert config.is_gated(has_baseline=has_baseline)
    assert (config.batch_sizes, config.max_batch_size) == (sizes, None)


def test_a_slowdown_limit_asks_for_a_baseline_and_resolving_again_keeps_that():
    for text, asked in (("gate: {max_slowdown_percent: 5}", True), ("", False)):
        config = resolve(text)
        assert config.gate.require_baseline == asked
        assert resolve(config.model_dump_json()) == config


def test_the_batch_axis_gets_a_size():
    config = resolve("inputs: [{shape: -1x8}, {shape: [5, batch], batch_dim: 1}, {shape: []}]")
    assert [spec.shape for spec in config.inputs] == [[1, 8], [5, 1], []]
    assert [spec.batch_axis(0) for spec in config.inputs] == [0, 1, None]


@pytest.mark.parametrize(
    ("text", "package", "words"),
    [
        ("runners: [OnnxCPU, OnnxCUDA]", SCRIPT, "one device"),
        ("runners: [OnnxCPU]\ntarget_device: cuda", SCRIPT, "`target_device` is cuda"),
        ("runners: [OnnxCPU]\ntarget_formats: [torchscript]", SCRIPT, "lacks"),
        ("runners: [OnnxCPU]\ntarget_formats: [onnx, torchscript]", SCRIPT, "Add TorchScriptCPU"),
        ("runners: [OnnxCPU]\ndtype: fp16", SCRIPT, "OnnxCPU can't run with `dtype: float16`"),
        ("target_formats: [onnx]\nautocast: true", SCRIPT, "autocast"),
        ("", QUANTIZED, "target_device: cpu"),
        ("target_device: cpu\ndtype: fp16", QUANTIZED, "quantized"),
        ("baseline: {branch: main}", SCRIPT, "explicit `name`"),
        ("inputs: [{name: x, shape: [1, seq]}]", SCRIPT, "dims: {seq"),
        ("inputs: [{shape: [1, -1]}]", SCRIPT, "Axis 1"),
        ("inputs: [{shape: [seq, 1]}]\ndims: {seq: 4}", SCRIPT, "batch axis"),
        ("inputs: [{shape: [4]}]\nbatch_dim: 1", SCRIPT, "`batch_dim` is 1"),
        ("dims: {seq: 4}", SCRIPT, "no shape"),
        ("batch_sizes: [1, 2]", UNBATCHED, "needs a batch axis"),
    ],
)
def test_what_cannot_work_is_refused(text, package, words):
    with pytest.raises(InputError) as caught:
        resolve(text, package)
    assert words in str(caught.value)


def test_samples_exclude_dims():
    with pytest.raises(InputError, match="`samples` and `dims`"):
        resolve("inputs: [{shape: [1, s]}]\ndims: {s: 4}", sample_count=1)


def test_limits():
    text = "inputs: [{shape: [1, a, b]}]\ndims: {a: '1,2', b: '1,2,3'}\nmax_batch_size: 3"
    resolve(text, NAV, limits=Limits(max_points=54))
    with pytest.raises(LimitError, match=r"54 points.*max_points"):
        resolve(text, NAV, limits=Limits(max_points=53))
    with pytest.raises(LimitError, match="max_timeout_s"):
        resolve("timeout_s: 86401")
    assert resolve(limits=Limits(max_timeout_s=60)).timeout_s == 60
