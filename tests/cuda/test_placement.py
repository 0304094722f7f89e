"""A file runs as it was saved, and only what then fails is pointed at the GPU."""

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from harness.models.networks import QUICK, export, mlp, script, trace
from harness.models.saved import rewritten

ROWS = torch.ones(2, 8)
BATCH = ({0: Dim.AUTO},)
TWO_SIZES = QUICK | {"batch_sizes": [2, 3]}
BOTH_RAN = [(2, "ok"), (3, "ok")]


def save(path, module, *example):
    if path.suffix == ".pt2":
        return export(path, module, *example, dynamic_shapes=BATCH)
    return trace(path, module, *example)


def save_on_gpu(path, module, *example):
    return save(path, module.cuda(), *(tensor.cuda() for tensor in example))


def device_of_outputs(outcome):
    """Where the last operator ran, as the audit read it from the code that was timed."""
    return [finding.message for finding in outcome.audit.findings if finding.rule == "baked-device"]


class Packed(nn.Module):
    def __init__(self, to_cpu):
        super().__init__()
        self.gru, self.to_cpu = nn.GRU(8, 4, batch_first=True), to_cpu

    def forward(self, x, lengths):
        lengths = lengths.cpu() if self.to_cpu else lengths
        packed = pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        return pad_packed_sequence(self.gru(packed)[0], batch_first=True)[0]


SEQUENCES = torch.ones(2, 5, 8), torch.tensor([5, 3])


def test_lengths_that_the_author_put_on_the_cpu_stay_there(gpu, tmp_path):
    path = gpu.call(save_on_gpu, tmp_path / "m.pt", Packed(to_cpu=True), *SEQUENCES)
    outcome = gpu.run(path, TWO_SIZES)
    assert (outcome.error, outcome.statuses) == (None, BOTH_RAN)
    assert not {"device_retargeted", "copied_to_cpu"} & set(outcome.warnings)


def test_lengths_that_were_on_the_cpu_by_chance_are_put_there(gpu, tmp_path):
    outcome = gpu.run(trace(tmp_path / "m.pt", Packed(to_cpu=False), *SEQUENCES), TWO_SIZES)
    assert (outcome.error, outcome.statuses) == (None, BOTH_RAN)


