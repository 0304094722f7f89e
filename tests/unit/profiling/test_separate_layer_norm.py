import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnxruntime.transformers.optimizer import optimize_by_fusion
from torch import nn

from batchgauge_profiling.fixes.onnx.layer_norm import separate_layer_norms

X = torch.randn(2, 5, 16, generator=torch.Generator().manual_seed(0))


class Blocks(nn.Module):
    def __init__(self, norm_first):
        super().__init__()
        self.linears = nn.ModuleList(nn.Linear(16, 16) for _ in range(3))
        self.norms = nn.ModuleList(nn.LayerNorm(16, eps=0.1) for _ in range(3))
        self.norm_first = norm_first
        for parameter in self.norms.parameters():
            nn.init.normal_(parameter)

    def forward(self, x):
        for linear, norm in zip(self.linears, self.norms, strict=True):
            x = x + linear(norm(x)) if self.norm_first else norm(x + linear(x))
        return x


def exported(module, path, opset=17):
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, (X,), path, input_names=["x"], opset_version=opset, dynamo=False)
    return onnx.load(path)


def as_run(model, folder):
    """The output, and the operators that ONNX Runtime chose."""
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(folder / "run.onnx"), 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    operators = {node.op_type for node in onnx.load(folder / "run.onnx").graph.node}
    return session.run(None, {"x": X.numpy()})[0], operators


@pytest.mark.parametrize(
    ("opset", "norm_first", "fused"),
    [(14, False, False), (17, False, False), (14, False, True), (17, True, True)],
)
def test_the_fused_kernel_is_gone_and_the_output_stays(tmp_path, opset, norm_first, fused):
    torch.manual_seed(0)
    module = Blocks(norm_first).eval()
    model = exported(module, tmp_path / "model.onnx", opset)
    if fused:
        graph = optimize_by_fusion(model, "bert")
        graph.topological_sort()
        model = graph.model
    assert "SkipLayerNormalization" in as_run(model, tmp_path)[1]

    assert separate_layer_norms(model.graph) == (2 if norm_first else 3)
    output, operators = as_run(model, tmp_path)
    assert "SkipLayerNormalization" not in operators
    assert "LayerNormalization" in operators
    np.testing.assert_allclose(output, module(X).detach(), atol=1e-5)


def test_a_layer_norm_after_no_addition_is_left(tmp_path):
    assert separate_layer_norms(exported(nn.LayerNorm(16), tmp_path / "model.onnx").graph) == 0
