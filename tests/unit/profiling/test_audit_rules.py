"""Each rule on a model that triggers it and on its mended twin, for devices that are only data."""

import math
import re
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from batchgauge_profiling.audit.evidence import Evidence, Hardware
from batchgauge_profiling.audit.findings import find
from batchgauge_profiling.audit.rules import RULES
from batchgauge_profiling.graph import read_graph
from batchgauge_profiling.graph.ops import Graph, Op, Place, TensorInfo
from harness.models.saved import saved_as

CPU, PASCAL, VOLTA, AMPERE = Hardware(), Hardware((6, 1)), Hardware((7, 0)), Hardware((8, 0))


def linear(inputs=64, outputs=64, dtype="float32", index=0):
    weight = TensorInfo((outputs, inputs), dtype)
    place = Place(f"fc{index}", "Linear", f"net.py:{index}")
    return Op(index, "aten::linear", place.module, place, {"weight": weight})


def conv(inputs=64, outputs=64, groups=1, last=False, index=0):
    weight = TensorInfo((outputs, inputs // groups, 3, 3), channels_last=last)
    return Op(index, "aten::conv2d", f"conv{index}", arguments={"weight": weight, "groups": groups})


def given(*ops, device=CPU, **more):
    return Evidence(Graph(ops), device, **more)


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def run(model, *shape, kind="traced", dtype=torch.float32, **more):
    example = torch.randn(shape or (2, 8), dtype=dtype)
    module = model if isinstance(model, nn.Module) else Calls(model).eval()
    with torch.no_grad():
        graph = read_graph(saved_as(kind, module, example)).observe([example], {})
    return Evidence(graph, batch_size=len(example), **more)


def conv_then(*layers):
    return run(nn.Sequential(nn.Conv2d(4, 4, 3), *layers).eval(), 2, 4, 6, 6)


def tanh_gelu(x):
    return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def chain(length, width):
    return run(nn.Sequential(*(nn.Tanh() for _ in range(length))), 2, width)


class Forks(nn.Module):
    """The convolution's output is needed without the norm too."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4)

    def forward(self, x):
        y = self.conv(x)
        return self.norm(y), y


class Branches(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


class ReadsItem(nn.Module):
    def forward(self, x):
        return x * x.max().item()


class BranchesOnShape(nn.Module):
    def forward(self, x):
        return x if x.size(0) > 1 else -x


class Fills(nn.Module):
    def forward(self, x):
        return x + torch.ones(8, device=x.device)


# For each rule: what triggers it, and what comes close but must not.
EXAMPLES = {
    "training-mode": (
        [
            lambda: run(nn.Dropout(0.5)),
            lambda: run(nn.BatchNorm1d(8)),
            lambda: run(nn.LSTM(8, 8, 2, dropout=0.5)),
            lambda: run(lambda x: F.dropout(x, 0.1), kind="exported"),
        ],
        [
            lambda: run(nn.Dropout(0.5).eval()),
            lambda: run(nn.Dropout(0.0)),
            lambda: run(nn.BatchNorm1d(8, track_running_stats=False).eval()),
        ],
    ),
    "baked-batch": (
        [lambda: run(lambda x: x.view(len(x), 2, 4)), lambda: given(batch_limit="It was fixed.")],
        [
            lambda: run(lambda x: x.view(x.size(0), 2, 4)),
            lambda: run(lambda x: x.view(-1, 2, 4)),
            lambda: run(lambda x: x.view(x.size(0), 2, 4), kind="exported"),
        ],
    ),
    "baked-device": (
        [lambda: run(Fills()), lambda: given(retargeted=["cuda:0"])],
        [lambda: run(Fills(), kind="scripted")],
    ),
    "half-precision": (
        [
            lambda: given(linear(), device=VOLTA),
            lambda: given(conv(), device=Hardware(cpu_bfloat16=True)),
        ],
        [
            lambda: given(linear(), device=CPU),
            lambda: given(linear(), device=PASCAL),
            lambda: given(linear(dtype="bfloat16"), device=AMPERE),
            lambda: given(replace(linear(), outputs=(TensorInfo((1,), "float16"),)), device=AMPERE),
        ],
    ),
    "tf32-off": (
        [
            lambda: given(linear(), device=AMPERE),
            lambda: given(conv(), device=replace(AMPERE, tf32_convolution=False)),
        ],
        [
            lambda: given(linear(), device=replace(AMPERE, tf32_matmul=True)),
            lambda: given(conv(), device=AMPERE),
            lambda: given(linear(), device=VOLTA),
            lambda: given(linear(dtype="float16"), device=AMPERE),
        ],
    ),
    "tensor-core-shape": (
        [
            lambda: given(conv(inputs=3), device=AMPERE),
            lambda: given(conv(64, 64, groups=32), device=AMPERE),
            lambda: run(lambda x: x @ x.transpose(1, 2), 2, 5, 8, device=AMPERE),
        ],
        [
            lambda: given(linear(12, 20), device=AMPERE),
            lambda: given(linear(10), device=VOLTA),
            lambda: given(linear(10, dtype="float16"), device=CPU),
            lambda: given(conv(6, 6, groups=6), device=AMPERE),
        ],
    ),
    "float64": (
        [
            lambda: run(nn.Linear(8, 8).double(), dtype=torch.float64),
            lambda: run(lambda x: x.double()),
        ],
        [lambda: run(lambda x: x * 0.5 / x.size(1) ** 0.5)],
    ),
    "subnormal-weights": (
        [lambda: given(linear(), subnormals={0: 100})],
        [lambda: given(linear(), subnormals={0: 0})],
    ),
    "apex": ([lambda: given(apex=True)], [given]),
    "conv-bn-fold": (
        [lambda: conv_then(nn.BatchNorm2d(4)), lambda: conv_then(nn.BatchNorm2d(4, affine=False))],
        [
            lambda: conv_then(nn.ReLU(), nn.BatchNorm2d(4)),
            lambda: conv_then(nn.BatchNorm2d(4, track_running_stats=False)),
            lambda: run(Forks().eval(), 2, 4, 6, 6),
        ],
    ),
    "channels-last": (
        [conv_then, lambda: given(conv(), device=AMPERE)],
        [
            lambda: run(nn.Conv2d(4, 4, 3).to(memory_format=torch.channels_last), 2, 4, 6, 6),
            lambda: run(nn.Conv1d(4, 4, 3), 2, 4, 6),
            lambda: given(conv(), device=PASCAL),
        ],
    ),
    "depthwise-conv": (
        [lambda: given(conv(8, 16, groups=8))],
        [lambda: given(conv(1, 8)), lambda: given(conv(8, 8, groups=4))],
    ),
    "unfused-attention": (
        [
            lambda: run(lambda x: (x @ x.mT / 8 + 1).softmax(-1) @ x, 2, 4, 8),
            lambda: run(lambda x: torch.einsum("ik,jk->ij", x, x).softmax(-1) @ x),
        ],
        [
            lambda: run(lambda x: F.scaled_dot_product_attention(x, x, x), 2, 4, 8),
            lambda: run(nn.Sequential(nn.Linear(8, 8), nn.Softmax(-1), nn.Linear(8, 8))),
        ],
    ),
    "unfused-gelu": (
        [
            lambda: run(lambda x: x * 0.5 * (1 + torch.erf(x / math.sqrt(2)))),
            lambda: run(tanh_gelu),
            lambda: run(lambda x: 0.5 * x * (1 + torch.tanh(x * 0.79788 * (1 + 0.044715 * x * x)))),
        ],
        [lambda: run(nn.GELU()), lambda: run(lambda x: x * (1 + x.tanh())), lambda: run(torch.erf)],
    ),
    "in-place": ([lambda: run(nn.ReLU(inplace=True))], [lambda: run(nn.ReLU())]),
    "host-sync": (
        [
            lambda: run(Branches(), kind="scripted"),
            lambda: run(ReadsItem(), kind="scripted"),
            lambda: run(ReadsItem(), kind="exported"),
            lambda: run(torch.nonzero),
            lambda: run(lambda x: x[x > 0]),
        ],
        [
            lambda: run(BranchesOnShape(), kind="scripted"),
            lambda: run(lambda x: x.view(x.size(0) * 2, x.size(1) // 2)),
            lambda: run(lambda x: torch.where(x > 0, x, -x)),
        ],
    ),
    "launch-bound": (
        [lambda: given(device=AMPERE, busy_ms=0.2, latency_ms=1.0), lambda: chain(50, 8)],
        [
            lambda: given(device=AMPERE, busy_ms=0.9, latency_ms=1.0),
            lambda: given(device=AMPERE, latency_ms=1.0),
            lambda: chain(50, 20_000),
            lambda: chain(3, 8),
        ],
    ),
}


def examples(side):
    return [
        pytest.param(rule, build, id=f"{rule}-{number}")
        for rule in RULES
        for number, build in enumerate(EXAMPLES[rule][side])
    ]


def finding(rule, evidence):
    return next((found for found in find(evidence) if found.rule == rule), None)


@pytest.mark.parametrize(("rule", "build"), examples(0))
def test_a_rule_fires(rule, build):
    found = finding(rule, build())
    assert found.count == 1
    assert found.message.endswith(".")
    assert len(found.fix.split(". ")[0]) <= 70, "a job's headline quotes the first sentence"


@pytest.mark.parametrize(("rule", "build"), examples(1))
def test_a_rule_stays_silent(rule, build):
    assert finding(rule, build()) is None


@pytest.mark.parametrize(("dtype", "padded"), [("float32", 20), ("float16", 24), ("int8", 32)])
def test_the_size_to_pad_to_follows_the_dtype(dtype, padded):
    found = finding("tensor-core-shape", given(linear(64, 18, dtype), device=AMPERE))
    assert f"outputs from 18 to {padded} in `fc0`" in found.fix
    assert "inputs" not in found.fix


def test_severity_depends_on_the_device_and_the_layout():
    def severity(rule, *ops, **more):
        return finding(rule, given(*ops, op_ms={0: 1.0}, **more)).severity

    item, depthwise = Op(0, "aten::item", "item#1"), conv(8, 8, groups=8)
    assert (severity("host-sync", item), severity("host-sync", item, device=VOLTA)) == (
        "low",
        "high",
    )
    assert severity("depthwise-conv", depthwise) == "high"
    assert severity("depthwise-conv", conv(8, 8, groups=8, last=True)) == "info"
    assert severity("subnormal-weights", linear(), subnormals={0: 100}) == "high"
    assert severity("subnormal-weights", linear(), subnormals={0: 1}) == "info"
    assert severity("subnormal-weights", linear(), subnormals={0: 100}, device=VOLTA) == "info"


def test_repeats_are_folded_and_ranked_by_their_likely_gain():
    ops = [
        conv(index=0),
        linear(index=1),
        linear(index=2),
        linear(10, index=3),
        Op(4, "aten::relu_", "act", in_place=True),
    ]
    op_ms = {0: 1.0, 1: 1.0, 2: 2.9, 3: 0.1, 4: 5.0}
    findings = find(given(*ops, device=AMPERE, op_ms=op_ms))
    assert [(f.rule, f.severity, f.count, round(f.share, 3)) for f in findings] == [
        ("half-precision", "high", 4, 0.5),
        ("tf32-off", "high", 3, 0.4),
        ("channels-last", "low", 1, 0.1),
        ("tensor-core-shape", "low", 1, 0.01),
        ("in-place", "info", 1, 0.5),
    ]
    assert (findings[1].layers, findings[1].source) == (["fc1", "fc2", "fc3"], "net.py:2")


def test_the_manual_lists_every_rule():
    page = (Path(__file__).parents[3] / "docs" / "audit.md").read_text()
    rules = page.partition("## Rules")[2].partition("\n## ")[0]
    assert re.findall(r"^\| `([a-z0-9-]+)` \|", rules, re.MULTILINE) == list(RULES)
