"""Fusing an ONNX file's attention keeps its outputs, at any length."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

from batchgauge_profiling.fixes.onnx.fusion import TransformerFusion


class Attends(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v = (nn.Linear(16, 16) for _ in range(3))

    def forward(self, x, mask):
        shape = x.size(0), x.size(1), -1, 4
        heads = (layer(x).view(shape).transpose(1, 2) for layer in (self.q, self.k, self.v))
        mixed = nn.functional.scaled_dot_product_attention(*heads, mask[:, None, None], scale=0.3)
        return mixed.transpose(1, 2).reshape(x.size(0), x.size(1), -1)


@pytest.mark.filterwarnings("ignore")
def test_masked_attention_becomes_one_operator(tmp_path):
    def inputs(rows, length):
        return torch.randn(rows, length, 16), torch.arange(length) <= torch.arange(rows)[:, None]

    model, names, (plain, fused) = Attends().eval(), ["x", "mask"], (tmp_path / n for n in "ab")
    free = {name: {0: "batch", 1: "seq"} for name in names}
    torch.onnx.export(
        model, inputs(2, 5), plain, input_names=names, dynamic_axes=free, dynamo=False
    )
    TransformerFusion().rewrite(plain, fused, None)
    operators = {node.op_type for node in onnx.load(fused).graph.node}
    assert "MultiHeadAttention" in operators and "Softmax" not in operators
    other = inputs(3, 7)
    feeds = {name: tensor.numpy() for name, tensor in zip(names, other, strict=True)}
    (actual,) = onnxruntime.InferenceSession(fused).run(None, feeds)
    assert np.allclose(actual, model(*other).detach(), atol=1e-5)
