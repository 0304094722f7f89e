"""Save small models for the profiler's tests."""

import warnings

import torch
from torch import nn

QUICK = {"warmup": 1, "repeat": 3, "threads": 1}


def script(path, module):
    with warnings.catch_warnings(action="ignore"):
        torch.jit.save(torch.jit.script(module.eval()), path)
    return path


def trace(path, module, *example):
    with warnings.catch_warnings(action="ignore"):
        traced = torch.jit.trace(module.eval(), example, check_trace=False, strict=False)
        torch.jit.save(traced, path)
    return path


def export(path, module, *example, kwargs=None, dynamic_shapes=None):
    with warnings.catch_warnings(action="ignore"):
        program = torch.export.export(module.eval(), example, kwargs, dynamic_shapes=dynamic_shapes)
        torch.export.save(program, path)
    return path


def export_onnx(path, module, *example, names=("x",), free=("batch",)):
    """`free` names the first axes of every input; None keeps one fixed."""
    axes = {name: {index: axis for index, axis in enumerate(free) if axis} for name in names}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module.eval(), example, path, input_names=list(names), dynamic_axes=axes, dynamo=False
        )
    return path


def mlp(features=8):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(features, 16), nn.ReLU(), nn.Linear(16, 4))


class TextEncoder(nn.Module):
    """Written as Hugging Face's models are: a trace of it holds float32 casts and a huge fill."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.words, self.score = nn.Embedding(50, 8), nn.Linear(8, 8)

    def forward(self, input_ids, attention_mask):
        hidden = self.words(input_ids.view(input_ids.size(0), -1))
        bias = torch.zeros_like(attention_mask).to(hidden.dtype)
        bias = bias.masked_fill(attention_mask == 0, -3.4028234663852886e38)
        weights = (self.score(hidden) + bias.unsqueeze(-1)).softmax(1)
        return self.score((hidden * weights).sum(1))


def text_example(rows=2, length=6):
    return torch.randint(50, (rows, length)), torch.ones(rows, length, dtype=torch.int64)


def conv_stack(layers=20, wider_at=None):
    torch.manual_seed(0)
    sizes = (7 if index == wider_at else 3 for index in range(layers))
    return nn.Sequential(*(nn.Conv2d(16, 16, size, padding=size // 2) for size in sizes))
