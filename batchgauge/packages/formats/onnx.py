"""An ONNX model, with the files that hold its external weights."""

import re
from pathlib import PurePosixPath

from batchgauge.errors import InputError
from batchgauge.packages.contents import PackedModel
from batchgauge.packages.formats.base import Candidate, ModelFile
from batchgauge.packages.formats.onnx_scan import Scan, scan
from batchgauge.quoting import listed, quoted

_START = re.compile(rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a\x42]")
_SAVE_AGAIN = (
    'Save it again with `onnx.save(model, "model.onnx", save_as_external_data=True, '
    'location="weights.bin")`.'
)


def identify(file: Candidate) -> PackedModel | None:
    if not is_onnx(file.head):
        return None
    found = read(file)
    folder = "".join((file.member or "").rpartition("/")[:2])
    members = {name: folder + name for name in weight_files(found)}
    if missing := [name for name, member in members.items() if member not in (file.parent or ())]:
        raise InputError(
            "missing_weights",
            f"The ONNX model keeps its weights in {listed(missing, 3)}, which the upload lacks.",
            "Submit it from the folder that holds them, or upload a zip of that folder.",
        )
    taken = {name.partition("/")[0] for name in members}
    names = (f"model{suffix}.onnx" for suffix in ("", *range(len(taken))))
    file_name = next(name for name in names if name not in taken)
    companions, axes = tuple(members.items()), tuple(found.axes)
    return PackedModel("onnx", "onnx", file.member, False, file_name, companions, axes=axes)


def is_onnx(head: bytes) -> bool:
    return bool(_START.match(head))


def read(file: Candidate) -> Scan:
    try:
        return scan(file.chunks())
    except (EOFError, ValueError) as error:
        is_short = isinstance(error, EOFError)
        raise InputError(
            "truncated_file" if is_short else "damaged_file",
            f"{quoted(file.member) if file.member else 'The file'} starts as an ONNX model, but "
            f"is {'cut short' if is_short else 'damaged'}.",
            "Export or copy it again, and compare checksums on both sides.",
        ) from None


def weight_files(found: Scan) -> list[str]:
    """Their paths from the model's folder. Raises for one that could lie outside it."""
    paths = [PurePosixPath(location) for location in found.locations]
    for location, path in zip(found.locations, paths, strict=True):
        leaves = (
            path.is_absolute() or ".." in path.parts or re.search(r"^[A-Za-z]:|[\\\0]", location)
        )
        if leaves or not path.parts or max(len(part.encode()) for part in path.parts) > 255:
            raise InputError(
                "unsafe_external_data",
                f"The ONNX model looks for weights at {quoted(location)}, which is no file in "
                "its own folder.",
                _SAVE_AGAIN,
            )
    return list(dict.fromkeys(map(str, paths)))


FORMAT = ModelFile("onnx", (".onnx",), identify)
