"""Read a TorchScript method's parameters, and how its graph uses them."""

from collections.abc import Iterator
from typing import Any

import torch

from batchgauge_profiling.formats.torchscript.rewriting import script_nodes
from batchgauge_profiling.inputs.declared.signature import NO_DEFAULT, Parameter, Signature, Slot
from batchgauge_profiling.inputs.declared.usage import Flow, Usage, UsageReader
from batchgauge_profiling.inputs.plan import Address

_SCRIPT_KINDS = {
    "TensorType": "tensor",
    "IntType": "int",
    "FloatType": "float",
    "BoolType": "bool",
    "StringType": "str",
    "ClassType": "object",
}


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


def script_usages(module: Any, method: Any) -> dict[Address, Usage]:
    graph, reader = method.inlined_graph, UsageReader()
    names = (Flow((parameter.name,)) for parameter in script_signature(method).parameters)
    given = zip(graph.inputs(), (module._c, *names), strict=True)
    known: dict[int, Any] = {value.unique(): meaning for value, meaning in given}
    for node in script_nodes(graph):
        name = node.kind().partition("::")[2]
        args = [known.get(value.unique()) for value in node.inputs()]
        if name == "Constant":
            is_code = node.output().type().kind() in ("FunctionType", "ClassType")
            outputs = [] if is_code else [node.output().toIValue()]
        elif name == "GetAttr" and isinstance(args[0], torch._C.ScriptModule):
            owner: Any = args[0]
            outputs = [owner.getattr(node.s("name"))]
        elif name == "If":
            outputs = list(_merge_branches(node, known))
        else:
            outputs = reader.step(name, args, node.outputsSize())
        known.update(zip((value.unique() for value in node.outputs()), outputs, strict=False))
    return reader.usages


def _merge_branches(node: Any, known: dict[int, Any]) -> Iterator[Any]:
    """Of a value's two origins, the one that is closest to the input as it was given."""
    for values in zip(*(block.outputs() for block in node.blocks()), strict=True):
        meanings = [known.get(value.unique()) for value in values]
        flows = [meaning for meaning in meanings if isinstance(meaning, Flow)]
        tensors = (meaning for meaning in meanings if isinstance(meaning, torch.Tensor))
        yield max(flows, key=lambda flow: flow.same_shape) if flows else next(tensors, None)
