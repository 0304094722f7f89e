"""torchfunc's interface. The examples of its documentation come first in each part."""

import itertools
import sys
import warnings

import numpy as np
import pytest
import torch
from torch import nn

from batchgauge_profiling.torchfunc import (
    Depthwise,
    Inplace,
    TensorCores,
    Timer,
    info,
    installed,
    report,
    seed,
    sizeof,
    tips,
)
from batchgauge_profiling.weights import Weights, count_subnormals, describe_weights
from harness.models.saved import FORMATS, saved_as


def mlp():
    return nn.Sequential(
        nn.Linear(784, 100), nn.ReLU(), nn.Linear(100, 50), nn.ReLU(), nn.Linear(50, 10)
    )


def nested():
    block = nn.Sequential(nn.Conv2d(8, 8, 3, groups=8), nn.BatchNorm2d(8), nn.ReLU(inplace=True))
    return nn.Sequential(nn.Conv2d(3, 8, 1), block, nn.ConvTranspose2d(8, 6, 2, groups=2)).eval()


def quantized(module):
    with warnings.catch_warnings(action="ignore"):
        return torch.ao.quantization.quantize_dynamic(module.eval(), {nn.Linear, nn.LSTM})


@pytest.fixture(params=["eager", "scripted"])
def load(request):
    return lambda module: module if request.param == "eager" else saved_as("scripted", module)


def test_depthwise_example(load):
    model = nn.Sequential(
        nn.Conv1d(64, 64, kernel_size=3, groups=64),
        nn.Conv2d(3, 32, kernel_size=3, groups=1),
        nn.Conv2d(32, 32, kernel_size=3, groups=32),
    )
    assert list(Depthwise().children(load(model))) == [0, 2]
    assert list(Depthwise().modules(load(model))) == [1, 3]


def test_inplace_example(load):
    model = nn.Sequential(
        nn.Conv2d(3, 64, kernel_size=3),
        nn.ReLU(inplace=True),
        nn.Conv2d(64, 64, kernel_size=3),
        nn.ReLU6(inplace=True),
        nn.Conv2d(64, 128, kernel_size=3, groups=32),
    )
    assert list(Inplace().children(load(model))) == [1, 3]
    assert list(Depthwise().children(load(model))) == []


def test_report_example(load):
    model = load(mlp())
    assert report(model) == {
        "torchscript": isinstance(model, torch.jit.ScriptModule),
        "apex": installed("apex"),
        "inplace": [],
        "depthwise": [],
        "tensorcores": {
            "type": {"float": [1, 3, 5], "integer": []},
            "shape": {
                "float": {"inputs": [3, 5], "outputs": [1, 3, 5]},
                "integer": {"inputs": [], "outputs": []},
            },
        },
    }
    assert TensorCores().children(model)["shape"]["float"]["inputs"] == [2, 4]


def test_tips_example_speaks_only_of_what_was_found(load):
    text = tips(load(mlp()))
    assert "[1, 3, 5]" in text
    assert "Tensor Cores" in text
    assert not any(word in text for word in ("Depthwise", "In-place", "Integers", "Apex"))


def test_general_and_specific_tips_can_be_turned_off():
    model = nested()
    general, specific = tips(model, specific=False), tips(model, general=False)
    assert tips(model) == f"{general}\n{specific}"
    assert tips(model, general=False, specific=False) == ""
    assert "torch.compile" in general
    assert "torch.compile" not in tips(saved_as("scripted", model))
    for check in (Depthwise(), Inplace(), TensorCores()):
        assert check.tips(model)
        assert check.tips(model) in specific
        assert check.tips(nn.Linear(8, 16).half()) == ""


def test_apex_is_reported_but_autocast_is_advised(tmp_path, monkeypatch):
    (tmp_path / "apex.py").write_text("raise SystemExit('it must not be run')")
    monkeypatch.syspath_prepend(tmp_path)
    assert report(nn.ReLU())["apex"] is True
    assert "`torch.autocast` has replaced" in tips(nn.ReLU())


@pytest.mark.parametrize("kind", ["scripted", "traced"])
def test_a_loaded_file_gives_the_report_of_its_eager_module(kind):
    model = nested()
    loaded = saved_as(kind, model, torch.randn(2, 3, 8, 8))
    assert report(loaded) == {**report(model), "torchscript": True}
    assert (report(loaded)["depthwise"], report(loaded)["inplace"]) == ([3], [5])
    assert list(Depthwise().children(loaded)) == list(Inplace().children(loaded)) == []
    assert [Depthwise.default_checker(m) for m in loaded.modules()].count(True) == 1


def test_a_frozen_file_shows_its_problems_at_the_root():
    found = report(saved_as("frozen", nested()))
    assert found["depthwise"] == found["inplace"] == [0]
    assert found["tensorcores"]["shape"]["float"] == {"inputs": [0], "outputs": [0]}


def test_an_exported_operator_counts_for_the_nearest_module_that_was_kept():
    loaded = saved_as("exported", nested(), torch.randn(2, 3, 8, 8))
    names, found = [name for name, _ in loaded.named_modules()], report(loaded)
    assert [names[index] for index in found["depthwise"]] == ["1.0"]
    assert [names[index] for index in found["inplace"]] == ["1"]


def test_a_norm_in_training_mode_is_not_in_place_for_counting_its_batches():
    assert report(saved_as("scripted", nn.BatchNorm1d(8)))["inplace"] == []


def test_a_one_channel_convolution_is_not_depthwise(load):
    model = nn.Sequential(nn.Conv2d(1, 8, 3), nn.Conv2d(8, 16, 3, groups=8))
    assert list(Depthwise().children(load(model))) == [1]


