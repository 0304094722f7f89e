"""torchfunc's three checks. Each gives indices into `children()` or into `modules()`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

import torch
from torch import nn

from batchgauge.audit import TensorCoreFit
from batchgauge_profiling.audit.module_traits import Survey
from batchgauge_profiling.audit.wording import some_of
from batchgauge_profiling.graph import has_graph
from batchgauge_profiling.graph.ops import Op
from batchgauge_profiling.system.environment import installed

Found = TypeVar("Found")

_TENSOR_CORE_DTYPES = ("float16", "bfloat16", "float8", "int8", "uint8", "qint8", "quint8")


class _Check(ABC, Generic[Found]):
    def children(self, module: nn.Module) -> Found:
        """Look at the direct children only, numbered as `module.children()` gives them."""
        return self._find(module.children(), Survey(module))

    def modules(self, module: nn.Module) -> Found:
        """Look at every module, numbered as `module.modules()` gives them: the root is 0."""
        return self._find(module.modules(), Survey(module))

    def tips(self, module: nn.Module) -> str:
        """Advice on what `modules` finds, or "" if it finds nothing."""
        return self._advise(self.modules(module))

    @abstractmethod
    def _find(self, modules: Iterable[nn.Module], survey: Survey) -> Found: ...

    @abstractmethod
    def _advise(self, found: Any) -> str: ...


class Depthwise(_Check[Iterator[int]]):
    """Finds convolutions with one group for each of their (two or more) input channels.

    `checkers` replace that test: a module counts when any of them returns True for it.
    """

    def __init__(self, checkers: Iterable[Callable[[nn.Module], bool]] | None = None) -> None:
        self.checkers = (self.default_checker,) if checkers is None else tuple(checkers)

    @classmethod
    def default_checker(cls, module: nn.Module) -> bool:
        """Whether this module itself, not one of its children, is a depthwise convolution."""
        return _is_depthwise(module, Survey(module) if has_graph(module) else None)

    def _find(self, modules: Iterable[nn.Module], survey: Survey) -> Iterator[int]:
        for index, module in enumerate(modules):
            # A frozen or exported part can only be read through its root, as the survey has done.
            if any(
                _is_depthwise(module, survey) if _is_default(check) else check(module)
                for check in self.checkers
            ):
                yield index

    def _advise(self, found: Iterable[int]) -> str:
        return _tip(
            "Depthwise convolutions",
            found,
            "They save FLOPs and memory, but their fastest kernels need channels_last: call "
            "`.to(memory_format=torch.channels_last)` on the model and its inputs, and measure.",
        )


def _is_default(checker: object) -> bool:
    return getattr(checker, "__func__", None) is vars(Depthwise)["default_checker"].__func__


def _is_depthwise(module: nn.Module, survey: Survey | None) -> bool:
    if survey and any(product.is_depthwise for product in survey[module].products):
        return True
    groups = getattr(module, "groups", None)
    return isinstance(groups, int) and groups > 1 and groups == getattr(module, "in_channels", None)


class Inplace(_Check[Iterator[int]]):
    """Finds modules that have one of the attributes `inplace` set, or run an in-place operator."""

    def __init__(self, inplace: str | Iterable[str] = ("inplace",)) -> None:
        self.inplace = (inplace,) if isinstance(inplace, str) else tuple(inplace)

    def _find(self, modules: Iterable[nn.Module], survey: Survey) -> Iterator[int]:
        # Saving loses the attribute of torch's own layers, but not the operator that it chose.
        by_operator = "inplace" in self.inplace
        for index, module in enumerate(modules):
            flags = (getattr(module, name, False) for name in self.inplace)
            is_set = any(isinstance(flag, int) and flag for flag in flags)
            if is_set or (by_operator and survey[module].in_place):
                yield index

    def _advise(self, found: Iterable[int]) -> str:
        return _tip(
            "In-place operations",
            found,
            "They save memory and rarely cost time, though they can keep TorchScript from fusing "
            "operators. Set `inplace=False` only where a measurement shows a gain.",
        )


class TensorCores(_Check[dict[str, Any]]):
    """Finds linear, convolution and recurrent layers that don't suit Tensor Cores.

    `type` lists those whose weights are in neither half precision nor 8 bits. `shape` lists those
    whose inputs or outputs are no multiple of 8 (for floats) or 16 (for integers).
    """

    def _find(self, modules: Iterable[nn.Module], survey: Survey) -> dict[str, Any]:
        fit = TensorCoreFit().model_dump()
        for index, module in enumerate(modules):
            for product in survey[module].products:
                number, multiple = ("float", 8) if product.is_float else ("integer", 16)
                for indices, fits in (
                    (fit["type"][number], product.dtype.startswith(_TENSOR_CORE_DTYPES)),
                    (fit["shape"][number]["inputs"], product.inputs % multiple == 0),
                    (fit["shape"][number]["outputs"], product.outputs % multiple == 0),
                ):
                    if not fits and indices[-1:] != [index]:
                        indices.append(index)
        return fit

    def _advise(self, found: dict[str, Any]) -> str:
        tips = [
            _tip(
                "Floats wider than 16 bits",
                found["type"]["float"],
                "Tensor Cores are fastest in float16 or bfloat16: run under `torch.autocast`.",
            ),
            _tip(
                "Integers wider than 8 bits",
                found["type"]["integer"],
                "Tensor Cores take int8: quantize to that.",
            ),
        ]
        for number, multiple in (("float", 8), ("integer", 16)):
            tips.extend(
                _tip(
                    f"Widths of {number} {side} that are no multiple of {multiple}",
                    found["shape"][number][side],
                    "Pad them to the next multiple to get the most from Tensor Cores.",
                )
                for side in ("inputs", "outputs")
            )
        return "\n".join(filter(None, tips))


def _tip(subject: str, indices: Iterable[int], advice: str) -> str:
    listed = some_of(indices, limit=20)
    return f"{subject}, in modules [{listed}]. {advice}" if listed else ""


def five_keys(module: nn.Module, ops: Iterable[Op] | None = None) -> dict[str, Any]:
    """torchfunc's report. `ops` saves reading the graph again."""
    if not isinstance(module, nn.Module):
        raise TypeError(
            f"Expected a torch.nn.Module, not {type(module).__name__}. "
            "Load a file first; for an ExportedProgram, pass `program.module()`."
        )
    survey, modules = Survey(module, ops), list(module.modules())
    return {
        "torchscript": isinstance(module, torch.jit.ScriptModule),
        "apex": installed("apex"),
        "inplace": list(Inplace()._find(modules, survey)),
        "depthwise": list(Depthwise()._find(modules, survey)),
        "tensorcores": TensorCores()._find(modules, survey),
    }


def specific_tips(found: dict[str, Any]) -> str:
    parts = (
        TensorCores()._advise(found["tensorcores"]),
        Depthwise()._advise(found["depthwise"]),
        Inplace()._advise(found["inplace"]),
    )
    return "\n".join(filter(None, parts))
