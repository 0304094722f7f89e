"""The audit and the layer pass on real files of every kind."""

import inspect
import json
import math
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from batchgauge_profiling.audit.rules import RULES
from batchgauge_profiling.audit.run import ModelCall, run_audit
from batchgauge_profiling.graph import reader as reading
from batchgauge_profiling.layers import open_timer
from batchgauge_profiling.weights import describe_weights
from harness.models.saved import FORMATS, analysed, counts, saved_as
from tests.support.cases import build_case


class Troubled(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.ReLU(inplace=True)) for _ in range(2)
        )
        self.kernel = nn.Parameter(torch.randn(8, 1, 3, 3))
        self.head = nn.Linear(16, 10)
        self.head.weight.data[0] = 1e-39

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        x = F.relu(F.conv2d(x, self.kernel, groups=8), inplace=True).flatten(2)
        x = (x @ x.transpose(1, 2) / math.sqrt(x.size(-1))).softmax(-1) @ x
        x = x * 0.5 * (1.0 + torch.erf(x / math.sqrt(2.0)))
        return self.head(F.dropout(x, 0.1)).double(), x.nonzero()


@pytest.fixture(scope="module")
def troubled():
    model, image = Troubled().eval(), torch.randn(2, 8, 6, 6)
    return {kind: analysed(kind, model, image) for kind in FORMATS}


@pytest.mark.parametrize("kind", FORMATS)
def test_one_network_saved_four_ways_gives_the_same_findings(troubled, kind):
    assert counts(troubled[kind]) == {
        "channels-last": 3,
        "depthwise-conv": 1,
        "float64": 1,
        "host-sync": 1,
        "in-place": 3,
        "subnormal-weights": 1,
        "training-mode": 1,
        "unfused-attention": 1,
        "unfused-gelu": 1,
    }
    audit = troubled[kind].audit
    assert audit.torchscript == (kind != "exported")
    assert all(finding.rule in audit.tips for finding in audit.findings)


@pytest.mark.parametrize("kind", FORMATS)
def test_layers_have_unique_paths_times_and_flops(troubled, kind):
    layers, whole = troubled[kind].layers, troubled[kind].layer_pass
    convolutions, attention, head = 2 * 72 * 8 * 72 + 256 * 9, 2 * 128 * 16, 160 * 16
    assert sum(layer.flops for layer in layers) == whole.flops
    assert whole.flops == 2 * (convolutions + attention + head)
    assert whole.flops_per_s == pytest.approx(whole.flops / whole.time_ms * 1000)
    assert len({layer.path for layer in layers}) == len(layers)
    assert sum(layer.share for layer in layers) == pytest.approx(1)
    for layer in layers:
        assert 0 < layer.time_ms == pytest.approx(sum(op.time_ms for op in layer.operators))


@pytest.mark.parametrize("kind", ["scripted", "traced", "exported"])
def test_a_layer_has_its_full_path_and_the_users_line(troubled, kind):
    lines, first = inspect.getsourcelines(Troubled)
    line = first + next(i for i, text in enumerate(lines) if "x = block(x)" in text)
    layer = troubled[kind].layers[2]
    assert (layer.path, layer.type, layer.source) == ("blocks.1.0", "Conv2d", f"{__file__}:{line}")
    assert layer.input_shapes == layer.output_shapes == [[2, 8, 6, 6]]
    assert layer.operators[0].input_shapes == [[2, 8, 6, 6], [8, 8, 3, 3], [8]]


def test_operators_stand_in_where_a_file_keeps_no_names(troubled):
    paths = [layer.path for layer in troubled["frozen"].layers]
    assert paths[:6] == ["conv#1", "relu#1", "conv#2", "relu#2", "conv#3", "relu#3"]


def test_freezing_is_the_fix_for_a_foldable_norm():
    model = nn.Sequential(nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4)).eval()
    found = {kind: counts(analysed(kind, model, torch.randn(2, 4, 6, 6))) for kind in FORMATS}
    assert [found[kind].get("conv-bn-fold") for kind in FORMATS] == [1, 1, None, 1]


