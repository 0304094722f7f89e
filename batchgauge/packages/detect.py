"""The table of package kinds, and the way from a file to one of them."""

from collections.abc import Callable
from pathlib import Path

from batchgauge.errors import LimitError
from batchgauge.limits import DEFAULT_LIMITS, MIB, Limits
from batchgauge.packages.archive import Allowance, Archive
from batchgauge.packages.contents import Package
from batchgauge.packages.formats import folder, mar, nav, torch_file, triton
from batchgauge.packages.wrong_file import HEAD_BYTES, open_archive

# A reader gives None for an archive that is not of its kind. Any other zip is a zipped folder.
_KINDS: tuple[Callable[[Archive], Package | None], ...] = (
    torch_file.read,
    nav.read,
    mar.read,
    triton.read,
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
        if torch_file.is_flatbuffer(file.read(HEAD_BYTES)):
            return Package(
                "torchscript", (torch_file.flatbuffer(iter(lambda: file.read(MIB), b"")),)
            )
        archive = open_archive(file, "The file", Allowance(limits), verify=verify)
        package = next(filter(None, (read(archive) for read in _KINDS)), None)
        package = package or folder.read(archive)
        archive.verify()
        return package
