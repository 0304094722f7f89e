"""Which layers suffer most from int8, judged by each one's own output on real inputs."""

import ast
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F

from batchgauge_profiling.fixes.base import Feeds

_BATCHES = 4
_CONVOLUTIONS = {3: F.conv1d, 4: F.conv2d, 5: F.conv3d}


def weighted_nodes(model: Any, types: Sequence[str]) -> list[Any]:
    weights = {weight.name for weight in model.graph.initializer}
    return [n for n in model.graph.node if n.op_type in types and n.input[1] in weights]


def rank_layers(model: Any, nodes: Sequence[Any], calibration: Iterator[Feeds]) -> dict[str, str]:
    """The nodes, worst first, each with the name of its module. `model` is changed."""
    import onnx
    import onnxruntime

    names = list(dict.fromkeys(node.input[0] for node in nodes))
    known = {output.name for output in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=n) for n in names if n not in known)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    stored = {weight.name: weight for weight in model.graph.initializer}
    noise: dict[str, float] = defaultdict(float)
    for feeds in itertools.islice(calibration, _BATCHES):
        arrays = session.run(names, {name: tensor.numpy() for name, tensor in feeds.items()})
        inputs = dict(zip(names, map(torch.tensor, arrays), strict=True))
        for node in nodes:
            weight = torch.tensor(onnx.numpy_helper.to_array(stored[node.input[1]]))
            noise[node.name] += _noise_share(node, inputs[node.input[0]], weight)
    return {node.name: _module_of(node) for node in sorted(nodes, key=lambda n: -noise[n.name])}


def _noise_share(node: Any, x: torch.Tensor, weight: torch.Tensor) -> float:
    """The error's power over the signal's, averaged over the output's channels."""
    attributes = {attribute.name: attribute.i for attribute in node.attribute}
    if node.op_type != "Conv" and not attributes.get("transB"):
        weight = weight.reshape(-1, weight.shape[-1]).T if weight.ndim > 1 else weight[None]
    if node.op_type != "Conv" and x.shape[-1] != weight.shape[1]:
        return 0.0

    def by_channel(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        if node.op_type != "Conv":
            return F.linear(x, weight).reshape(-1, len(weight)).T
        padding = [size // 2 for size in weight.shape[2:]]
        output = _CONVOLUTIONS[weight.ndim](
            x, weight, None, 1, padding, 1, attributes.get("group", 1)
        )
        return output.transpose(0, 1).flatten(1)

    exact = by_channel(x, weight)
    step = weight.flatten(1).abs().amax(1).clamp(min=1e-30).view(-1, *[1] * (weight.ndim - 1)) / 127
    rough = by_channel(_rounded(x), (weight / step).round() * step)
    if node.op_type == "Conv":  # Its output is stored in int8 too.
        rough = _rounded(rough)
    power = exact.square().mean(1)
    floor = 0.1 * power.median() + 1e-30
    return float(((rough - exact).square().mean(1) / (power + floor)).mean())


def _rounded(x: torch.Tensor) -> torch.Tensor:
    step = (x.max().clamp(min=0) - x.min().clamp(max=0)).clamp(min=1e-30) / 255
    return (x / step).round() * step


def _module_of(node: Any) -> str:
    """torch's newer exporter numbers its nodes, and keeps their modules beside them."""
    notes = {entry.key: entry.value for entry in node.metadata_props}
    scopes = ast.literal_eval(notes.get("pkg.torch.onnx.name_scopes", "[]"))
    return str(scopes[-2]) if len(scopes) > 2 else str(node.name)
