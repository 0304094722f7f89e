"""Make the file that a recipe runs. What is measured is always a file that was loaded again."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch.export import Dim, ExportedProgram
from torch.utils import _pytree as pytree

from batchgauge.config.runners import Format
from batchgauge.config.schema import ExportOptions
from batchgauge.errors import BatchgaugeError, ModelError
from batchgauge_profiling.failures import gist, is_out_of_memory
from batchgauge_profiling.formats.base import LoadedModel, ModelFile, load_model
from batchgauge_profiling.formats.torchscript.rewriting import recast_program, recast_script
from batchgauge_profiling.inputs.batch import Batch, make_batch
from batchgauge_profiling.inputs.plan import Sample
from batchgauge_profiling.outputs import flatten
from batchgauge_profiling.runtimes.base import Recipe, Variant
from batchgauge_profiling.runtimes.onnx_runtime import input_name, require_onnx
from batchgauge_profiling.task import Task

SUFFIXES: dict[Format, str] = {
    "torchscript": ".pt",
    "onnx": ".onnx",
    "torch-exportedprogram": ".pt2",
}


def needs_conversion(source: ModelFile, recipe: Recipe) -> bool:
    changed = recipe.dtype is not None or recipe.freeze or recipe.channels_last
    return changed or source.format != recipe.runner.format


def convert(
    task: Task, source: ModelFile, recipe: Recipe, sample: Sample, batch_size: int | None
) -> Variant:
    """Only in a fork: the exporters change the model that they are given."""
    target = recipe.runner.format
    if target == "onnx":
        exporter = "onnx" if source.format == "torchscript" else "onnxscript"
        require_onnx(recipe.runner, exporter)
    device = task.open_device().torch_device
    started = time.perf_counter()
    path = task.new_folder() / f"model{SUFFIXES[target]}"
    try:
        with torch.no_grad():
            batch = make_batch(sample, batch_size).cast(recipe.torch_dtype).to(device)
            model = _changed(lambda: load_model(source, device), recipe, batch)
            flat = _WRITERS[source.format, target](model, batch, task.config.export, path)
    except Exception as error:
        if isinstance(error, BatchgaugeError) or is_out_of_memory(error):
            raise
        goal = " ".join(filter(None, (target, recipe.dtype)))
        raise ModelError(
            "conversion_failed", f"Converting to {goal} failed: {gist(error)}"
        ) from error
    file = ModelFile(path, target, "forward" if flat else source.method)
    return Variant(recipe, file, flat, 1000 * (time.perf_counter() - started))


def _changed(load: Callable[[], LoadedModel], recipe: Recipe, batch: Batch) -> LoadedModel:
    model = load()
    if (dtype := recipe.torch_dtype) is not None:
        if model.program is not None:
            recast_program(model.module.to(dtype), dtype)
        else:
            # A scripted model may go up to float32 on purpose, so its casts stay if it runs.
            model.module.to(dtype)
            follows = _runs(model, batch)
            model = load()
            model.module.to(dtype)
            if not follows:
                for graph in model.graphs:
                    recast_script(graph, dtype)
    if recipe.channels_last:
        for weight in model.module.parameters():
            if weight.ndim == 4:
                weight.data = weight.data.contiguous(memory_format=torch.channels_last)
    if recipe.freeze:
        keep = [] if model.file.method == "forward" else [model.file.method]
        return replace(model, module=torch.jit.freeze(model.module, preserved_attrs=keep))
    if model.program is not None and (recipe.dtype or recipe.channels_last):
        return replace(model, program=_export_again(model, batch))
    return model


def _runs(model: LoadedModel, batch: Batch) -> bool:
    try:
        batch.map(torch.clone).run(model.entry)
    except (RuntimeError, torch.jit.Error):
        return False
    return True


def _export_again(model: LoadedModel, batch: Batch) -> ExportedProgram:
    args, kwargs = batch.arguments()
    shapes: Any = torch.export.ShapesCollection()
    for tensor in batch.tensors:
        shapes[tensor] = [Dim.AUTO] * tensor.ndim
    return torch.export.export(model.module, args, kwargs, dynamic_shapes=shapes)


class _Flat(torch.nn.Module):
    """Tensors in and tensors out, which is all that every exporter understands."""

    def __init__(self, model: LoadedModel, sample: Sample) -> None:
        super().__init__()
        self.model = model.module
        self._loaded, self._sample = model, sample

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        outputs = Batch(self._sample, tensors).run(self._loaded.entry)
        return tuple(torch.as_tensor(leaf) for leaf in flatten(outputs).values())


def _traced(model: LoadedModel, batch: Batch) -> Any:
    """Tracing a call to a scripted method keeps that method's control flow."""
    wrapper = _Flat(model, batch.sample)
    wrapper.training = False
    tensors = tuple(tensor.clone() for tensor in batch.tensors)
    return torch.jit.trace(wrapper, tensors, check_trace=False, strict=False)


