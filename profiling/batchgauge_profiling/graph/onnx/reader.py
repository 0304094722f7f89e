"""Read an ONNX file's nodes as operators, and watch them run in ONNX Runtime."""

import json
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from batchgauge_profiling.graph.onnx import operators
from batchgauge_profiling.graph.onnx.file import OnnxNode, load_proto, stored_tensors
from batchgauge_profiling.graph.onnx.module import OnnxModule
from batchgauge_profiling.graph.ops import Graph, Op, TensorInfo

Event = dict[str, Any]

_DTYPES = {"float": "float32", "double": "float64"}
_KERNEL = "_kernel_time"


class OnnxReader:
    """The operators are the file's own, before ONNX Runtime fuses any."""

    dialect = "onnx"

    def __init__(self, module: OnnxModule) -> None:
        module.session = None  # Each session holds a copy of the weights.
        self.module, self._file = module, module.file
        self._folder = tempfile.TemporaryDirectory()
        counts = Counter(node.name for node in self._file.nodes)
        self.nodes = [
            node if node.name and counts[node.name] == 1 else replace(node, name=f"{node.type}#{i}")
            for i, node in enumerate(self._file.nodes)
        ]

    def graph(self) -> Graph:
        return self._graph({})

    def observe(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Graph:
        session = self.open_profiled("none")
        session.run(None, self.module.feeds(args))
        seen = {node_name(e): _tensors(e) for e in node_events(end_profile(session))}
        return self._graph(seen)

    def open_profiled(self, optimization: str) -> Any:
        return self.module.open(self._named_path, optimization, Path(self._folder.name, "profile"))

    @cached_property
    def weights(self) -> dict[int, list[torch.Tensor]]:
        """The float32 tensors that each operator reads. External ones are mapped, not loaded."""
        stored = dict(self._float_weights())
        own = ([stored[name] for name in node.inputs if name in stored] for node in self.nodes)
        return {index: tensors for index, tensors in enumerate(own) if tensors}

    def _float_weights(self) -> Iterator[tuple[str, torch.Tensor]]:
        from onnx import numpy_helper

        for name, tensor in stored_tensors(load_proto(self._file.path).graph):
            if tensor.data_type != tensor.FLOAT or not tensor.dims or 0 in tensor.dims:
                continue
            if place := {entry.key: entry.value for entry in tensor.external_data}:
                path, offset = self._file.path.parent / place["location"], place.get("offset", 0)
                values: Any = np.memmap(path, np.float32, "c", int(offset), tuple(tensor.dims))
            else:
                values = numpy_helper.to_array(tensor).copy()
            yield name, torch.from_numpy(values)

    @cached_property
    def _named_path(self) -> Path:
        """The profiler knows nodes by name, so a file with unnamed nodes or twins is copied."""
        if self.nodes == self._file.nodes:
            return self._file.path
        proto = load_proto(self._file.path)
        nodes = (node for node in proto.graph.node if node.op_type != "Constant")
        for node, named in zip(nodes, self.nodes, strict=True):
            node.name = named.name
        is_split = any(tensor.external_data for _, tensor in stored_tensors(proto.graph))
        folder = self._file.path.parent if is_split else self._folder.name
        with tempfile.NamedTemporaryFile(dir=folder, suffix=".onnx", delete=False) as copy:
            copy.write(proto.SerializeToString())
        return Path(copy.name)

    def _graph(self, seen: Mapping[str, tuple[list[TensorInfo], list[TensorInfo]]]) -> Graph:
        values: dict[str, Any] = {
            name: tensor.values[0]
            if tensor.values and not tensor.shape
            else TensorInfo(tuple(map(int, tensor.shape)), tensor.dtype)
            for name, tensor in self._file.weights.items()
        }
        producers: dict[str, int] = {}
        active, ops = set(self._file.inputs), []
        for index, node in enumerate(self.nodes):
            inputs, outputs = seen.get(node.name, ([], []))
            # Weights that were packed ahead are missing from an event's inputs.
            given = [name for name in node.inputs if name]
            matched = given if len(given) == len(inputs) else given[:1]
            for name, tensor in zip(matched, inputs, strict=False):
                values.setdefault(name, tensor)
            values.update(zip(filter(None, node.outputs), outputs, strict=False))
            ops.append(_op(index, node, values, active, producers, outputs))
            producers.update(dict.fromkeys(node.outputs, index))
            if active.intersection(node.inputs):
                active.update(node.outputs)
        return Graph(ops, [producers[name] for name in self._file.outputs if name in producers])


def _op(
    index: int,
    node: OnnxNode,
    values: Mapping[str, Any],
    active: set[str],
    producers: Mapping[str, int],
    outputs: Sequence[TensorInfo],
) -> Op:
    kind, names = operators.kind_and_names(node)
    inputs, place = dict(zip(names, node.inputs, strict=True)), operators.place_of(node)
    op = Op(
        index=index,
        name=f"onnx::{node.type}",
        torch_kind=kind,
        layer=place.module or node.name,
        place=place,
        arguments=operators.with_attributes(node, {k: values.get(v) for k, v in inputs.items()}),
        activations=frozenset(key for key, value in inputs.items() if value in active),
        feeders={k: frozenset([producers[v]]) for k, v in inputs.items() if v in producers},
        is_view=operators.is_view(node),
        outputs=tuple(outputs),
    )
    return replace(op, flops=operators.flops_of(node, op))


def end_profile(session: Any) -> list[Event]:
    path = Path(session.end_profiling())
    events: list[Event] = json.loads(path.read_text("utf-8", errors="replace"), strict=False)
    path.unlink()
    return events


def node_events(events: Sequence[Event]) -> Iterator[Event]:
    """Without those inside a branch or a loop, whose own event holds their time."""
    nodes = [e for e in events if e.get("cat") == "Node" and e["name"].endswith(_KERNEL)]
    busy_until = -1
    for event in sorted(nodes, key=lambda event: (event["ts"], not _has_body(event))):
        if event["ts"] >= busy_until:
            busy_until = event["ts"] + event["dur"] if _has_body(event) else busy_until
            yield event


def node_name(event: Event) -> str:
    return str(event["name"]).removesuffix(_KERNEL)


def _has_body(event: Event) -> bool:
    return event["args"].get("op_name") in ("If", "Loop", "Scan")


def _tensors(event: Event) -> tuple[list[TensorInfo], list[TensorInfo]]:
    def side(key: str) -> list[TensorInfo]:
        typed = (item for each in event["args"].get(key, ()) for item in each.items())
        return [TensorInfo(tuple(shape), _DTYPES.get(dtype, dtype)) for dtype, shape in typed]

    return side("input_type_shape"), side("output_type_shape")
