"""Save an `nn.Module` as a file that a worker can load, and check that file against it.

This is the client's only module that imports torch, and is imported only when given a module.
"""

import inspect
import logging
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.export import Dim
from torch.utils import _pytree as pytree

from batchgauge.errors import InputError

_Class = TypeVar("_Class", bound=type[nn.Module])
_Arguments = tuple[tuple[Any, ...], dict[str, Any]]
_Run = Callable[[_Arguments], Any]
_TOLERANCE = 1e-3
_HALF_TOLERANCE = 2e-2


@dataclass(frozen=True)
class Saved:
    path: Path
    summary: str
    """What was done, for the user."""
    is_trace: bool = False
    """Then it takes `trace_inputs`, and keeps the example's shapes but not its values."""


def arguments_of(example: Any, keywords: Mapping[str, Any] | None = None) -> _Arguments:
    """A tuple holds positional arguments, a dict named ones, and anything else is the only one."""
    if isinstance(example, Mapping):
        args, kwargs = (), dict(example)
    else:
        args, kwargs = tuple(example) if isinstance(example, list | tuple) else (example,), {}
    arguments: _Arguments = pytree.tree_map(
        lambda leaf: torch.as_tensor(leaf) if hasattr(leaf, "__array__") else leaf,
        (args, {**kwargs, **(keywords or {})}),
    )
    return arguments


def save_module(
    module: nn.Module, example: _Arguments, folder: Path, batch_dim: int | None
) -> Saved:
    """Export it, or else trace it. The first way that holds at a second batch size is taken."""
    name = type(module).__name__
    if isinstance(module, torch.jit.ScriptModule):
        torch.jit.save(module, path := folder / f"{module.original_name}.pt")
        return Saved(path, "Saved the TorchScript module as it is.")
    with _evaluating(module):
        try:
            _call(module, example)
        except Exception as error:
            raise InputError(
                "inputs_mismatch",
                f"{name} fails on the example: {_cause(error)}",
                "Give a tuple of its positional arguments, or a dict of its named ones.",
            ) from error
        first, second = _two_batches(module, example, batch_dim)
        ways: tuple[tuple[str, str, Callable[[Path], _Run]], ...] = (
            ("Exported", ".pt2", lambda path: _export(module, first, path, None)),
            ("Exported", ".pt2", lambda path: _export(module, first, path, [batch_dim])),
            ("Traced", ".pt", lambda path: _trace(module, first, path)),
        )
        faults: dict[str, str] = {}
        for verb, suffix, write in ways:
            path = folder / f"{name}{suffix}"
            try:
                run = write(path)
                for arguments in filter(None, (first, second)):
                    _compare(run(_copied(arguments)), _call(module, arguments))
            except Exception as error:
                faults.setdefault(verb, _cause(error))
                continue
            sizes = [_rows(each, batch_dim) for each in (first, second) if each]
            checked = "on the example"
            if second:
                checked = f"at batch sizes {sizes[0]} and {sizes[1]}, so its batch is free"
            summary = f"{verb} {name}. The file matches the module {checked}."
            if verb == "Traced":
                summary += f" torch.export had failed: {faults['Exported']}"
            return Saved(path, summary, verb == "Traced")
    raise InputError(
        "export_failed",
        f"{name} could not be saved faithfully. Exported: {faults['Exported']} "
        f"Traced: {faults['Traced']}",
        "For branches and loops that depend on the inputs, submit `torch.jit.script(model)`.",
    )


def _named_leaves(module: nn.Module, arguments: _Arguments) -> dict[str, Any]:
    """Each tensor and plain value, under its path from the parameter: `x`, `state.0`."""
    args, kwargs = arguments
    if isinstance(module, torch.jit.ScriptModule):
        method: Any = module.forward
        names = [argument.name for argument in method.schema.arguments[1:]]
    else:
        parameters = inspect.signature(module.forward).parameters.values()
        names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    names += [f"arg{index}" for index in range(len(names), len(args))]
    leaves, _ = pytree.tree_flatten_with_path(dict(zip(names, args, strict=False)) | kwargs)
    return {".".join(pytree.keystr((key,)).strip(".[']") for key in path): x for path, x in leaves}


