"""Files that public bug reports describe, each with the outcome that is right for it."""

import dataclasses
from collections import OrderedDict, namedtuple

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn.utils import rnn
from torch.utils import _pytree as pytree

from batchgauge.errors import InputError
from batchgauge.packages.samples import inspect_sample
from harness.models.networks import QUICK, TextEncoder, export, mlp, script, text_example, trace
from harness.models.saved import rewritten
from tests.support.cases import zipped
from tests.support.hints import pasted_config, snippets

SIZES = QUICK | {"batch_sizes": [1, 2, 4]}
ALL = [(1, "ok"), (2, "ok"), (4, "ok")]
TRACE_AND_ONNX = {"runners": ["TorchScriptCPU", "OnnxCPU"]}
PROGRAM_AND_ONNX = {"runners": ["TorchExportedProgramCPU", "OnnxCPU"]}


class Calls(nn.Module):
    """Layers, and a function of them and the inputs."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


class Logits(OrderedDict):
    pass


@dataclasses.dataclass
class Request:
    rows: torch.Tensor
    scale: torch.Tensor


Pair = namedtuple("Pair", "low high")
pytree.register_pytree_node(
    Logits,
    lambda logits: (list(logits.values()), list(logits)),
    lambda values, keys: Logits(zip(keys, values, strict=True)),
    serialized_type_name="some_library.Logits",
    flatten_with_keys_fn=lambda x: ([(pytree.MappingKey(k), v) for k, v in x.items()], list(x)),
)
torch.export.register_dataclass(Request, serialized_type_name="some_library.Request")
pytree._register_namedtuple(Pair, serialized_type_name="some_library.Pair")


def onnx_of(outcome):
    return onnxruntime.InferenceSession(outcome.outputs / "onnx.onnx")


def test_a_programs_output_classes_are_not_needed(profiler, tmp_path):
    model = Calls(lambda x, net: Logits(logits=net(x), range=Pair(x.amin(1), x.amax(1))), mlp())
    path = export(tmp_path / "m.pt2", model, torch.ones(2, 8), dynamic_shapes=[{0: Dim.AUTO}])
    outcome = profiler.run(path, SIZES | PROGRAM_AND_ONNX)
    assert (outcome.error, outcome.statuses, outcome.warnings) == (None, ALL * 2, {})
    names = [output.name for output in onnx_of(outcome).get_outputs()]
    assert names == ["logits", "range_low", "range_high"]


def test_a_programs_input_classes_are_not_needed(profiler, tmp_path):
    model = Calls(lambda x, net: net(x.rows) * x.scale, mlp())
    example, free = Request(torch.ones(2, 8), torch.ones(2, 1)), [[{0: Dim.AUTO}] * 2]
    path = export(tmp_path / "m.pt2", model, example, dynamic_shapes=free)
    outcome = profiler.run(path, SIZES)
    assert (outcome.error, outcome.statuses) == (None, ALL)
    assert outcome.report.samples == {0: {"x.rows": [2, 8], "x.scale": [2, 1]}}


def test_a_program_that_does_not_load_gives_the_cause(profiler, tmp_path):
    path = export(tmp_path / "m.pt2", mlp(), torch.ones(2, 8))
    error = profiler.run(rewritten(path, {b"aten.relu.default": b"aten.relu9.default"})).error
    assert "relu9" in error.message and "warnings above" not in error.message


@pytest.mark.parametrize(("low", "high", "sizes"), [(2, 4, [2, 4]), (3, 7, [3, 6, 7])])
def test_every_runner_sweeps_inside_the_declared_range(profiler, tmp_path, low, high, sizes):
    bounded = [{0: Dim("batch", min=low, max=high)}]
    path = export(tmp_path / "m.pt2", mlp(), torch.ones(4, 8), dynamic_shapes=bounded)
    outcome = profiler.run(path, QUICK | PROGRAM_AND_ONNX | {"throughput_cutoff_threshold": None})
    assert (outcome.statuses, outcome.warnings) == ([(size, "ok") for size in sizes] * 2, {})
    reasons = {runner.stop_reasons[0] for runner in outcome.report.runners}
    assert reasons == {f"The export's range for the batch ends at {high}."}


def test_one_example_row_fixes_the_batch_and_two_free_it(profiler, tmp_path):
    def run(rows):
        free = [{0: Dim.AUTO}]
        path = export(tmp_path / "m.pt2", mlp(), torch.ones(rows, 8), dynamic_shapes=free)
        return profiler.run(path, SIZES)

    first, second, _ = run(1).report.points
    assert first.measured and "an example of 2 or more rows" in second.reason
    assert run(2).statuses == ALL


def attention_layer():
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1)


LENGTHS = QUICK | TRACE_AND_ONNX | {"batch_sizes": [2], "dims": {"n": [4, 6]}}
LENGTHS["inputs"] = [{"shape": [1, "n", 8]}]


def test_a_traced_transformer_encoder_converts_for_every_length(profiler, tmp_path):
    outcome = profiler.run(
        trace(tmp_path / "m.pt", attention_layer(), torch.randn(2, 4, 8)), LENGTHS
    )
    assert (outcome.statuses, outcome.warnings) == ([(2, "ok")] * 4, {})
    assert outcome.report.runners[1].output_error < 1e-4


def test_a_trace_of_the_fused_layer_is_counted_and_its_advice_works(profiler, tmp_path):
    def run():
        with torch.no_grad():
            path = trace(tmp_path / "m.pt", attention_layer(), torch.randn(2, 4, 8))
        return profiler.run(path, LENGTHS)

    fused = run()
    assert fused.report.model.flops == 2 * 4 * (4 * 8 * 8 + 2 * 8 * 16 + 2 * 4 * 8)
    [advice] = snippets(fused.report.runners[1].reason, "torch.")
    try:
        exec(advice)
        assert run().statuses == [(2, "ok")] * 4
    finally:
        torch.backends.mha.set_fastpath_enabled(True)


def test_one_sample_does_not_fix_a_converted_files_length(profiler, tmp_path):
    path = trace(tmp_path / "m.pt", TextEncoder(), *text_example(length=36))
    outcome = profiler.run(path, SIZES | {"runners": ["OnnxCPU"]})
    assert (outcome.statuses, outcome.warnings) == (ALL, {})
    ids, mask = text_example(rows=5, length=50)
    feeds = {"input_ids": ids.numpy(), "attention_mask": mask.numpy()}
    [actual] = onnx_of(outcome).run(["output"], feeds)
    np.testing.assert_allclose(actual, TextEncoder()(ids, mask).detach(), atol=1e-5)


def test_an_axis_that_a_conversion_fixes_is_reported(profiler, tmp_path):
    path = trace(tmp_path / "m.pt", nn.AdaptiveMaxPool1d(4), torch.randn(2, 1, 16))
    outcome = profiler.run(path, SIZES | {"runners": ["OnnxCPU"]})
    assert outcome.statuses == ALL
    assert "`input_2`" in outcome.warnings["fixed_axis"]


class Recurrent(nn.Module):
    def __init__(self, layers=1):
        super().__init__()
        self.cell = nn.LSTM(6, 3, layers, batch_first=True)

    def forward(self, x, state):
        return self.cell(x, state)


@pytest.mark.parametrize("layers", [1, 2])
def test_a_recurrent_states_batch_axis_is_found(profiler, tmp_path, layers):
    state = torch.zeros(layers, 1, 3), torch.zeros(layers, 1, 3)
    path = trace(tmp_path / "m.pt", Recurrent(layers), torch.ones(1, 4, 6), state)
    outcome = profiler.run(path, SIZES)
    assert (outcome.statuses, outcome.warnings) == (ALL, {})


class Cached(nn.Module):
    def forward(self, x, cache):
        return torch.cat([cache, x[None]])


def test_a_batch_axis_that_no_layer_shows_is_found_by_trying(profiler, tmp_path):
    path = trace(tmp_path / "m.pt", Cached(), torch.ones(1, 6), torch.ones(3, 1, 6))
    outcome = profiler.run(path, SIZES)
    found = {"batch_axis_found": "The batch grows along axis 1 of `cache`."}
    assert (outcome.statuses, outcome.warnings) == (ALL, found)


class LongestFirst(Recurrent):
    def forward(self, x, lengths):
        return self.cell(rnn.pack_padded_sequence(x, lengths, batch_first=True))[1][0][0]


def test_repeated_rows_stay_sorted(profiler, tmp_path):
    x, lengths = torch.randn(2, 4, 6), torch.tensor([4, 2])
    np.savez(tmp_path / "s.npz", x=x, lengths=lengths)
    path = trace(tmp_path / "m.pt", LongestFirst(), x, lengths)
    outcome = profiler.run(path, SIZES, samples=[tmp_path / "s.npz"])
    assert (outcome.statuses, "baked-batch" in outcome.rules) == (ALL, False)


class Average(nn.Module):
    def forward(self, x, lengths):
        return x.sum(1) / lengths[:, None]


def test_lengths_at_one_row(profiler, tmp_path):
    path = trace(tmp_path / "m.pt", Average(), torch.ones(1, 4, 6), torch.tensor([4]))
    outcome = profiler.run(path, SIZES)
    assert (outcome.statuses, outcome.warnings) == (ALL, {})


def blind_detector(path):
    def detect(x, score):
        boxes = score(x).flatten(0, 1)
        return boxes[boxes[:, 0] > 100]

    return trace(path, Calls(detect, nn.Linear(4, 5)), torch.randn(1, 6, 4))


def test_empty_outputs_are_measured_and_never_pass_for_equal(fake_clock_profiler, tmp_path):
    path = blind_detector(tmp_path / "m.pt")
    outcome = fake_clock_profiler.run(path, SIZES | TRACE_AND_ONNX)
    assert (outcome.statuses, outcome.report.runners[1].output_error) == (ALL * 2, None)
    assert "empty_outputs" in outcome.warnings
    config = QUICK | {"gate": {"max_output_error": 0.001}}
    outcome = fake_clock_profiler.run(path, config, baseline=blind_detector(tmp_path / "b.pt"))
    assert outcome.report.gate.verdict == "inconclusive"


def triton_folder(tmp_path, config, module):
    model = script(tmp_path / "m.pt", module).read_bytes()
    (tmp_path / "repo.zip").write_bytes(zipped({"m/config.pbtxt": config, "m/1/model.pt": model}))
    return tmp_path / "repo.zip"


def test_triton_with_its_own_batch_axis(profiler, tmp_path):
    config = 'input { name: "input__0" data_type: TYPE_FP32 dims: [-1, 8] }'
    assert profiler.run(triton_folder(tmp_path, config, mlp()), SIZES).statuses == ALL


def test_triton_asks_only_for_what_its_config_leaves_open(profiler, tmp_path):
    config = """max_batch_size: 4
        input { name: "x" data_type: TYPE_FP64 dims: [-1, 6] }
        input { name: "lengths" data_type: TYPE_INT32 dims: [1] reshape { shape: [] } }"""
    path = triton_folder(tmp_path, config, Average())
    outcome = profiler.run(path, SIZES | pasted_config(profiler.run(path).error.hint))
    assert (outcome.statuses, outcome.report.samples) == (
        ALL,
        {0: {"x": [1, 128, 6], "lengths": [1]}},
    )
    assert "float64" in outcome.rules


class CountsLetters(nn.Module):
    def forward(self, texts: list[str]):
        return torch.tensor([len(text) for text in texts]) * 2


def test_triton_strings_are_asked_for_and_the_answer_works(profiler, tmp_path):
    config = 'input { name: "texts" data_type: TYPE_STRING dims: [-1] }'
    path = triton_folder(tmp_path, config, CountsLetters())
    error = profiler.run(path).error
    assert error.code == "inputs_required"
    assert profiler.run(path, QUICK | pasted_config(error.hint)).statuses == [(None, "ok")]


def test_strings_in_a_sample_are_sent_to_the_config(profiler, tmp_path):
    np.savez(tmp_path / "s.npz", texts=np.array(["one", "three"]))
    with pytest.raises(InputError) as refusal:
        inspect_sample(tmp_path / "s.npz")
    path = script(tmp_path / "m.pt", CountsLetters())
    assert profiler.run(path, QUICK | pasted_config(refusal.value.hint)).statuses == [(None, "ok")]


def test_tokens_saved_without_a_batch_axis_are_one_row(profiler, tmp_path):
    np.savez(tmp_path / "s.npz", input=np.arange(7))
    path = trace(tmp_path / "m.pt", nn.Embedding(9, 4), torch.zeros(1, 7, dtype=torch.int64))
    outcome = profiler.run(path, SIZES, samples=[tmp_path / "s.npz"])
    assert (outcome.statuses, outcome.report.samples) == (ALL, {0: {"input": [1, 7]}})
    assert set(outcome.warnings) == {"batch_axis_added"}
