"""The demo's files. `python -m batchgauge_profiling.examples FOLDER` writes them."""

import sys
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import nn


def convnet(wide_kernel_at: int | None = None) -> nn.Module:
    """A small classifier. One wider kernel is the kind of change that slips through a review."""
    torch.manual_seed(0)
    net = nn.Sequential()
    for index, (before, after) in enumerate([(3, 16), (16, 32), (32, 32), (32, 32)]):
        size = 7 if index == wide_kernel_at else 3
        conv = nn.Conv2d(before, after, size, padding=size // 2, bias=False)
        net.add_module(f"block{index}", nn.Sequential(conv, nn.BatchNorm2d(after), nn.ReLU()))
    net.add_module("head", nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10)))
    return net


def pictures(count: int) -> torch.Tensor:
    """Blots of colour, which stand in for a real dataset."""
    return nn.functional.interpolate(torch.randn(count, 3, 4, 4), 32, mode="bicubic")


def write_examples(folder: Path) -> None:
    image = torch.randn(1, 3, 32, 32)
    models = {"convnet": convnet(), "convnet_slower": convnet(wide_kernel_at=2)}
    folder.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings(action="ignore"):
        for name, model in models.items():
            torch.jit.save(torch.jit.trace(model.eval(), image), folder / f"{name}.pt")
    np.savez(folder / "pictures.npz", input=pictures(256).numpy())


if __name__ == "__main__":
    write_examples(Path(sys.argv[1]))
