"""Transformers folders, ONNX files and modules, on a GPU."""

import onnx
import torch

from batchgauge.client.folders import pack
from batchgauge.client.sources import Sources
from harness.models.networks import QUICK, export_onnx, mlp
from harness.models.pretrained import save_folder, write_reviews

TWO_SIZES = QUICK | {"batch_sizes": [1, 3]}
BOTH = [(1, "ok"), (3, "ok")]


def test_a_folder_is_built_on_the_cpu_and_timed_on_the_gpu(gpu, tmp_path):
    save_folder(tmp_path / "bert", "classifier")
    text = write_reviews(tmp_path / "reviews.jsonl", rows=1)
    outcome = gpu.run(pack(tmp_path / "bert", tmp_path), TWO_SIZES, samples=[text])
    assert (outcome.error, outcome.statuses, outcome.most_contexts) == (None, BOTH, 1)
    assert outcome.report.runners[0].runner == "TorchExportedProgramCUDA"
    assert "device_retargeted" not in outcome.warnings and "baked-device" not in outcome.rules


def test_an_onnx_file_runs_on_the_cuda_provider(gpu, tmp_path):
    path = export_onnx(tmp_path / "m.onnx", mlp(), torch.ones(2, 8))
    outcome = gpu.run(path, TWO_SIZES)
    assert (outcome.error, outcome.statuses, outcome.most_contexts) == (None, BOTH, 1)
    assert outcome.report.runners[0].runner == "OnnxCUDA"
    assert outcome.report.model.flops == 2 * (8 * 16 + 16 * 4)
    assert "half-precision" in outcome.rules


def test_an_onnx_file_is_converted_to_float16(gpu, tmp_path):
    path = export_onnx(tmp_path / "m.onnx", mlp(), torch.ones(2, 8))
    outcome = gpu.run(path, TWO_SIZES | {"dtype": "float16"})
    assert (outcome.error, outcome.statuses) == (None, BOTH)
    weights = onnx.load(outcome.outputs / "onnx-float16.onnx").graph.initializer
    assert {tensor.data_type for tensor in weights} == {onnx.TensorProto.FLOAT16}


def save_from_gpu(folder):
    return Sources(folder, torch.ones(1, 8, device="cuda")).prepare(mlp().cuda()).path


def test_a_module_on_the_gpu_is_saved_with_a_free_batch(gpu, tmp_path):
    path = gpu.call(save_from_gpu, tmp_path)
    assert (path.suffix, gpu.run(path, TWO_SIZES).statuses) == (".pt2", BOTH)