def test_custom_checkers_and_attributes_replace_the_defaults(load):
    model = nested()
    model[0].overwrites = True
    is_container = [lambda module: len(list(module.children())) == 3]
    assert list(Depthwise(is_container).modules(load(model))) == [0, 2]
    both = Depthwise([*is_container, Depthwise.default_checker])
    assert list(both.modules(load(model))) == [0, 2, 3]
    assert list(Inplace(("overwrites",)).modules(load(model))) == [1]
    assert list(Inplace("overwrites").modules(load(model))) == [1]


def test_weightless_norms_do_not_crash(load):
    model = nn.Sequential(
        nn.BatchNorm1d(8, affine=False),
        nn.InstanceNorm1d(8),
        nn.LayerNorm(8, elementwise_affine=False),
    )
    assert report(load(model))["tensorcores"]["type"] == {"float": [], "integer": []}


def test_quantized_layers_need_multiples_of_16(load):
    model = load(quantized(nn.Sequential(nn.Linear(8, 16), nn.Linear(16, 24))))
    found = TensorCores().children(model)
    assert found["type"] == {"float": [], "integer": []}
    assert found["shape"]["integer"] == {"inputs": [0], "outputs": [1]}
    recurrent = TensorCores().children(quantized(nn.Sequential(nn.LSTM(16, 24))))
    assert recurrent["shape"]["integer"] == {"inputs": [], "outputs": [0]}


def test_what_is_no_module_is_refused_by_name():
    with pytest.raises(TypeError, match="not str"):
        report("model.pt")


def test_timer_as_a_block_stops_at_its_end():
    with Timer(iter([10, 11, 13, 17, 25]).__next__) as timer:
        assert str(timer) == "1"
        assert timer.checkpoint() == 3
        assert timer.checkpoint() == 4
    assert (timer.time(), timer.time(), timer.checkpoint(), f"{timer:.1f}") == (15, 15, 4, "15.0")


def test_timer_as_a_decorator_times_each_call_afresh():
    @Timer(itertools.count().__next__)
    def answer():
        return 42

    assert [answer(), answer()] == [(42, 1), (42, 1)]


def draw():
    return torch.rand(1).item(), np.random.rand()


def test_seed_as_a_call():
    seed(3)
    first = draw()
    seed(3)
    assert draw() == first != draw()


def test_seed_as_a_block_or_decorator_leaves_the_generators_where_they_were():
    seed(3)
    undisturbed = [draw(), draw(), draw()]
    seed(3)
    assert draw() == undisturbed[0]
    with seed(1):
        inside = draw()
    assert (torch.initial_seed(), draw()) == (3, undisturbed[1])
    seeded = seed(1)(draw)
    assert seeded() == seeded() == inside
    assert draw() == undisturbed[2]


def test_seed_makes_cudnn_deterministic_only_when_asked(monkeypatch):
    cudnn = torch.backends.cudnn
    monkeypatch.setattr(cudnn, "benchmark", True)
    with seed(0):
        assert cudnn.benchmark
    with seed(0, cuda=True):
        assert (cudnn.benchmark, cudnn.deterministic) == (False, True)
    assert (cudnn.benchmark, cudnn.deterministic) == (True, False)


def test_seed_and_general_info_never_ask_about_cuda(monkeypatch):
    for name in ("is_available", "device_count", "_lazy_init"):
        monkeypatch.setattr(torch.cuda, name, lambda: pytest.fail("CUDA was touched"))
    with seed(0):
        assert torch.__version__ in info(cuda=False)


def test_info_has_two_sections():
    assert info() == f"{info(cuda=False)}\n{info(general=False)}"
    assert info(general=False).startswith("CUDA\n")


def test_installed():
    assert installed("torch")
    assert installed("email.mime.audio")
    assert not any(map(installed, ["no_such_module", "no_such.module", "", ".relative"]))


def test_sizeof_example():
    assert sizeof(nn.Linear(20, 20)) == 20 * 4 + 20 * 20 * 4
    assert sizeof(torch.zeros(3, 5, dtype=torch.float16)) == 30
    assert sizeof(torch.eye(100).to_sparse()) == 100 * (4 + 2 * 8)
    assert sizeof("text") == sys.getsizeof("text")


@pytest.mark.parametrize("kind", FORMATS)
def test_weights_are_the_same_in_every_format(kind):
    model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 4)).eval()
    loaded = saved_as(kind, model, torch.randn(2, 8))
    assert describe_weights(loaded) == Weights(212, 848, ["float32"])


@pytest.mark.parametrize("kind", ["scripted", "frozen"])
def test_packed_weights_are_counted(kind):
    model = quantized(nn.Sequential(nn.Linear(8, 16)))
    expected = Weights(8 * 16 + 16, 8 * 16 + 16 * 4, ["qint8", "float32"])
    assert describe_weights(model) == describe_weights(saved_as(kind, model)) == expected


def test_tied_weights_count_once_and_buffers_are_no_parameters(load):
    model = nn.Sequential(nn.Linear(4, 4, False), nn.Linear(4, 4, False), nn.BatchNorm1d(4))
    model[1].weight = model[0].weight
    assert describe_weights(load(model)) == Weights(24, 24 * 4 + 8 * 4 + 8, ["float32"])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_subnormals_are_counted_even_while_the_processor_flushes_them(dtype):
    tiny = torch.finfo(dtype).tiny
    values = torch.tensor(
        [0, -0.0, tiny, tiny / 2, -tiny / 4, 1, torch.inf, torch.nan], dtype=dtype
    )
    torch.set_flush_denormal(True)
    try:
        assert count_subnormals(values) == 2
    finally:
        torch.set_flush_denormal(False)
