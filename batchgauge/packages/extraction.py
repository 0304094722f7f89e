"""Extract a model or a sample from an uploaded archive."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

from batchgauge.errors import InputError
from batchgauge.limits import DEFAULT_LIMITS, GIB, Limits
from batchgauge.packages.archive import Allowance, Archive
from batchgauge.packages.contents import PackedModel
from batchgauge.quoting import quoted


def extract_model(
    path: Path, model: PackedModel, folder: Path, limits: Limits = DEFAULT_LIMITS
) -> Path:
    """A file that holds the model alone: the upload itself, or a copy in a new subfolder."""
    if model.member is None:
        return path
    files = dict(model.companions) | {model.file_name: model.member}
    return extract_files(path, files, folder, limits) / model.file_name


def extract_files(path: Path, members: Mapping[str, str], folder: Path, limits: Limits) -> Path:
    """A new subfolder, with each member under the name that is its key."""
    folder.mkdir(parents=True, exist_ok=True)
    target = Path(tempfile.mkdtemp(prefix="model-", dir=folder))
    with path.open("rb") as file:
        archive = Archive(file, "The file", Allowance(limits))
        for file_name, member in members.items():
            (target / file_name).parent.mkdir(parents=True, exist_ok=True)
            with (target / file_name).open("xb") as copy:
                copy.writelines(archive.chunks(member))
    return target


def read_member(
    path: Path, member: str, limits: Limits = DEFAULT_LIMITS, max_bytes: int = GIB
) -> bytes:
    with path.open("rb") as file:
        archive = Archive(file, "The file", Allowance(limits))
        if member not in archive:
            raise InputError("invalid_package", f"The archive lacks {quoted(member)}.")
        return archive.read(member, max_bytes)
