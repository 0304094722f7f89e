"""What a single-file model format is given, and what it answers."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from batchgauge.packages.archive import Archive
from batchgauge.packages.contents import PackedModel

_QUANTIZED = (
    b"ops.quantized.",
    b"quantized::",
    b"torch.classes.quantized.",
    b"torch.quantized_lstm(",
)
_OVERLAP = max(map(len, _QUANTIZED))


@dataclass(frozen=True)
class Candidate:
    """A file that may be a model: the upload itself, or a member of an uploaded zip."""

    head: bytes
    chunks: Callable[[], Iterable[bytes]]
    """Reads the whole file, from its start."""
    archive: Archive | None
    """The file's own members, when it is a zip."""
    parent: Archive | None = None
    member: str | None = None
    """Its path in `parent`. Both are None for the upload itself."""


@dataclass(frozen=True)
class ModelFile:
    kind: str
    """`Package.kind` when the file is uploaded alone."""
    suffixes: tuple[str, ...]
    """Only used to word a refusal: a model is recognised by its content."""
    identify: Callable[[Candidate], PackedModel | None]
    """None for a file of another format. Raises `InputError` for a broken one of its own."""


def mentions_quantized(chunks: Iterable[bytes]) -> bool:
    """Whether a torch model's code calls a quantized operator."""
    window = b""
    for chunk in chunks:
        window = window[-_OVERLAP:] + chunk
        if any(mark in window for mark in _QUANTIZED):
            return True
    return False