class EndsOnCpu(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.scale = mlp(), torch.arange(4.0)

    def forward(self, x):
        return (self.body(x).cpu() * self.scale).softmax(1)


@pytest.mark.parametrize("name", ["m.pt", "m.pt2"])
def test_work_that_the_author_put_on_the_cpu_stays_there(gpu, tmp_path, name):
    outcome = gpu.run(gpu.call(save_on_gpu, tmp_path / name, EndsOnCpu(), ROWS), TWO_SIZES)
    assert (outcome.error, outcome.statuses) == (None, BOTH_RAN)
    assert "device_retargeted" not in outcome.warnings
    assert "The device `cpu` is written" in device_of_outputs(outcome)[0]


class Offset(nn.Module):
    def forward(self, x):
        return x + (torch.ones(8, device=x.device) + torch.arange(8, device=x.device))


class Softmax(nn.Module):
    def forward(self, x):
        return x.cpu().softmax(1)


def line_of(module):
    return f"test_placement.py:{module.forward.__code__.co_firstlineno + 1}"


@pytest.mark.parametrize("name", ["m.pt", "m.pt2"])
def test_only_the_tensors_that_fail_are_moved(gpu, tmp_path, name):
    path = save(tmp_path / name, nn.Sequential(Offset(), mlp(), Softmax()), ROWS)
    outcome = gpu.run(path, TWO_SIZES)
    assert (outcome.error, outcome.statuses) == (None, BOTH_RAN)
    assert line_of(Offset) in outcome.warnings["device_retargeted"]
    assert line_of(Softmax) not in outcome.warnings["device_retargeted"]
    assert {"0", "1.0", "1.2"} <= {layer.path for layer in outcome.report.layers}


class Ones(nn.Module):
    def forward(self, x):
        return x + torch.ones(8)


class Split(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("cuts", torch.tensor([2, 5]))

    def forward(self, x):
        return torch.tensor_split(x, self.cuts, dim=1)[1] * 2


def test_a_scripted_tensor_with_no_device_runs(gpu, tmp_path):
    config = TWO_SIZES | {"inputs": [{"shape": [1, 8]}], "runners": ["TorchScriptCUDAGraph"]}
    outcome = gpu.run(script(tmp_path / "m.pt", Ones()), config)
    assert outcome.statuses == BOTH_RAN
    assert line_of(Ones) in outcome.warnings["device_retargeted"]


def test_indices_that_must_be_on_the_cpu_are_put_there(gpu, tmp_path):
    outcome = gpu.run(trace(tmp_path / "m.pt", Split(), ROWS), TWO_SIZES)
    assert outcome.statuses == BOTH_RAN
    assert line_of(Split) in outcome.warnings["copied_to_cpu"]


@pytest.mark.parametrize("name", ["m.pt", "m.pt2"])
def test_a_file_from_another_gpu_runs_on_this_one(gpu, tmp_path, name):
    path = gpu.call(save_on_gpu, tmp_path / name, nn.Sequential(Offset(), mlp()), ROWS)
    edits = {b"cuda:0": b"cuda:1", b'"cuda", "index": 0': b'"cuda", "index": 1'}
    outcome = gpu.run(rewritten(path, edits), TWO_SIZES)
    assert (outcome.error, outcome.statuses) == (None, BOTH_RAN)
    assert "cuda:1" in outcome.warnings["device_retargeted"]


def test_a_program_from_a_gpu_runs_on_a_cpu(gpu, profiler, tmp_path):
    path = gpu.call(save_on_gpu, tmp_path / "m.pt2", nn.Sequential(Offset(), mlp()), ROWS)
    outcome = profiler.run(path, TWO_SIZES)
    assert (outcome.error, outcome.statuses) == (None, BOTH_RAN)
    assert "cuda:0" in outcome.warnings["device_retargeted"]


class CastsAfterLinear(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = mlp()

    def forward(self, x):
        return self.body(x).to(torch.float32).softmax(1)


def test_autocast_runs_a_program_that_casts(gpu, tmp_path):
    path = save(tmp_path / "m.pt2", CastsAfterLinear(), ROWS)
    outcome = gpu.run(path, TWO_SIZES | {"autocast": True})
    assert outcome.statuses == BOTH_RAN
    assert 0 < outcome.report.points[0].output_error < 0.01
    assert outcome.report.layers[0].dtype == "float16"


class OwnAutocast(CastsAfterLinear):
    def forward(self, x):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            return self.body(x)


def test_a_programs_own_autocast_follows_it_to_the_gpu(gpu, tmp_path):
    outcome = gpu.run(save(tmp_path / "m.pt2", OwnAutocast(), ROWS), TWO_SIZES)
    assert "autocast_retargeted" in outcome.warnings
    assert {layer.dtype for layer in outcome.report.layers} == {"bfloat16"}


@pytest.mark.parametrize("settings", [{}, {"dtype": "float16"}])
def test_tied_weights_stay_tied(gpu, tmp_path, settings):
    tied = nn.Sequential(nn.Linear(4096, 4096, bias=False), nn.Linear(4096, 4096, bias=False))
    tied[1].weight = tied[0].weight
    path = save(tmp_path / "m.pt2", tied, torch.ones(2, 4096))
    report = gpu.run(path, QUICK | {"batch_sizes": [2]} | settings).report
    assert report.model.parameters == 4096**2
    weights, workspace = 4096**2 * (2 if settings else 4), 34 << 20
    assert weights < report.points[0].peak_memory_bytes < weights + workspace
