"""The models that the steps upload. Their weights are random, so nothing is downloaded."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.gpu_check.rig import Rig
from harness.models.networks import trace

LAYERS = 8


def linear_stack(width: int, layers: int = LAYERS) -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(*(nn.Linear(width, width) for _ in range(layers))).eval()


@dataclass(frozen=True)
class MillisecondModel:
    """A stack of matrix products, with the batch at which this card takes about 1 ms for it."""

    path: Path
    rows: int
    width: int

    @property
    def config(self) -> dict[str, Any]:
        return {"inputs": [{"shape": [1, self.width]}], "batch_sizes": [self.rows]}


@cache
def millisecond_model(rig: Rig) -> MillisecondModel:
    width = 32 if rig.rehearsal else 2048
    path = trace(rig.folder / "stack.pt", linear_stack(width), torch.ones(1, width))
    if rig.kind == "cpu":
        return MillisecondModel(path, 64, width)
    return MillisecondModel(path, rig.on_device(_rows_for_a_millisecond, width), width)


@torch.inference_mode()
def _rows_for_a_millisecond(width: int) -> int:
    model = linear_stack(width).cuda()

    def distance(rows: int) -> float:
        x = torch.randn(rows, width, device="cuda")
        return abs(event_time_ms(lambda: model(x), blocks=3) - 1)

    return min((32, 64, 128, 256, 384, 512, 768, 1024, 1536), key=distance)


def event_time_ms(call: Callable[[], object], blocks: int, calls: int = 10) -> float:
    """The GPU's time for a call, by CUDA events around calls that are queued back to back."""
    times = []
    for _ in range(blocks):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        call()  # The GPU is busy with this while the first timed call is launched.
        start.record()
        for _ in range(calls):
            call()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / calls)
    return statistics.median(times)


def _convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            _convolution(inputs, width, 1),
            nn.ReLU(),
            _convolution(width, width, 3, stride),
            nn.ReLU(),
            _convolution(width, 4 * width, 1),
        )
        same_shape = inputs == 4 * width and stride == 1
        self.shortcut = nn.Identity() if same_shape else _convolution(inputs, 4 * width, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.body(x) + self.shortcut(x))


def resnet50(width: int = 64) -> nn.Module:
    torch.manual_seed(0)
    layers = [_convolution(3, width, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    channels = width
    for stage, blocks in enumerate((3, 4, 6, 3)):
        for block in range(blocks):
            layers.append(Bottleneck(channels, width << stage, 2 if stage and not block else 1))
            channels = 4 * width << stage
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000))


class EncoderLayer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4).unbind()
        attended = nn.functional.scaled_dot_product_attention(q, k, v, mask)
        x = self.first_norm(x + self.out(attended.transpose(1, 2).flatten(2)))
        return self.second_norm(x + self.mlp(x))


class Transformer(nn.Module):
    """MiniLM's shape, by default. A trace of it writes down the device of its positions."""

    def __init__(self, width: int = 384, layers: int = 6) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.words, self.positions = nn.Embedding(1000, width), nn.Embedding(512, width)
        self.layers = nn.ModuleList(EncoderLayer(width, width // 32) for _ in range(layers))

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        places = torch.arange(input_ids.size(1), device=input_ids.device)
        x = self.words(input_ids) + self.positions(places)
        mask = attention_mask[:, None, None, :] != 0
        for layer in self.layers:
            x = layer(x, mask)
        return x.mean(1)


def transformer(*, small: bool) -> Transformer:
    return Transformer(32, 1) if small else Transformer()


def tokens(device: str = "cpu") -> tuple[Tensor, Tensor]:
    ids = torch.randint(1000, (2, 32), device=device)
    return ids, torch.ones_like(ids)
