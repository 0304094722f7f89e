"""Fit named inputs to a method's parameters: by name, or by position where no name matches."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from batchgauge.errors import InputError
from batchgauge_profiling.inputs.declared.signature import Signature, Slot
from batchgauge_profiling.inputs.plan import Address, Sample, TensorPlan

_NUMBERED = re.compile(r"(?:.*__|arr_)(\d+)")
_LITERALS: dict[str, tuple[type, ...]] = {
    "int": (int,),
    "float": (float, int),
    "bool": (bool,),
    "str": (str,),
    "list": (list, tuple),
    "tuple": (list, tuple),
    "dict": (dict,),
}
_ANYTHING = Slot("any", "Any")


def mismatch(message: str, hint: str | None = None) -> InputError:
    return InputError("inputs_mismatch", message, hint)


def locate(
    names: Sequence[Address], signature: Signature, *, ordered: bool = True
) -> list[Address]:
    """Each name's address, starting with one of the method's own parameters."""
    parameters = [parameter.name for parameter in signature.parameters]
    roots = list(dict.fromkeys(name[0] for name in names))
    strangers = [root for root in roots if root not in parameters]
    if not strangers:
        return list(names)
    required = [parameter for parameter in signature.parameters if parameter.required]
    flat = all(len(name) == 1 for name in names)
    container = required[0] if len(required) == 1 and flat else None
    if container and container.slot.kind == "dict" and container.name not in roots:
        return [(container.name, *name) for name in names]
    # An input without a name is known by its place in the list.
    places = {root: parameters[int(root)] for root in strangers if _is_place(root, parameters)}
    if len(places) < len(strangers) or (container and container.slot.kind in ("list", "tuple")):
        if len(strangers) < len(roots):
            raise mismatch(
                f"The input {strangers[0]!r} is no parameter of {signature}.",
                "Use the method's own names for all inputs, or for none.",
            )
        roots = _in_order(roots, ordered, signature)
        if container and container.slot.kind in ("list", "tuple"):
            return [(container.name, str(roots.index(name[0]))) for name in names]
        if len(roots) > len(parameters):
            raise mismatch(f"{len(roots)} inputs were given for {signature}.", "Remove the rest.")
        places = dict(zip(roots, parameters, strict=False))
    return [(places.get(name[0], name[0]), *name[1:]) for name in names]


def _is_place(root: str, parameters: Sequence[str]) -> bool:
    return root.isdecimal() and int(root) < len(parameters)


def _in_order(roots: list[str], ordered: bool, signature: Signature) -> list[str]:
    numbers = {root: int(found[1]) for root in roots if (found := _NUMBERED.fullmatch(root))}
    if len(numbers) == len(roots):
        return sorted(roots, key=numbers.__getitem__)
    if not ordered and len(roots) > 1:
        raise mismatch(
            f"The keys {', '.join(roots)} are no parameters of {signature}, and a safetensors "
            "file keeps no order to bind them by.",
            "Name the keys as the method names its parameters.",
        )
    return roots


def slot_at(signature: Signature, address: Address) -> Slot:
    slot = next(p.slot for p in signature.parameters if p.name == address[0])
    for key in address[1:]:
        slot = slot.members.get(key) or slot.item or _ANYTHING
    return slot


def missing_parameters(leaves: Mapping[Address, Any], signature: Signature) -> list[str]:
    given = {address[0] for address in leaves}
    return [
        parameter.name
        for parameter in signature.parameters
        if parameter.required and not parameter.slot.optional and parameter.name not in given
    ]


def bind(sample_id: int, leaves: dict[Address, Any], signature: Signature) -> Sample:
    if missing := missing_parameters(leaves, signature):
        raise mismatch(f"No input was given for {', '.join(missing)} of {signature}.")
    given = _by_first_key(leaves)
    args, kwargs = [], {}
    skipped = False
    for parameter in signature.parameters:
        if parameter.name in given:
            value = _build(parameter.name, parameter.slot, given[parameter.name])
        elif parameter.required:
            value = None
        else:
            skipped = True
            continue
        if parameter.keyword or skipped:
            kwargs[parameter.name] = value
        else:
            args.append(value)
    return Sample(sample_id, tuple(args), kwargs, leaves)


def _by_first_key(leaves: Mapping[Address, Any]) -> dict[str, dict[Address, Any]]:
    groups: dict[str, dict[Address, Any]] = {}
    for address, leaf in leaves.items():
        groups.setdefault(address[0], {})[address[1:]] = leaf
    return groups


def _build(name: str, slot: Slot, leaves: Mapping[Address, Any]) -> Any:
    if () in leaves:
        if len(leaves) > 1:
            raise mismatch(f"{name!r} is given both whole and in parts.", "Keep one of the two.")
        return _leaf(name, slot, leaves[()])
    if slot.kind == "dict" and slot.item and slot.item.kind == "tensor":
        leaves = {(".".join(address),): leaf for address, leaf in leaves.items()}
    parts = _by_first_key(leaves)
    if slot.kind not in ("dict", "list", "tuple", "any"):
        raise mismatch(f"{name!r} is a {slot.text}, so it has no part {next(iter(parts))!r}.")
    keys = list(slot.members or parts)
    is_dict = slot.kind == "dict" or (slot.kind == "any" and not all(map(str.isdecimal, parts)))
    if not is_dict and not slot.members:
        keys = [str(index) for index in range(len(parts))]
    if set(keys) != set(parts) or (slot.int_keys and not all(map(str.isdecimal, keys))):
        raise mismatch(
            f"{name!r} is a {slot.text}, and was given the parts {', '.join(parts)}.",
            "Give " + ", ".join(f"{name}.{key}" for key in keys) + ".",
        )
    items = {
        key: _build(f"{name}.{key}", slot.members.get(key) or slot.item or _ANYTHING, parts[key])
        for key in keys
    }
    if is_dict:
        return {int(key) if slot.int_keys else key: item for key, item in items.items()}
    return tuple(items.values()) if slot.kind == "tuple" else list(items.values())


def _leaf(name: str, slot: Slot, leaf: Any) -> Any:
    is_tensor = isinstance(leaf, TensorPlan)
    if slot.kind == "any" or (leaf is None and slot.optional):
        return leaf
    if slot.kind == "object":
        raise mismatch(
            f"{name!r} is a {slot.text}, which a config cannot describe.",
            "Export a method that takes tensors and builds that object itself.",
        )
    if is_tensor and slot.kind in ("dict", "list", "tuple"):
        part = "KEY" if slot.kind == "dict" else "0"
        raise mismatch(
            f"{name!r} is a {slot.text}.", f"Name each tensor in it, as `{name}.{part}`."
        )
    if not (is_tensor if slot.kind == "tensor" else type(leaf) in _LITERALS[slot.kind]):
        got, cure = ("a tensor", "value") if is_tensor else (repr(leaf), "shape")
        if slot.kind != "tensor":
            cure = "value"
        raise mismatch(f"{name!r} must be a {slot.text}, not {got}.", f"Give it a right `{cure}`.")
    if slot.kind == "tuple":
        return tuple(leaf)
    return float(leaf) if slot.kind == "float" else leaf
