"""Read a program whose inputs or outputs are a library's classes. Its graph needs none of them."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

from torch._export.serde import serialize

_PLAIN = (None, "builtins.dict", "builtins.list", "builtins.tuple")


@dataclass
class Replaced:
    inputs: bool = False
    """Whether an input was of such a class, so that the saved example no longer fits."""


@contextlib.contextmanager
def plain_containers() -> Iterator[Replaced]:
    """While loading, each class becomes a dict of its fields, or else a tuple."""
    replaced, read_artifact = Replaced(), serialize.deserialize_torch_artifact
    reader = serialize.GraphModuleDeserializer
    read_graph = reader.deserialize

    def read_plain_graph(self: Any, graph: Any, *args: Any, **kwargs: Any) -> Any:
        for signature in filter(None, (call.signature for call in graph.module_call_graph)):
            for side in ("in_spec", "out_spec"):
                protocol, tree = json.loads(getattr(signature, side))
                plain = _plain(tree, graph.treespec_namedtuple_fields or {})
                replaced.inputs |= side == "in_spec" and plain != tree
                setattr(signature, side, json.dumps([protocol, plain]))
        return read_graph(self, graph, *args, **kwargs)

    def read_without_classes(saved: Any) -> Any:
        try:
            return read_artifact(saved)
        except (ImportError, AttributeError):  # The example is pickled, with its classes.
            return None

    with (
        patch.object(reader, read_graph.__name__, read_plain_graph),
        patch.object(serialize, read_artifact.__name__, read_without_classes),
    ):
        yield replaced


def _plain(tree: dict[str, Any], named_tuples: dict[str, Any]) -> dict[str, Any]:
    children = [_plain(child, named_tuples) for child in tree["children_spec"]]
    if tree["type"] in _PLAIN:
        return tree | {"children_spec": children}
    context = tree["context"]
    if isinstance(context, str) and context in named_tuples:
        context = named_tuples[context].field_names
    elif isinstance(context, str):
        with contextlib.suppress(ValueError):
            context = json.loads(context)
    # A dataclass lists the fields that are set, and then those that are None.
    candidates = [context, *context[:1]] if isinstance(context, list) else []
    for names in candidates:
        are_names = isinstance(names, list) and all(isinstance(name, str) for name in names)
        if are_names and len(set(names)) == len(children):
            return {
                "type": "builtins.dict",
                "context": json.dumps(names),
                "children_spec": children,
            }
    return {"type": "builtins.tuple", "context": "null", "children_spec": children}
