"""A method's parameters, in one form for every format."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

NO_DEFAULT = inspect.Parameter.empty


@dataclass(frozen=True)
class Slot:
    """What one argument, or a part of one, must be."""

    kind: str
    """tensor, int, float, bool, str, list, tuple, dict, object or any."""
    text: str
    optional: bool = False
    item: "Slot | None" = None
    """Every item of a list or a dict."""
    members: Mapping[str, "Slot"] = field(default_factory=dict)
    """Each item, where their number is fixed."""
    int_keys: bool = False


@dataclass(frozen=True)
class Parameter:
    name: str
    slot: Slot
    default: Any = NO_DEFAULT
    keyword: bool = False

    @property
    def required(self) -> bool:
        return self.default is NO_DEFAULT


@dataclass(frozen=True)
class Signature:
    method: str
    parameters: tuple[Parameter, ...]

    def __str__(self) -> str:
        parts = (
            f"{p.name}: {p.slot.text}" + ("" if p.required else f" = {p.default!r}")
            for p in self.parameters
        )
        return f"{self.method}({', '.join(parts)})"


def example_signature(arguments: Mapping[str, Any], positional: int) -> Signature:
    """An exported program takes exactly the structure that it was exported with."""
    parameters = (
        Parameter(name, _example_slot(value), keyword=index >= positional)
        for index, (name, value) in enumerate(arguments.items())
    )
    return Signature("forward", tuple(parameters))


def _example_slot(value: object) -> Slot:
    if isinstance(value, torch.Tensor):
        return Slot("tensor", "Tensor")
    if isinstance(value, dict):
        members = {str(key): _example_slot(item) for key, item in value.items()}
        return Slot("dict", "Dict", members=members, int_keys=all(type(k) is int for k in value))
    if isinstance(value, list | tuple):
        kind = "list" if isinstance(value, list) else "tuple"
        members = {str(i): _example_slot(item) for i, item in enumerate(value)}
        return Slot(kind, kind.title(), members=members)
    return Slot("any", type(value).__name__, optional=value is None)
