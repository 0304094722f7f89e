"""Put a model on the job's device with the fewest changes to its code.

A `cpu` in a file may be an accident of tracing on a CPU, or what the author meant, as in
`lengths.cpu()`. Only running the model tells them apart.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

HOST_ARGUMENTS = {
    "aten::tensor_split": "tensor_indices_or_sections",
    "aten::_pack_padded_sequence": "lengths",
}
"""The tensor arguments that torch accepts only on the CPU."""

torch.library.define("batchgauge::mark", "(Tensor(a) tensor, int site, bool on_host) -> Tensor(a)")


@dataclass(frozen=True)
class Placement:
    """How a file is changed as it loads. The default runs it as saved."""

    sites: frozenset[int] = frozenset()
    """The sites to change, by their order in the file."""
    everything: bool = False
    """Change every site, and move the weights that a file from a GPU keeps on the CPU."""
    marked: bool = False
    """Report each site's tensor to a `SiteFinder`."""


class Site(ABC):
    """A place in a model's code that chooses a tensor's device."""

    written: torch.device | None = None
    """The device that the code names there, if it is a constant."""
    needs_host: bool = False
    """Whether it is one of the HOST_ARGUMENTS."""
    line: str | None = None

    @abstractmethod
    def move(self, device: torch.device) -> None:
        """Make the tensor on `device`, or copy it to the CPU if it `needs_host`."""

    @abstractmethod
    def mark(self, index: int) -> None:
        """Pass the tensor through `batchgauge::mark`."""


@dataclass(frozen=True)
class Change:
    """One site that was changed. `device` is what it named, or None for a host argument."""

    device: str | None
    line: str | None = None


@dataclass(frozen=True)
class Retargeting:
    """What loading changed in a model's code."""

    changes: Sequence[Change] = ()
    autocast: bool = False

    @property
    def devices(self) -> list[str]:
        """The devices in the code that were replaced with the job's."""
        return sorted({change.device for change in self.changes if change.device})


def apply_placement(
    sites: Iterable[Site], placement: Placement, device: torch.device
) -> list[Change]:
    changes = []
    for index, site in enumerate(sites):
        is_absent = site.written is not None and not is_available(site.written, device)
        if is_absent or placement.everything or index in placement.sites:
            site.move(device)
            changes.append(
                Change(None if site.needs_host else str(site.written or "cpu"), site.line)
            )
        elif placement.marked:
            site.mark(index)
    return changes


def is_available(written: torch.device, device: torch.device) -> bool:
    """A job has the CPU, and at most one GPU."""
    if written.type in ("cpu", "meta"):
        return True
    return written.type == device.type and (written.index or 0) == (device.index or 0)


class SiteFinder(TorchDispatchMode):
    """Runs a marked model, and traces each clash of devices back to the sites that caused it."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.sites: set[int] = set()
        self._device = device
        self._origins = WeakIdKeyDictionary()

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is torch.ops.batchgauge.mark.default:
            return self._mark(*args)
        kwargs = kwargs or {}
        tensors = _tensors((args, kwargs))
        origins = frozenset().union(*(self._origins.get(tensor, ()) for tensor in tensors))
        try:
            result = func(*args, **kwargs)
        except RuntimeError:
            if not origins or all(tensor.is_cpu for tensor in tensors):
                raise
            # Go on as if the sites were moved, so that one run finds them all.
            self.sites |= origins
            args, kwargs = pytree.tree_map_only(
                torch.Tensor, lambda tensor: tensor.to(self._device), (args, kwargs)
            )
            return func(*args, **kwargs)
        for tensor in _tensors(result):
            if tensor.is_cpu:
                self._origins[tensor] = origins
        return result

    def _mark(self, tensor: torch.Tensor, site: int, on_host: bool) -> torch.Tensor:
        if on_host and not tensor.is_cpu:
            self.sites.add(site)
            return tensor.cpu()
        if not on_host and tensor.is_cpu:
            self._origins[tensor] = frozenset([site])
        return tensor


def _tensors(tree: object) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]
