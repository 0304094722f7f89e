"""Seeded edits of a small network, with the layer that each one should be blamed on."""

import copy
import random
from collections import OrderedDict
from dataclasses import dataclass

import torch
from torch import nn

from harness.models.networks import export, trace

KINDS = ("insert", "remove", "widen", "rename", "wrap")
FORMATS = ("traced", "frozen", "exported")
IMAGE = torch.ones(1, 16, 24, 24)


class Block(nn.Module):
    def __init__(self, kernel):
        super().__init__()
        self.conv = nn.Conv2d(16, 16, kernel, padding=kernel // 2)

    def forward(self, x):
        return torch.relu(self.conv(x)) + x


class Wrapper(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(x)


@dataclass
class Edit:
    old: nn.Module
    new: nn.Module
    status: str
    index: int
    prefix: str

    def path(self, format):
        """The edited convolution's name. Freezing leaves no modules, so those are numbered."""
        return f"conv#{self.index + 1}" if format == "frozen" else f"{self.prefix}.conv"


def edited(kind, seed, kernels=None, index=None):
    """A new name alone costs nothing, so `rename` and `wrap` hide one of the other edits."""
    rng = random.Random(seed)
    torch.manual_seed(seed)
    kernels = kernels or [rng.choice([3, 3, 3, 5, 9]) for _ in range(rng.randint(5, 9))]
    old = [Block(kernel) for kernel in kernels]
    new, index = copy.deepcopy(old), rng.randrange(len(old)) if index is None else index
    change = kind if kind in KINDS[:3] else rng.choice(KINDS[:3])
    if change == "insert":
        new.insert(index, Block(3))
    elif change == "remove":
        del new[index]
    else:
        new[index] = Block(kernels[index] + 2)
    names = [f"stage{n}" if kind == "rename" else str(n) for n in range(len(new))]
    network = nn.Sequential(OrderedDict(zip(names, new, strict=True)))
    status = {"insert": "added", "remove": "removed", "widen": "changed"}[change]
    prefix = str(index) if change == "remove" else "inner." * (kind == "wrap") + names[index]
    candidate = Wrapper(network) if kind == "wrap" else network
    return Edit(nn.Sequential(*old), candidate, status, index, prefix)


def save(format, module, stem):
    if format == "exported":
        return export(stem.with_suffix(".pt2"), module, IMAGE)
    path = trace(stem.with_suffix(".pt"), module, IMAGE)
    if format == "frozen":
        torch.jit.save(torch.jit.freeze(torch.jit.load(path)), path)
    return path