def _save_script(model: LoadedModel, batch: Batch, options: ExportOptions, path: Path) -> bool:
    torch.jit.save(model.module, path)
    return False


def _save_program(model: LoadedModel, batch: Batch, options: ExportOptions, path: Path) -> bool:
    assert model.program is not None
    torch.export.save(model.program, path)
    return False


def _script_to_program(
    model: LoadedModel, batch: Batch, options: ExportOptions, path: Path
) -> bool:
    from torch._export.converter import TS2EPConverter

    program = TS2EPConverter(_traced(model, batch).eval(), tuple(batch.tensors), {}).convert()
    torch.export.save(program, path)
    return True


def _program_to_script(
    model: LoadedModel, batch: Batch, options: ExportOptions, path: Path
) -> bool:
    graph = model.module.graph
    for node in list(graph.nodes):
        if node.op == "call_function" and "_assert" in str(node.target) and not node.users:
            graph.erase_node(node)
        elif node.op == "call_function" and node.target is torch.ops.aten.sym_size.int:
            node.op, node.target = "call_method", "size"  # The tracer follows only this form.
        elif node.op == "call_function" and isinstance(node.target, torch._ops.OpOverload):
            _call_as_method(node)
    model.module.recompile()
    torch.jit.save(_traced(model, batch), path)
    return True


def _call_as_method(node: torch.fx.Node) -> None:
    """A traced size reaches an operator as a size only through the tensor's own method."""
    name = node.target.__name__.partition(".")[0]  # type: ignore[union-attr]
    sizes = pytree.tree_leaves(node.args[1:])
    if hasattr(torch.Tensor, name) and any(
        isinstance(size, torch.fx.Node) and isinstance(size.meta.get("val"), torch.SymInt)
        for size in sizes
    ):
        node.op, node.target = "call_method", name


def _script_to_onnx(model: LoadedModel, batch: Batch, options: ExportOptions, path: Path) -> bool:
    names = _onnx_names(batch)
    axes = {name: plan.dynamic_axes for name, plan in zip(names, batch.sample.tensors, strict=True)}
    torch.onnx.export(
        _traced(model, batch).eval(),
        tuple(batch.tensors),
        str(path),
        input_names=names,
        dynamic_axes=axes if options.dynamic else None,
        opset_version=options.opset,
        # Folding mixes CPU constants with a GPU's weights. ONNX Runtime folds when it loads.
        do_constant_folding=not any(tensor.is_cuda for tensor in batch.tensors),
        dynamo=False,
    )
    return True


def _program_to_onnx(model: LoadedModel, batch: Batch, options: ExportOptions, path: Path) -> bool:
    assert model.program is not None
    exported = torch.onnx.export(model.program, opset_version=options.opset, verbose=False)
    assert exported is not None
    exported.save(path)
    return True


def _onnx_names(batch: Batch) -> list[str]:
    return [input_name(index, plan.name) for index, plan in enumerate(batch.sample.tensors)]


_WRITERS: dict[tuple[Format, Format], Callable[[LoadedModel, Batch, ExportOptions, Path], bool]] = {
    ("torchscript", "torchscript"): _save_script,
    ("torchscript", "onnx"): _script_to_onnx,
    ("torchscript", "torch-exportedprogram"): _script_to_program,
    ("torch-exportedprogram", "torchscript"): _program_to_script,
    ("torch-exportedprogram", "onnx"): _program_to_onnx,
    ("torch-exportedprogram", "torch-exportedprogram"): _save_program,
}
"""Each writes the file, and tells whether that takes its tensors in a row."""
