"""Check a sample file from its headers, so that a bad one is refused at upload."""

import io
import json
import math
import re
import tokenize
from pathlib import Path
from typing import Literal

from batchgauge.errors import InputError
from batchgauge.limits import DEFAULT_LIMITS, MIB, Limits
from batchgauge.packages.archive import Allowance, Archive, is_zip
from batchgauge.packages.contents import Package
from batchgauge.packages.texts import check_text, is_text
from batchgauge.packages.wrong_file import HEAD_BYTES, by_head, by_members
from batchgauge.quoting import quoted

_HOW_TO_SAVE = (
    'Write each sample with `numpy.savez("sample.npz", input_name=array)` or '
    "`safetensors.torch.save_file`, keyed by input name and with its batch axis."
)
_NPY_HEADER_BYTES = 4096
_SAFETENSORS_HEADER_BYTES = 4 * MIB


def check_rows(path: Path, package: Package, limits: Limits = DEFAULT_LIMITS) -> None:
    """Refuse a sample or a dataset file that this package can't be given."""
    if is_text(path):
        check_text(path, package)
    else:
        inspect_sample(path, limits)


def inspect_sample(path: Path, limits: Limits = DEFAULT_LIMITS) -> Literal["npz", "safetensors"]:
    """The file's format, once each array in it is known to be numeric and whole."""
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
        if is_zip(head):
            _check_npz(Archive(file, "The sample", Allowance(limits)))
            return "npz"
        if re.match(rb".{4}\0{4}\s*\{", head, re.DOTALL):
            _check_safetensors(path, head)
            return "safetensors"
    wrong = by_head(head)
    if wrong and wrong.code in ("lfs_pointer", "damaged_file"):
        raise wrong.refusal("The sample")
    raise _invalid(f"is {wrong.what if wrong else 'neither an .npz nor a .safetensors file'}")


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
    from numpy.lib import format as npy  # Not part of the client's install.

    head = io.BytesIO(archive.head(member, _NPY_HEADER_BYTES))
    name = quoted(member.removesuffix(".npy"))
    try:
        is_first_version = npy.read_magic(head) == (1, 0)
        read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, _, dtype = read(head)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError, tokenize.TokenError):
        raise _invalid(f"has an array, {name}, whose header can't be read") from None
    if dtype.kind in "US":
        key = json.dumps(member.removesuffix(".npy")[:200])
        raise InputError(
            "invalid_sample",
            f"The sample has an array, {name}, of strings; only numbers and booleans are read.",
            "Leave it out of the file, and give the texts in the config:\n"
            f'inputs:\n  - {{name: {key}, value: ["a text", "another"]}}',
        )
    if dtype.kind not in "biufc" or dtype.char in "gG":  # torch has no long double.
        holds = "pickled objects" if dtype.hasobject else f"values of type {quoted(dtype.str)}"
        raise _invalid(f"has an array, {name}, of {holds}; only numbers and booleans are read")
    data_bytes = archive.size(member) - head.tell()
    if min(shape, default=0) < 0 or data_bytes != math.prod(shape) * dtype.itemsize:
        raise _invalid(f"has an array, {name}, whose data does not fill its shape")


def _check_safetensors(path: Path, head: bytes) -> None:
    from safetensors import SafetensorError, safe_open  # Not part of the client's install.

    if int.from_bytes(head[:8], "little") > _SAFETENSORS_HEADER_BYTES:
        raise _invalid(f"has a header of over {_SAFETENSORS_HEADER_BYTES:,} bytes")
    try:
        with safe_open(path, "numpy") as file:
            names = file.keys()
    except SafetensorError as error:
        raise _invalid(f"is damaged or cut short: {quoted(error, 200)}") from None
    if not names:
        raise _invalid("holds no arrays")


def _invalid(problem: str) -> InputError:
    return InputError("invalid_sample", f"The sample {problem}.", _HOW_TO_SAVE)
