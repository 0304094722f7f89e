"""Load a TorchScript file or an exported program onto a device, ready for inference."""

import contextlib
import importlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram

from batchgauge.config.runners import Format
from batchgauge.errors import BatchgaugeError, InputError
from batchgauge_profiling.failures import explain_load, is_device_error
from batchgauge_profiling.formats.exported.devices import (
    load_program,
    relax_assertions,
)
from batchgauge_profiling.formats.placement import Placement, Retargeting, SiteFinder
from batchgauge_profiling.formats.torchscript.devices import load_script
from batchgauge_profiling.formats.torchscript.traced_inputs import traced_inputs
from batchgauge_profiling.inputs.signature import Signature, example_signature, script_signature

_OPERATOR_LIBRARIES = re.compile(r"\b(torchvision|torchaudio|torch_scatter|torch_sparse|torchao)\b")
"""Imported when a model needs their operators. A file never chooses any other module to import."""


@dataclass(frozen=True)
class ModelFile:
    path: Path
    format: Format
    method: str = "forward"
    placement: Placement = field(default_factory=Placement)


@dataclass(frozen=True)
class LoadedModel:
    file: ModelFile
    module: Any
    program: ExportedProgram | None = None
    retargeting: Retargeting = field(default_factory=Retargeting)
    was_training: bool = False
    graphs: Sequence[Any] = ()
    """Of all of a TorchScript file's methods and functions."""

    def allow_autocast(self) -> None:
        if self.program is not None:
            relax_assertions(self.program.graph_module, "dtype")
            relax_assertions(self.module, "dtype")

    def forget_shapes(self) -> None:
        """TorchScript specialises for its first two shapes, and is generic for any later one."""
        if self.program is None:
            self.script_method._debug_flush_compilation_cache()

    @property
    def entry(self) -> Callable[..., Any]:
        """What a user would call."""
        method = self.file.method
        entry: Callable[..., Any] = (
            self.module if method == "forward" else getattr(self.module, method)
        )
        return entry

    @property
    def script_method(self) -> Any:
        return self.module._c._get_method(self.file.method)

    def signature(self) -> Signature:
        if self.program is None:
            return script_signature(self.script_method)
        return example_signature(self.example(), len(_example_inputs(self.program)[0]))

    def example(self) -> dict[str, Any]:
        """The arguments that it was exported with, by name. A meta tensor has no values."""
        if self.program is None:
            names = (parameter.name for parameter in self.signature().parameters)
            recorded = traced_inputs(self.file.path, self.file.method) or []
            return dict(zip(names, recorded, strict=False))
        args, kwargs = _example_inputs(self.program)
        call = self.program.module_call_graph[0].signature
        known = [name for name in (call and call.forward_arg_names) or [] if name not in kwargs]
        names_ = known if len(known) == len(args) else [f"arg{i}" for i in range(len(args))]
        return {**dict(zip(names_, args, strict=True)), **kwargs}


def load_model(file: ModelFile, device: torch.device) -> LoadedModel:
    load = _load_script if file.format == "torchscript" else _load_program
    try:
        try:
            return load(file, device)
        except RuntimeError as error:
            if not _import_operators(str(error)):
                raise
            return load(file, device)
    except BatchgaugeError:
        raise
    except Exception as error:
        raise explain_load(error) from error


def find_placement(
    file: ModelFile, device: torch.device, run: Callable[[LoadedModel], object]
) -> ModelFile:
    """For a file that mixes devices as saved: the least change with which `run` does not."""

    def placed(placement: Placement) -> ModelFile:
        return replace(file, placement=placement)

    def mixes_devices(candidate: ModelFile) -> bool:
        try:
            run(load_model(candidate, device))
        except Exception as error:
            return is_device_error(error)
        return False

    sites: frozenset[int] = frozenset()
    while True:
        # A tensor that was moved may now meet another that is still on the CPU.
        model = load_model(placed(Placement(sites, marked=True)), device)
        with (
            contextlib.suppress(Exception),
            torch.jit.optimized_execution(False),  # type: ignore[attr-defined]
            SiteFinder(device) as finder,
        ):
            run(model)
        del model
        if finder.sites <= sites:
            break
        sites |= finder.sites
    candidates = placed(Placement(sites)), placed(Placement(everything=True))
    return next((each for each in candidates if not mixes_devices(each)), file)


def _import_operators(error: str) -> bool:
    if found := _OPERATOR_LIBRARIES.search(error):
        with contextlib.suppress(ImportError):
            return bool(importlib.import_module(found[1]))
    return False


def _load_script(file: ModelFile, device: torch.device) -> LoadedModel:
    module, graphs, retargeting = load_script(file.path, file.placement, device)
    methods = [name for name in module._c._method_names() if not name.startswith("__")]
    if file.method not in methods:
        raise _unknown_method(file.method, methods)
    was_training = bool(getattr(module, "training", False)) or any(
        getattr(part, "training", False) for part in module.modules()
    )
    if was_training:
        # A trace keeps the flag but never reads it.
        was_training = any('name="training"' in graph.str() for graph in graphs)
        module.eval()
    return LoadedModel(file, module, None, retargeting, was_training, graphs)


def _load_program(file: ModelFile, device: torch.device) -> LoadedModel:
    if file.method != "forward":
        raise _unknown_method(file.method, ["forward"])
    program, retargeting = load_program(file.path, file.placement, device)
    return LoadedModel(file, program.module(), program, retargeting)


def _example_inputs(program: ExportedProgram) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if program.example_inputs is not None:
        args, kwargs = program.example_inputs
        return args, kwargs
    leaves = [
        torch.empty([_hint(size) for size in value.shape], dtype=value.dtype, device="meta")
        if isinstance(value, torch.Tensor)
        else value
        for value in (node.meta.get("val") for node in user_inputs(program))
    ]
    args, kwargs = program.call_spec.in_spec.unflatten(leaves)
    return args, kwargs


def _hint(size: int | torch.SymInt) -> int:
    return size if isinstance(size, int) else int(size.node.hint or 2)


def user_inputs(program: ExportedProgram) -> list[torch.fx.Node]:
    placeholders = program.graph.find_nodes(op="placeholder")
    specs = program.graph_signature.input_specs
    return [
        n for n, spec in zip(placeholders, specs, strict=True) if spec.kind.name == "USER_INPUT"
    ]


def _unknown_method(wanted: str, methods: list[str]) -> InputError:
    if not methods:
        return InputError(
            "unknown_method",
            "The model has no method to call.",
            "Give it a forward(), or mark one with @torch.jit.export, and export it again.",
        )
    return InputError(
        "unknown_method",
        f"The model has no method {wanted!r}. It has: {', '.join(methods)}.",
        f"Choose one in the config, as in `method: {methods[0]}`.",
    )
