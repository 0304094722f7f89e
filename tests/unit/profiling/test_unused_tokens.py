"""Picking the one token early keeps a model's outputs, and spares its last matrix products."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

from batchgauge.errors import ModelError
from batchgauge_profiling.fixes.onnx.unused_tokens import UnusedTokens

pytestmark = pytest.mark.filterwarnings("ignore")


class Reads(nn.Module):
    def __init__(self, read):
        super().__init__()
        self.read, self.norm = read, nn.LayerNorm(8)
        self.feed = nn.Sequential(nn.Linear(8, 32), nn.GELU(), nn.Linear(32, 8))

    def forward(self, x):
        mixed = (x @ x.transpose(1, 2)).softmax(-1) @ x
        return self.read(self.norm(mixed + self.feed(mixed) + x.sum(1, keepdim=True)))


def rewritten(folder, model, opset=17):
    plain, fixed = folder / "plain.onnx", folder / "fixed.onnx"
    options = {"dynamic_axes": {"x": {0: "batch", 1: "seq"}}, "opset_version": opset}
    torch.onnx.export(
        model, torch.randn(2, 5, 8), plain, input_names=["x"], dynamo=False, **options
    )
    UnusedTokens().rewrite(plain, fixed, None)
    return onnx.load(fixed)


@pytest.mark.parametrize("opset", [14, 17, 20])
@pytest.mark.parametrize("position", [0, -1])
def test_the_feed_forward_block_sees_one_token(tmp_path, position, opset):
    model, x = Reads(lambda tokens: tokens[:, position]).eval(), torch.randn(3, 7, 8)
    fixed = rewritten(tmp_path, model, opset)
    [widening] = [node for node in fixed.graph.node if node.name.endswith("feed.0/MatMul")]
    fixed.graph.output.add(name=widening.output[0])
    session = onnxruntime.InferenceSession(fixed.SerializeToString())
    output, widened = session.run(None, {"x": x.numpy()})
    assert np.allclose(output, model(x).detach(), atol=1e-5)
    assert widened.shape == (3, 1, 32)


@pytest.mark.parametrize(
    "read",
    [
        lambda tokens: tokens.mean(1),
        lambda tokens: (tokens[:, 0], tokens),
        lambda tokens: tokens[:, 0] + tokens[:, -1],
        lambda tokens: tokens[:, 2],
        lambda tokens: tokens.softmax(1)[:, 0],
        lambda tokens: tokens.sum(1)[:, 0],
    ],
)
def test_a_model_that_needs_other_tokens_is_left_alone(tmp_path, read):
    with pytest.raises(ModelError, match="no single token"):
        rewritten(tmp_path, Reads(read).eval())
