"""Check a sample file from its headers, so that a bad one is refused at upload."""

import ast
import io
import json
import math
import re
import struct
from pathlib import Path
from typing import IO, Any, Literal

from batchgauge.errors import InputError
from batchgauge.limits import DEFAULT_LIMITS, MIB, Limits
from batchgauge.packages.archive import ZIP_MAGICS, Allowance, Archive
from batchgauge.packages.wrong_file import HEAD_BYTES, by_head, by_members
from batchgauge.quoting import quoted

_HOW_TO_SAVE = (
    'Write each sample with `numpy.savez("sample.npz", input_name=array)` or '
    "`safetensors.torch.save_file`, keyed by input name and with its batch axis."
)
_NPY_HEADER_BYTES = 4096
_NPY_DTYPE = re.compile(r"[<>|=]?(b1|[iu][1248]|f[248]|c8|c16)")
_SAFETENSORS_HEADER_BYTES = 4 * MIB
_SAFETENSORS_DTYPE = re.compile(r"BOOL|(?:BF|[FIUC])(8|16|32|64)(_E\w+)?")


def inspect_sample(path: Path, limits: Limits = DEFAULT_LIMITS) -> Literal["npz", "safetensors"]:
    """The file's format, once each array in it is known to be numeric and whole."""
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
        if head.startswith(ZIP_MAGICS):
            _check_npz(Archive(file, "The sample", Allowance(limits)))
            return "npz"
        if re.match(rb".{4}\0{4}\s*\{", head, re.DOTALL):
            _check_safetensors(file)
            return "safetensors"
    impostor = by_head(head)
    if impostor and impostor.code in ("lfs_pointer", "damaged_file"):
        raise impostor.refusal("The sample")
    raise _invalid(f"is {impostor.what if impostor else 'neither an .npz nor a .safetensors file'}")


def _check_npz(archive: Archive) -> None:
    if not list(archive):
        raise _invalid("holds no arrays")
    for member in archive:
        if not member.endswith(".npy"):
            is_torch = by_members(archive) is not None
            what = "was written by torch" if is_torch else f"holds {quoted(member)}"
            raise _invalid(f"{what}, so it is not an .npz file")
        _check_npy(archive, member)
    archive.verify()


def _check_npy(archive: Archive, member: str) -> None:
    head = archive.head(member, _NPY_HEADER_BYTES)
    name = quoted(member.removesuffix(".npy"))
    try:
        length_field = struct.Struct("<6s2xH" if head[6] == 1 else "<6s2xL")
        magic, length = length_field.unpack_from(head)
        start = length_field.size + length
        header = ast.literal_eval(head[length_field.size : start].decode("latin-1"))
        dtype, count = header["descr"], _element_count(header["shape"])
    except (
        ValueError,
        SyntaxError,
        LookupError,
        TypeError,
        MemoryError,
        RecursionError,
        struct.error,
    ):
        magic = None
    if magic != b"\x93NUMPY":
        raise _invalid(f"has an array, {name}, whose header can't be read")
    if not (isinstance(dtype, str) and _NPY_DTYPE.fullmatch(dtype)):
        holds = "pickled objects" if dtype == "|O" else f"values of type {quoted(dtype)}"
        raise _invalid(f"has an array, {name}, of {holds}; only numbers and booleans are read")
    if archive.size(member) - start != count * int(dtype.lstrip("<>|=")[1:]):
        raise _invalid(f"has an array, {name}, whose data does not fill its shape")


def _check_safetensors(file: IO[bytes]) -> None:
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    length = int.from_bytes(file.read(8), "little")
    if length > _SAFETENSORS_HEADER_BYTES:
        raise _invalid(f"has a header of over {_SAFETENSORS_HEADER_BYTES:,} bytes")
    try:
        header = json.loads(file.read(length))
        header.pop("__metadata__", None)
        spans = sorted(_span(entry) for entry in header.values())
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise _invalid("has a safetensors header that is damaged or cut short") from None
    if not spans:
        raise _invalid("holds no arrays")
    ends = [0, *(end for _, end in spans)]
    if [*(begin for begin, _ in spans), size - 8 - length] != ends:
        raise _invalid(f"is damaged or cut short: its {size} bytes are not what its header lists")


def _span(entry: dict[str, Any]) -> tuple[int, int]:
    begin, end = entry["data_offsets"]
    dtype = _SAFETENSORS_DTYPE.fullmatch(entry["dtype"])
    if not dtype or end - begin != _element_count(entry["shape"]) * int(dtype[1] or 8) // 8:
        raise ValueError(entry)
    return begin, end


def _element_count(shape: Any) -> int:
    if len(shape) > 64 or not all(type(size) is int and 0 <= size < 2**63 for size in shape):
        raise ValueError(shape)
    count: int = math.prod(shape)
    return count


def _invalid(problem: str) -> InputError:
    return InputError("invalid_sample", f"The sample {problem}.", _HOW_TO_SAVE)
