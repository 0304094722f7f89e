"""Tell the user which inputs the model wants, as far as the model shows it."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from batchgauge.errors import InputError
from batchgauge_profiling.inputs.declared.signature import Signature, Slot
from batchgauge_profiling.inputs.declared.usage import Usage
from batchgauge_profiling.inputs.files import read_tensor
from batchgauge_profiling.inputs.plan import Address, Sample, TensorPlan, shape_text
from batchgauge_profiling.weights import dtype_name

_EXAMPLE_VALUES = {"int": 1, "float": 1.0, "bool": False, "str": "text"}
_EXAMPLE_SIDE = 224
_EXAMPLE_LENGTH = 128


def inputs_required(
    signature: Signature,
    usages: Mapping[Address, Usage],
    recorded: Mapping[Address, Any],
    given: set[Address],
) -> InputError:
    """The error for missing inputs, with a config to paste."""
    required = [p for p in signature.parameters if p.required and not p.slot.optional]
    if strange := next((p for p in required if p.slot.kind == "object"), None):
        return InputError(
            "inputs_required",
            f"{signature} takes a {strange.slot.text}, which a config cannot describe.",
            "Export a method that takes tensors and builds that object itself.",
        )
    entries = [
        f"  - {{name: {json.dumps('.'.join(address))}, "
        f"{_suggest(slot, address, usages, recorded)}}}"
        for parameter in required
        for address, slot in _parts((parameter.name,), parameter.slot, [*recorded, *usages])
    ]
    roots = {address[0] for address in given}
    missing = ", ".join(parameter.name for parameter in required if parameter.name not in roots)
    return InputError(
        "inputs_required",
        f"Nothing says what {signature} takes for {missing}.",
        f"Send `samples`, or this config. Its literals and its sizes of {_EXAMPLE_LENGTH} and "
        f"{_EXAMPLE_SIDE} are guesses, so put in your own:\n" + "\n".join(["inputs:", *entries]),
    )


def _parts(address: Address, slot: Slot, seen: list[Address]) -> Iterator[tuple[Address, Slot]]:
    members = dict(slot.members)
    if slot.item is not None:
        depth = len(address)
        keys = [other[depth] for other in seen if other[:depth] == address and len(other) > depth]
        members = dict.fromkeys(keys or ["KEY" if slot.kind == "dict" else "0"], slot.item)
    if not members:
        yield address, slot
    for key, member in members.items():
        yield from _parts((*address, key), member, seen)


def _suggest(
    slot: Slot, address: Address, usages: Mapping[Address, Usage], recorded: Mapping[Address, Any]
) -> str:
    if slot.kind in _EXAMPLE_VALUES:
        return f"value: {json.dumps(_EXAMPLE_VALUES[slot.kind])}"
    usage, known = usages.get(address, Usage()), recorded.get(address)
    if isinstance(known, TensorPlan):
        return f"shape: {list(known.shape)}, dtype: {dtype_name(known.dtype)}"
    shape = [1, usage.features or _EXAMPLE_LENGTH]
    if usage.channels and usage.rank:
        shape = [1, usage.channels, *[_EXAMPLE_SIDE] * (usage.rank - 2)]
    return f"shape: {shape}, dtype: {dtype_name(usage.dtype) if usage.dtype else 'float32'}"


def diagnose(
    sample: Sample, usages: Mapping[Address, Usage], recorded: Mapping[Address, Any]
) -> str | None:
    """How the inputs of a failed call differ from what the model shows."""
    cures = [
        cure
        for address, plan in sample.leaves.items()
        if isinstance(plan, TensorPlan)
        for cure in _cures(plan, usages.get(address, Usage()), recorded.get(address))
    ]
    return " ".join(cures) or None


def _cures(plan: TensorPlan, usage: Usage, known: Any) -> Iterator[str]:
    name, shape = f"`{plan.name}`", shape_text(plan.shape)
    known = known if isinstance(known, TensorPlan) else None
    dtype = known.dtype if known else usage.dtype
    if dtype is not None and dtype != plan.dtype:
        yield f"{name} is {dtype_name(plan.dtype)}; give it `dtype: {dtype_name(dtype)}`."
    if usage.rows and plan.stored and (values := read_tensor(plan.stored)).numel():
        low, high = values.min().item(), values.max().item()
        if low < 0 or high >= usage.rows:
            yield f"{name} holds {low}..{high}, but its table's range is 0..{usage.rows - 1}."
            return
    if known and known.shape_at(None) != plan.shape_at(_rows(known, plan)):
        exported = shape_text(known.shape)
        yield f"{name} is {shape}, but the model was exported with {exported}; use that."
    elif usage.features and plan.shape[-1:] != (usage.features,):
        yield f"{name} is {shape}, but its last axis must be {usage.features} long."
    elif usage.rank and (len(plan.shape) != usage.rank or plan.shape[1] != usage.channels):
        yield f"{name} is {shape}, but needs {usage.rank} axes and {usage.channels} channels."


def _rows(known: TensorPlan, plan: TensorPlan) -> int | None:
    axis = plan.batch_axis
    return known.shape[axis] if axis is not None and axis < len(known.shape) else None
