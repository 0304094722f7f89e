"""All that a model's file says about its inputs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from batchgauge_profiling.inputs.declared.signature import Signature
from batchgauge_profiling.inputs.declared.usage import Usage
from batchgauge_profiling.inputs.plan import Address


@dataclass(frozen=True)
class FreeAxis:
    """An axis whose size the file leaves open. Axes of one name have one size."""

    name: str
    low: int = 1
    high: int | None = None
    has_example: bool = True
    """False where the example's size is only a stand-in."""


FreeAxes = Mapping[Address, Mapping[int, FreeAxis]]


@dataclass(frozen=True)
class Interface:
    signature: Signature
    example: dict[str, Any]
    """The arguments that it was exported with, by name. A meta tensor has no values."""
    usages: Mapping[Address, Usage]
    axes: FreeAxes = field(default_factory=dict)
    declares_axes: bool = False
    """Whether every other axis is fixed. If not, only a call shows which sizes it takes."""
