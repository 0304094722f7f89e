"""The formats that are one model file, found alone or inside another format's archive."""

import tempfile

from batchgauge.errors import InputError
from batchgauge.limits import MIB
from batchgauge.packages.archive import Archive, is_zip
from batchgauge.packages.contents import Package, PackedModel
from batchgauge.packages.formats import exported, onnx, torchscript
from batchgauge.packages.formats.base import Candidate
from batchgauge.packages.wrong_file import HEAD_BYTES, HOW_TO_EXPORT, by_members, describe
from batchgauge.quoting import quoted

MODEL_FILES = (
    torchscript.FORMAT,
    exported.FORMAT,
    onnx.FORMAT,
)


def identify(file: Candidate) -> Package | None:
    """Raises for a zip that is known to be no model, such as a checkpoint."""
    for format in MODEL_FILES:
        if model := format.identify(file):
            return Package(format.kind, (model,))
    if file.archive and (wrong := by_members(file.archive)):
        raise wrong.refusal(file.archive.subject)
    return None


def find(archive: Archive, member: str) -> PackedModel | None:
    """The model that a member is, with its own CRCs checked. Raises for any other zip."""
    head = archive.head(member, HEAD_BYTES)
    # A zip is read from its end, and each seek back in a compressed member unpacks it again.
    with tempfile.SpooledTemporaryFile(8 * MIB) as copy:
        inner = None
        if is_zip(head):
            for chunk in archive.chunks(member):
                copy.write(chunk)
            # The member's bytes are about to be counted again, as those of its own members.
            archive.allowance.take(unpacked_bytes=-archive.size(member))
            inner = Archive(copy, subject(member), archive.allowance, verify=archive.verifies)
        found = identify(Candidate(head, lambda: archive.chunks(member), inner, archive, member))
        if inner and not found:
            raise InputError(
                "not_a_model",
                f"{inner.subject} is another archive, not a model file.",
                f"If it is a package, upload it alone. Otherwise: {HOW_TO_EXPORT}",
            )
        if inner:
            inner.verify()
    return found.models[0] if found else None


def require(archive: Archive, member: str) -> PackedModel:
    """The model that an archive's manifest names."""
    if member not in archive:
        raise InputError(
            "invalid_package",
            f"The archive names {quoted(member)} as its model, but does not hold it.",
            "Pack it again with the model file.",
        )
    if model := find(archive, member):
        return model
    raise describe(archive.head(member, HEAD_BYTES)).refusal(subject(member))


def subject(member: str) -> str:
    return f"{quoted(member)} in the archive"