def analyse_case(name, folder):
    case = build_case(name, folder)
    module = torch.jit.load(case.path).eval()
    example = torch.randn(case.config["inputs"][0]["shape"])
    analysis = run_audit(ModelCall(module, args=[example], batch_size=1))
    assert analysis.warnings == []
    return module, analysis


@pytest.mark.parametrize("name", ["ok_scripted", "ok_traced", "ok_frozen"])
def test_the_control_network_audits_the_same_in_every_file(name, tmp_path):
    _, analysis = analyse_case(name, tmp_path)
    stem, act, depthwise, head = (0, 0, 0, 0) if name == "ok_frozen" else (1, 2, 3, 4)
    audit = analysis.audit
    assert (audit.inplace, audit.depthwise) == ([act], [depthwise])
    assert audit.tensorcores.type.float == sorted({stem, depthwise, head})
    assert audit.tensorcores.shape.float.model_dump() == {"inputs": [stem], "outputs": [head]}
    assert counts(analysis) == {"channels-last": 2, "depthwise-conv": 1, "in-place": 1}


@pytest.mark.parametrize(
    ("name", "rule", "words"),
    [
        ("baked_cpu_device", "baked-device", "`cpu`"),
        ("baked_batch_error", "baked-batch", "[1, 2, 4]"),
        ("train_mode_traced", "training-mode", "trace or export again"),
        ("denormal_weights", "subnormal-weights", "576 subnormal"),
        ("prints_each_call", "host-sync", "printing"),
    ],
)
def test_an_awkward_upload_is_flagged(name, rule, words, tmp_path):
    _, analysis = analyse_case(name, tmp_path)
    (finding,) = (finding for finding in analysis.audit.findings if finding.rule == rule)
    assert words in finding.message + finding.fix
    assert "cases.py:" in finding.source
    assert set(finding.layers) <= {layer.path for layer in analysis.layers}
    assert 0 < finding.share <= 1


@pytest.mark.filterwarnings("ignore:.*quantize")
def test_quantized_layers_are_sized_and_counted(tmp_path):
    module, analysis = analyse_case("quantized_dynamic", tmp_path)
    assert describe_weights(module).parameters == 212
    assert analysis.layer_pass.flops == 2 * (8 * 16 + 16 * 4)
    assert analysis.audit.tensorcores.shape.integer.inputs == [1]


class Products(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.ConvTranspose1d(6, 4, 3, stride=2, groups=2)
        self.same = nn.Conv1d(4, 4, 3, padding="same", dilation=2)
        self.cell = nn.GRUCell(11, 7)
        self.weight = nn.Parameter(torch.randn(7, 3))

    def forward(self, x):
        y = self.same(self.up(x))
        pairs = torch.einsum("bik,bjk->bij", y, y)
        hidden = self.cell(y[:, 0])
        return (
            torch.baddbmm(pairs, pairs, pairs),
            torch.addmm(self.weight[0], hidden, self.weight),
            torch.tensordot(y, y, ([1, 2], [1, 2])),
            torch.einsum("...k,kj", hidden, self.weight),
        )


@pytest.mark.parametrize("kind", FORMATS)
def test_flops_agree_with_torchs_counter(kind):
    model, signal = Products().eval(), torch.randn(2, 6, 5)
    with FlopCounterMode(display=False) as counter:
        model(signal)
    assert analysed(kind, model, signal).layer_pass.flops == counter.get_total_flops()


@pytest.mark.parametrize("kind", FORMATS)
def test_attention_is_counted_whether_fused_into_the_layer_or_not(kind):
    model = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    tokens, length = 10, 5
    projections, attention = 4 * 16 * 16 + 2 * 16 * 32, 2 * length * 16
    flops = analysed(kind, model, torch.randn(2, length, 16)).layer_pass.flops
    assert flops == 2 * tokens * (projections + attention)


def test_a_recurrent_layer_is_counted_at_each_step():
    model = nn.LSTM(6, 10, bidirectional=True).eval()
    flops = analysed("traced", model, torch.randn(5, 2, 6)).layer_pass.flops
    assert flops == 2 * 10 * 2 * 4 * 10 * (6 + 10)


class Bottleneck(nn.Module):
    def __init__(self, inputs, width, stride):
        super().__init__()
        self.body = nn.Sequential(
            *unit(inputs, width, 1), *unit(width, width, 3, stride), *unit(width, 4 * width, 1)[:2]
        )
        self.skip = nn.Sequential(*unit(inputs, 4 * width, 1, stride)[: 2 * (inputs != 4 * width)])

    def forward(self, x):
        return F.relu(self.body(x) + self.skip(x))


def unit(inputs, outputs, kernel, stride=1):
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return [conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]


def test_resnet50_has_its_known_flops_and_a_short_audit():
    layers, inputs = [*unit(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1)], 64
    for width, depth in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for number in range(depth):
            layers.append(Bottleneck(inputs, width, 2 if width > 64 and number == 0 else 1))
            inputs = 4 * width
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(2048, 1000))
    analysis = analysed("traced", model.eval(), torch.randn(1, 3, 224, 224))
    assert analysis.layer_pass.flops == pytest.approx(8.18e9, rel=0.001)
    assert counts(analysis) == {"channels-last": 53, "conv-bn-fold": 53, "in-place": 33}


