"""What an upload holds, as far as can be told without loading a model."""

from dataclasses import dataclass, field
from typing import Any

from batchgauge.config.runners import Format
from batchgauge.config.schema import InputSpec
from batchgauge.report import Notice


@dataclass(frozen=True)
class PackedModel:
    key: str
    """Its name in the results: the format, or a `.nav`'s own key."""
    format: Format
    member: str | None = None
    """Its path in the archive. None when the upload is the model itself."""
    quantized: bool = False
    file_name: str = "model"
    """What `member` is called once extracted."""
    companions: tuple[tuple[str, str], ...] = ()
    """(file name, member) of each file to extract beside it, such as external weights."""
    builder: str | None = None
    """The library that makes a model of `format` from these files, where they are none yet."""
    axes: tuple[str, ...] = ()
    """The names of its inputs' free axes, which `dims` may give sizes."""


@dataclass(frozen=True)
class StoredSample:
    """A `.nav`'s profiling sample: an `.npz` of one row, without its batch axis."""

    member: str
    structure: Any
    """Navigator's tree of arguments, whose leaves are the names of the arrays, or literals."""
    names: tuple[str, ...]
    batch_dim: int | None


@dataclass(frozen=True)
class Package:
    kind: str
    """The upload's format, as the report names it."""
    models: tuple[PackedModel, ...]
    """Never empty. The first is the one audited and converted from: a torch model, if any."""
    settings: dict[str, Any] = field(default_factory=dict)
    """Config keys stored in the package. A given key beats them."""
    inputs: tuple[InputSpec, ...] = ()
    """Inputs that the package declares, with their batch axis. A size of -1 is unknown."""
    sample: StoredSample | None = None
    notices: tuple[Notice, ...] = ()
    tokenizer: tuple[tuple[str, str], ...] = ()
    """(file name, member) of each file of its tokenizer."""

    @property
    def open_axes(self) -> list[str]:
        """What `dims` calls the sizes that `inputs` leaves unknown."""
        sizes = ((spec, *place) for spec in self.inputs for place in enumerate(spec.shape or ()))
        return [open_axis(spec, index) for spec, index, size in sizes if size == -1]


def open_axis(spec: InputSpec, index: int) -> str:
    return f"{spec.name or 'input'}_{index}".replace(".", "_")
