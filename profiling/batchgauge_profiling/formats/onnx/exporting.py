"""Write a torch model as ONNX, with named outputs and named free axes."""

import contextlib
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram

from batchgauge.config.schema import ExportOptions
from batchgauge.errors import ModelError
from batchgauge_profiling.formats.base import LoadedModel
from batchgauge_profiling.formats.exported import program_of
from batchgauge_profiling.inputs.batch import Batch
from batchgauge_profiling.inputs.plan import Sample
from batchgauge_profiling.outputs.arrays import flatten
from batchgauge_profiling.system.environment import require

_FAST_PATH = re.compile("_transformer_encoder_layer_fwd|_native_multi_head_attention")


def input_names(sample: Sample) -> list[str]:
    names = (plan.name for plan in sample.tensors)
    return [f"{name}_{index}" if name.isdecimal() else name for index, name in enumerate(names)]


def feeds(wanted: list[str], batch: Batch) -> dict[str, torch.Tensor]:
    """An export drops the inputs that it never reads; a `.nav` names them in its own way."""
    given = dict(zip(input_names(batch.sample), batch.tensors, strict=True))
    if set(wanted) <= set(given):
        return {name: given[name] for name in wanted}
    return dict(zip(wanted, batch.tensors, strict=True))


def output_names(model: LoadedModel, batch: Batch) -> list[str]:
    """The model's own keys, or else `output`, or `output_0` and so on."""
    taken, names = set(input_names(batch.sample)), []
    for path in flatten(batch.map(torch.clone).run(model.entry)):
        name = re.sub(r"\W+", "_", path).strip("_")
        name = name if name[:1].isalpha() else f"output_{name}".rstrip("_")
        while name in taken:
            name += "_out"
        taken.add(name)
        names.append(name)
    return names


def write_trace(model: LoadedModel, batch: Batch, options: ExportOptions, path: Path) -> bool:
    require("Converting to ONNX", "onnx", extra="onnx")
    names, outputs = input_names(batch.sample), output_names(model, batch)
    axes = {name: plan.dynamic_axes for name, plan in zip(names, batch.sample.tensors, strict=True)}
    with _explaining_fast_path():
        torch.onnx.export(
            model.as_traced(batch).eval(),
            tuple(batch.tensors),
            str(path),
            input_names=names,
            output_names=outputs,
            dynamic_axes=axes if options.dynamic else None,
            opset_version=options.opset,
            # Folding mixes CPU constants with a GPU's weights. ONNX Runtime folds when it loads.
            do_constant_folding=not any(tensor.is_cuda for tensor in batch.tensors),
            dynamo=False,
        )
    return True


def write_through_program(
    model: LoadedModel, batch: Batch, options: ExportOptions, path: Path
) -> bool:
    """For a trace that the older exporter refuses, or whose length it writes into the graph."""
    outputs = output_names(model, batch)
    write_program(program_of(model, batch), outputs, batch, options, path)
    return True


def write_program(
    program: ExportedProgram, outputs: list[str], batch: Batch, options: ExportOptions, path: Path
) -> None:
    require("Converting to ONNX", "onnxscript", extra="onnx")
    attention: Any = {torch.ops.aten.scaled_dot_product_attention.default: _attention}
    exported = torch.onnx.export(
        program,
        opset_version=options.opset,
        # From opset 23 on, attention is one operator already.
        custom_translation_table=attention if (options.opset or 0) < 23 else None,
        verbose=False,
    )
    assert exported is not None
    graph = exported.model.graph
    _name_values(graph, input_names(batch.sample), outputs)
    _name_axes(graph, batch.sample)
    _split_unsqueezes(graph)
    exported.save(path)


def _attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """Attention in the form that ONNX Runtime's transformer optimiser fuses, where that is exact.

    The exporter's own scales the query and the key apart, and guards against NaN.
    """
    import onnx_ir as ir
    from onnxscript import opset18
    from onnxscript.function_libs.torch_lib.ops.nn import aten_scaled_dot_product_attention

    op: Any = opset18
    is_added = attn_mask is None or attn_mask.dtype != ir.DataType.BOOL
    is_plain = is_added and not (dropout_p or is_causal or enable_gqa or scale == 0)
    if not (is_plain and len(query.shape) == 4 and isinstance(query.shape[3], int)):
        return aten_scaled_dot_product_attention(
            query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa
        )
    divisor = ir.tensor(1 / scale if scale else math.sqrt(query.shape[3]), dtype=query.dtype)
    scores = op.MatMul(query, op.Transpose(key, perm=[0, 1, 3, 2]))
    scores = op.Div(scores, op.Constant(value=divisor))
    scores = scores if attn_mask is None else op.Add(scores, attn_mask)
    return op.MatMul(op.Softmax(scores, axis=-1), value)


def _name_values(graph: Any, inputs: list[str], outputs: list[str]) -> None:
    wanted: dict[Any, str] = {}
    for values, names in ((graph.inputs, inputs), (graph.outputs, outputs)):
        if len(values) == len(names):
            wanted |= {
                value: name
                for value, name in zip(values, names, strict=True)
                if value not in wanted
            }
    inner = (value for node in graph.all_nodes() for value in node.outputs)
    for value in [*inner, *graph.initializers.values()]:
        if value not in wanted and value.name in wanted.values():
            value.name += "__inner"
    for value, name in wanted.items():
        value.name = name


def _name_axes(graph: Any, sample: Sample) -> None:
    import onnx_ir as ir

    names = {
        str(value.shape[axis]): name
        for value, plan in zip(graph.inputs, sample.tensors, strict=False)
        for axis, name in plan.dynamic_axes.items()
        if axis < len(value.shape) and not isinstance(value.shape[axis], int)
    }
    for value in [*graph.inputs, *(value for node in graph.all_nodes() for value in node.outputs)]:
        if value.shape is not None:
            value.shape = ir.Shape([names.get(str(size), size) for size in value.shape])


def _split_unsqueezes(graph: Any) -> None:
    """The exporter merges a mask's two, and ONNX Runtime's optimiser looks for both."""
    import onnx_ir as ir

    for node in [use.node for value in graph.inputs for use in value.uses()]:
        axes = (
            node.inputs[1].const_value if node.op_type == "Unsqueeze" and node.inputs[1:] else None
        )
        if axes is None or axes.numpy().tolist() != [1, 2]:
            continue
        first, second = (
            ir.node("Constant", [], {"value": ir.tensor([axis], dtype=ir.DataType.INT64)})
            for axis in (1, 2)
        )
        before = ir.node("Unsqueeze", [node.inputs[0], first.outputs[0]])
        node.prepend([first, second, before])
        node.replace_input_with(0, before.outputs[0])
        node.replace_input_with(1, second.outputs[0])
        for index, added in enumerate((first, second, before)):
            added.name = added.outputs[0].name = f"{node.name}_part{index}"


@contextlib.contextmanager
def _explaining_fast_path() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not (found := _FAST_PATH.search(str(error))):
            raise
        raise ModelError(
            "conversion_failed",
            f"The trace holds torch's fused aten::{found[0]}, which has no ONNX form.",
            "Run `torch.backends.mha.set_fastpath_enabled(False)` before tracing, or export "
            "a .pt2.",
        ) from error
