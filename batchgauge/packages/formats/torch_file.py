"""A model as torch writes it: TorchScript (scripted, traced, frozen, quantized, lite) or `.pt2`."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from batchgauge.config.runners import Format
from batchgauge.errors import InputError
from batchgauge.limits import MIB
from batchgauge.packages.archive import Archive
from batchgauge.packages.contents import Package, PackedModel
from batchgauge.packages.wrong_file import HEAD_BYTES, HOW_TO_EXPORT, by_members, open_archive
from batchgauge.quoting import quoted

_QUANTIZED = (
    b"ops.quantized.",
    b"quantized::",
    b"torch.classes.quantized.",
    b"torch.quantized_lstm(",
)
_OVERLAP = max(map(len, _QUANTIZED))


def read(archive: Archive) -> Package | None:
    if (model := identify(archive)) is None:
        return None
    return Package("torchscript" if model.format == "torchscript" else "pt2", (model,))


def identify(archive: Archive, member: str | None = None) -> PackedModel | None:
    """The model that the archive itself is. Raises when it is a known thing that is no model."""
    # torch keeps every record in one folder, named after the file that it first wrote.
    root = next(iter(archive), "").partition("/")[0]
    format: Format
    if f"{root}/constants.pkl" in archive and f"{root}/data.pkl" in archive:
        format, code = "torchscript", _members(archive, f"{root}/code/", ".py")
    elif f"{root}/archive_format" in archive and (
        code := _members(archive, f"{root}/models/", ".json")
    ):
        format = "torch-exportedprogram"
    elif "serialized_exported_program.json" in archive:
        format, code = "torch-exportedprogram", ["serialized_exported_program.json"]
    elif impostor := by_members(archive):
        raise impostor.refusal(archive.subject)
    else:
        return None
    quantized = any(_mentions_quantized(archive.chunks(name)) for name in code)
    return PackedModel(format, format, member, quantized)


def is_flatbuffer(head: bytes) -> bool:
    """A lite model may be saved as a flatbuffer: the one model that is no zip, and has no CRC."""
    return head[4:8] == b"PTMF"


def flatbuffer(chunks: Iterable[bytes], member: str | None = None) -> PackedModel:
    return PackedModel("torchscript", "torchscript", member, _mentions_quantized(chunks))


def inside(archive: Archive, member: str) -> PackedModel:
    """The model that a wrapper names, with its own CRCs checked."""
    if member not in archive:
        raise InputError(
            "invalid_package",
            f"The archive names {quoted(member)} as its model, but does not hold it.",
            "Pack it again with the model file.",
        )
    if is_flatbuffer(archive.head(member, HEAD_BYTES)):
        return flatbuffer(archive.chunks(member), member)
    with nested(archive, member) as inner:
        model = identify(inner, member)
        if model is None:
            raise InputError(
                "not_a_model",
                f"{inner.subject} is another archive, not a TorchScript or .pt2 file.",
                f"If it is a package, upload it alone. Otherwise: {HOW_TO_EXPORT}",
            )
        inner.verify()
        return model


@contextmanager
def nested(archive: Archive, member: str) -> Iterator[Archive]:
    # A zip is read from its end, and each seek back in a compressed member unpacks it again.
    with tempfile.SpooledTemporaryFile(8 * MIB) as copy:
        for chunk in archive.chunks(member):
            copy.write(chunk)
        # The member's bytes are about to be counted again, as those of its own members.
        archive.allowance.take(unpacked_bytes=-archive.size(member))
        subject = f"{quoted(member)} in the archive"
        yield open_archive(copy, subject, archive.allowance, verify=archive.verifies)


def _members(archive: Archive, folder: str, suffix: str) -> list[str]:
    return [name for name in archive if name.startswith(folder) and name.endswith(suffix)]


def _mentions_quantized(chunks: Iterable[bytes]) -> bool:
    window = b""
    for chunk in chunks:
        window = window[-_OVERLAP:] + chunk
        if any(mark in window for mark in _QUANTIZED):
            return True
    return False
