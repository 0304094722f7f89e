"""All that a model's file says about its inputs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from batchgauge_profiling.inputs.plan import Address
from batchgauge_profiling.inputs.signature import Signature
from batchgauge_profiling.inputs.usage import Usage


@dataclass(frozen=True)
class Interface:
    signature: Signature
    example: dict[str, Any]
    """The arguments that it was exported with, by name. A meta tensor has no values."""
    usages: Mapping[Address, Usage]
