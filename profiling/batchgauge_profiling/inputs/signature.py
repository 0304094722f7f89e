"""A method's parameters, in one form for TorchScript and for exported programs."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

_SCRIPT_KINDS = {
    "TensorType": "tensor",
    "IntType": "int",
    "FloatType": "float",
    "BoolType": "bool",
    "StringType": "str",
    "ClassType": "object",
}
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


def script_signature(method: Any) -> Signature:
    parameters = (
        Parameter(
            argument.name,
            _script_slot(argument.type),
            argument.default_value if argument.has_default_value() else NO_DEFAULT,
            argument.kwarg_only,
        )
        for argument in method.schema.arguments[1:]
    )
    return Signature(method.name, tuple(parameters))


def _script_slot(type_: Any, optional: bool = False) -> Slot:
    kind, text = type_.kind(), type_.annotation_str
    if optional:
        text = f"Optional[{text}]"
    if kind == "OptionalType":
        return _script_slot(type_.getElementType(), optional=True)
    if kind == "ListType":
        return Slot("list", text, optional, _script_slot(type_.getElementType()))
    if kind == "DictType":
        int_keys = type_.getKeyType().kind() == "IntType"
        return Slot("dict", text, optional, _script_slot(type_.getValueType()), int_keys=int_keys)
    if kind == "TupleType":
        members = {str(i): _script_slot(item) for i, item in enumerate(type_.elements())}
        return Slot("tuple", text, optional, members=members)
    return Slot(_SCRIPT_KINDS.get(kind, "any"), text, optional)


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