def with_parameters(base: _Class, names: Sequence[str]) -> _Class:
    """A subclass whose `forward(*tensors)` shows these names to the exporters."""

    def forward(self: nn.Module, *tensors: Tensor) -> Any:
        return base.forward(self, *tensors)

    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [inspect.Parameter(name, kind) for name in ("self", *names)]
    forward.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return type(base.__name__, (base,), {"forward": forward})  # type: ignore[return-value]


def _export(
    module: nn.Module, example: _Arguments, path: Path, free: list[int | None] | None
) -> _Run:
    """With `free` as None, every axis is left as free as the code allows."""
    example = _copied(example)
    shapes: Any = torch.export.ShapesCollection()
    for tensor in filter(torch.is_tensor, pytree.tree_leaves(example)):
        shapes[tensor] = {a: Dim.AUTO for a in range(tensor.ndim) if free is None or a in free}
    with module.register_forward_hook(lambda _module, _args, outputs: _plain(outputs)):
        program = torch.export.export(module, *example, dynamic_shapes=shapes)
    torch.export.save(program, path)
    loaded = torch.export.load(path).module()
    return lambda arguments: loaded(*arguments[0], **arguments[1])


def _trace(module: nn.Module, example: _Arguments, path: Path) -> _Run:
    leaves, tree = pytree.tree_flatten(example)

    class Traced(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = module

        def forward(self, *tensors: Tensor) -> Any:
            given = iter(tensors)
            args, kwargs = tree.unflatten(
                [next(given) if torch.is_tensor(x) else x for x in leaves]
            )
            outputs = _plain(self.model(*args, **kwargs))
            is_flat = isinstance(outputs, dict) and all(map(torch.is_tensor, outputs.values()))
            if is_flat or torch.is_tensor(outputs):
                return outputs
            return tuple(filter(torch.is_tensor, pytree.tree_leaves(outputs)))

    tensors = trace_inputs(module, _copied(example))
    wrapper = with_parameters(Traced, list(tensors))().eval()
    torch.jit.save(
        torch.jit.trace(wrapper, tuple(tensors.values()), strict=False, check_trace=False), path
    )
    loaded = torch.jit.load(path)
    return lambda arguments: loaded(*trace_inputs(module, arguments).values())


def trace_inputs(module: nn.Module, arguments: _Arguments) -> dict[str, Tensor]:
    leaves = _named_leaves(module, arguments).items()
    return {re.sub(r"\W", "_", name): leaf for name, leaf in leaves if torch.is_tensor(leaf)}


def write_sample(module: nn.Module, saved: Saved, example: _Arguments, folder: Path) -> list[Path]:
    """The example as a sample file, where the saved model does not hold its values."""
    tensors = trace_inputs(module, example) if saved.path.suffix == ".pt" else {}
    if not tensors or any(tensor.dtype == torch.bfloat16 for tensor in tensors.values()):
        return []  # NumPy has no bfloat16, so those inputs are made from their shapes.
    import numpy

    if not saved.is_trace:
        tensors = {k: v for k, v in _named_leaves(module, example).items() if torch.is_tensor(v)}
    arrays: dict[str, Any] = {name: tensor.numpy(force=True) for name, tensor in tensors.items()}
    numpy.savez(folder / "example.npz", **arrays)
    return [folder / "example.npz"]


def _two_batches(
    module: nn.Module, example: _Arguments, axis: int | None
) -> tuple[_Arguments, _Arguments | None]:
    """The example with at least two rows, as one would fix the batch, and a batch that differs."""
    if axis is None or not (rows := _rows(example, axis)):
        return example, None

    def resized(count: int, axes_after_first: tuple[int, ...]) -> _Arguments:
        leaves, tree = pytree.tree_flatten(example)
        places = [index for index, leaf in enumerate(leaves) if torch.is_tensor(leaf)]
        for index in places:
            leaf, axes = leaves[index], (axis,) if index == places[0] else axes_after_first
            for own in [a for a in axes if leaf.shape[a : a + 1] == (rows,)][:1]:
                taken = (torch.arange(count, device=leaf.device) % rows).sort().values
                leaves[index] = leaf.index_select(own, taken)
        return tree.unflatten(leaves)  # type: ignore[no-any-return]

    # A recurrent state has its batch on axis 1, and on a CPU an LSTM does not check its size.
    is_recurrent = any(isinstance(part, nn.RNNBase) for part in module.modules())
    for axes in [(1, axis)] if is_recurrent else [(axis,), (1, axis)]:
        first, second = (resized(max(rows, 2) + more, axes) for more in (0, 1))
        # Other values too, or a branch on them would pass for one that was saved.
        other = pytree.tree_map_only(Tensor, lambda x: -x if x.is_floating_point() else x, second)
        for candidate in (other, second):
            with suppress(Exception):
                _call(module, candidate)
                return first, candidate
    return example, None


def _rows(arguments: _Arguments, axis: int | None) -> int | None:
    tensors = filter(torch.is_tensor, pytree.tree_leaves(arguments))
    return next((x.shape[axis] for x in tensors if axis is not None and x.ndim > axis), None)


def _call(module: nn.Module, arguments: _Arguments) -> Any:
    args, kwargs = _copied(arguments)
    return _plain(module(*args, **kwargs))


def _copied(arguments: _Arguments) -> _Arguments:
    """For a model that changes its inputs or draws random numbers, every call starts alike."""
    torch.manual_seed(0)
    return pytree.tree_map_only(Tensor, lambda x: x.detach().clone(), arguments)  # type: ignore[no-any-return]


def _plain(outputs: Any) -> Any:
    """Dicts, tuples and tensors. Other objects, such as a decoder's cache, are left out."""
    if is_dataclass(outputs) and not isinstance(outputs, Mapping):
        outputs = vars(outputs)
    elif isinstance(outputs, tuple) and hasattr(outputs, "_asdict"):
        outputs = outputs._asdict()
    if isinstance(outputs, Mapping):
        return {k: kept for k, value in outputs.items() if (kept := _plain(value)) is not None}
    if isinstance(outputs, list | tuple):
        return tuple(kept for value in outputs if (kept := _plain(value)) is not None)
    return outputs if torch.is_tensor(outputs) else None


def _compare(actual: Any, expected: Any) -> None:
    ours, theirs = (
        pytree.tree_leaves(actual),
        list(filter(torch.is_tensor, pytree.tree_leaves(expected))),
    )
    if not theirs:
        raise ValueError("it returns no tensor")
    for got, wanted in zip(ours, theirs, strict=True):
        tolerance = _HALF_TOLERANCE if wanted.element_size() < 4 else _TOLERANCE
        tolerance *= wanted.is_floating_point()
        scale = wanted.float().nan_to_num(0, 0, 0).abs().median().item() if wanted.numel() else 0
        torch.testing.assert_close(
            got, wanted, rtol=tolerance, atol=tolerance * scale, equal_nan=True
        )


@contextmanager
def _evaluating(module: nn.Module) -> Iterator[None]:
    """In eval mode, and without the fused layers that no other runtime has. All is put back."""
    modes = [(part, part.training) for part in module.modules()]
    fast_path, silenced = torch.backends.mha.get_fastpath_enabled(), logging.root.manager.disable
    try:
        torch.backends.mha.set_fastpath_enabled(False)
        logging.disable(logging.ERROR)
        module.eval()
        devices = sorted({p.device.index for p in module.parameters() if p.is_cuda})
        with (
            torch.no_grad(),
            torch.random.fork_rng(devices),
            warnings.catch_warnings(action="ignore"),
        ):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fast_path)
        logging.disable(silenced)
        for part, training in modes:
            part.training = training


def _cause(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200].rstrip('.')}."
