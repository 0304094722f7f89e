"""Find which format an upload is."""

from collections.abc import Callable, Iterator
from pathlib import Path

from batchgauge.errors import LimitError
from batchgauge.limits import DEFAULT_LIMITS, MIB, Limits
from batchgauge.packages.archive import Allowance, Archive, is_zip
from batchgauge.packages.contents import Package
from batchgauge.packages.formats import folder, mar, model_files, nav, transformers, triton
from batchgauge.packages.formats.base import Candidate
from batchgauge.packages.wrong_file import HEAD_BYTES, describe

# Tried in order. Each gives None for an archive of another format; the last takes any.
BUNDLES: tuple[Callable[[Archive], Package | None], ...] = (
    nav.read,
    mar.read,
    triton.read,
    transformers.read,
    folder.read,
)


def inspect_package(path: Path, limits: Limits = DEFAULT_LIMITS, *, verify: bool = True) -> Package:
    """What the file holds, or an `InputError` that says what it is instead.

    With `verify` every member is read against its CRC, since torch loads damaged weights.
    """
    if path.stat().st_size > limits.max_upload_bytes:
        raise LimitError(
            "upload_too_large",
            f"The file is over the limit of {limits.max_upload_bytes:,} bytes (max_upload_bytes).",
            "Send a smaller model, or ask the operator to raise the limit.",
        )
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
        archive = None
        if is_zip(head):
            archive = Archive(file, "The file", Allowance(limits), verify=verify)
        package = model_files.identify(Candidate(head, lambda: _chunks(path), archive))
        if archive:
            package = package or next(filter(None, (read(archive) for read in BUNDLES)))
            package = transformers.with_tokenizer(package, archive)
            archive.verify()
    if package is None:
        raise describe(head).refusal("The file")
    return package


def _chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(lambda: file.read(MIB), b"")