class Loops(nn.Module):
    def __init__(self):
        super().__init__()
        self.step, self.never = nn.Linear(8, 8), nn.Conv1d(8, 8, 1, groups=8)

    def forward(self, x):
        return x

    @torch.jit.export
    def decode(self, batch: dict[str, Tensor], scale: float = 1.0, steps: int = 3):
        x = batch["x"].mul_(scale)
        for _ in range(steps):
            x = self.step(x)
        return self.never(x) if x.dim() == 3 else x


def test_loops_add_up_and_branches_not_taken_are_left_out():
    module, batch = saved_as("scripted", Loops().eval()), {"x": torch.ones(2, 8)}
    analysis = run_audit(ModelCall(module, "decode", [batch], {"scale": 0.5}))
    assert [layer.path for layer in analysis.layers] == ["mul#1", "step"]
    assert (analysis.layers[1].operators[0].calls, analysis.layers[1].flops) == (3, 3 * 256)
    assert "depthwise-conv" not in counts(analysis)
    assert batch["x"].eq(1).all(), "the caller's inputs are left as they were"


def test_without_inputs_the_code_alone_is_audited(tmp_path):
    analysis = run_audit(
        ModelCall(saved_as("scripted", Loops().eval()), "decode"), tmp_path / "trace"
    )
    assert counts(analysis) == {"depthwise-conv": 1, "in-place": 1}
    assert {finding.share for finding in analysis.audit.findings} == {None}
    assert (analysis.layers, analysis.warnings, list(tmp_path.iterdir())) == ([], [], [])


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(4, 4)

    def forward(self, batch, *, shift):
        with torch.no_grad():
            x = self.first(batch["a"]) + batch["b"].sum() + shift
        return torch.cond(x.abs().sum() >= 0, lambda x: self.first(x), lambda x: -x, (x,))


def test_an_exported_program_is_followed_into_its_blocks():
    batch, shift = {"a": torch.randn(2, 4), "b": torch.randn(3)}, torch.ones(1)
    module = saved_as("exported", Nested().eval(), batch, kwargs={"shift": shift})
    reordered = {"b": batch["b"], "a": batch["a"]}
    analysis = run_audit(ModelCall(module, args=[reordered], kwargs={"shift": shift}))
    assert (analysis.warnings, analysis.layers[0].path) == ([], "first")
    assert analysis.layer_pass.flops == 2 * 2 * 8 * 4
    assert counts(analysis) == {"host-sync": 1}


class Regroups(nn.Module):
    def forward(self, x):
        return x.view(x.size(0), 2, 4).sum(1)


def test_an_exported_program_with_a_free_batch_runs_at_another_size():
    free = {"x": {0: torch.export.Dim("batch")}}
    module = saved_as("exported", Regroups(), torch.randn(2, 8), dynamic_shapes=free)
    analysis = run_audit(ModelCall(module, args=[torch.randn(5, 8)], batch_size=5))
    assert [layer.output_shapes for layer in analysis.layers] == [[[5, 2, 4]], [[5, 4]]]
    assert counts(analysis) == {}


@pytest.mark.parametrize("kind", ["traced", "exported"])
def test_autocast_shows_in_the_layers(kind):
    model = nn.Sequential(nn.Linear(8, 8)).eval()
    analysis = analysed(kind, model, torch.randn(2, 8), autocast=torch.bfloat16)
    assert analysis.layers[0].dtype == "bfloat16"
    assert analysis.audit.tensorcores.type.float == []


@pytest.fixture(scope="module")
def small():
    model = nn.Sequential(nn.Linear(8, 8), nn.ReLU(inplace=True)).eval()
    return ModelCall(saved_as("scripted", model), args=[torch.randn(2, 8)])


def test_the_trace_names_the_layers_and_the_model_is_left_as_it_was(small, tmp_path):
    code = str(small.module.inlined_graph)
    run_audit(small, tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    named = {event["name"]: event for event in events if event["ph"] == "X"}
    assert named["0"]["args"]["operator"] == "aten::linear"
    assert "aten::addmm" in named
    assert str(small.module.inlined_graph) == code


def test_a_layer_timer_gives_the_median_of_its_passes(small):
    timer = open_timer(small)
    with pytest.raises(ValueError, match="measure"):
        timer.layers()
    timer.measure()
    assert sum(layer.time_ms for layer in timer.layers()) == pytest.approx(
        timer.layer_pass().time_ms
    )


def warning_of(analysis):
    (warning,) = analysis.warnings
    return warning.code, warning.message


def test_a_failing_pass_leaves_the_audit_and_a_warning(small):
    analysis = run_audit(ModelCall(small.module, args=[torch.randn(2, 5)]))
    code, message = warning_of(analysis)
    assert (code, analysis.layers, analysis.audit.inplace) == ("layer_pass_failed", [], [2])
    assert "shapes cannot be multiplied" in message


def test_an_endless_number_of_operators_ends_the_pass(small, monkeypatch):
    monkeypatch.setattr(reading, "MAX_CALLS", 1)
    assert "runs over 1 operators" in warning_of(run_audit(small))[1]


def test_a_failing_rule_leaves_the_layers_and_a_warning(small, monkeypatch):
    monkeypatch.setitem(RULES, "broken", lambda evidence: 1 / 0)
    analysis = run_audit(small)
    assert (warning_of(analysis)[0], len(analysis.layers)) == ("audit_rule_failed", 2)
    assert analysis.audit is not None


def test_an_unwritable_trace_and_an_unreadable_graph_are_warnings(small, tmp_path):
    assert warning_of(run_audit(small, tmp_path / "missing" / "trace.json"))[0] == "trace_failed"
    assert "has no graph" in warning_of(run_audit(ModelCall(nn.ReLU())))[1]


def test_a_job_pays_for_no_compiler_import_and_logs_nothing(tmp_path):
    script = """if True:
        import sys, torch
        from batchgauge_profiling.audit import run as analysis
        analysis.preload()
        subject = analysis.ModelCall(torch.jit.load(sys.argv[1]), args=[torch.ones(1, 3, 16, 16)])
        assert analysis.run_audit(subject).layers
        assert "torch._dynamo" not in sys.modules
    """
    path = build_case("ok_traced", tmp_path).path
    command = [sys.executable, "-W", "ignore", "-c", script, path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("tchrs_foo3.pt", [torch.ones(3)]),
        ("tchrs_foo5.pt", [["a", "b"]]),
        ("tchrs_foo6.pt", [torch.ones(3)]),
        ("torchsharp_linrelu.script.dat", [torch.ones(1, 10)]),
    ],
)
def test_files_from_older_releases_are_analysed(name, args):
    folder = os.environ.get("BATCHGAUGE_PUBLIC_MODELS")
    if not folder:
        pytest.skip("BATCHGAUGE_PUBLIC_MODELS is not set")
    analysis = run_audit(ModelCall(torch.jit.load(Path(folder, name)), args=args))
    assert analysis.warnings == []
    assert analysis.layer_pass.time_ms > 0
