"""Normalise the ways that people write a value. An ambiguous one is refused."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from batchgauge.quoting import listed, nearest, quoted

_INTEGER = re.compile(r"[-+]?[0-9]++(_[0-9]++)*+")
_DECIMAL = re.compile(r"[-+]?([0-9]++(_[0-9]++)*+\.?[0-9]*+|\.[0-9]+)([eE][-+]?[0-9]+)?")
_LEADING_ZERO = re.compile(r"[-+]?0[0-9_]+")
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}\.[0-9]{3}")
_SEPARATOR = re.compile(r"[,;\s]+")
# An x separates sizes only beside a digit or between spaces, so that `1xmax_len` keeps its name.
_TIMES = re.compile(r"(?<=[0-9])[xX]|[xX](?=-?[0-9])|\s[xX]\s|[\u00d7*]")
_AXIS_NAME = re.compile(r"[^\W\d]\w{0,63}")
_LONGEST_SHAPE = 2000

INT64 = range(-(2**63), 2**63)
NULLS = ("", "~", "null", "Null", "NULL", "None")
DTYPES = {
    "fp16": "float16",
    "f16": "float16",
    "half": "float16",
    "bf16": "bfloat16",
    "fp32": "float32",
    "f32": "float32",
    "float": "float32",
    "single": "float32",
    "fp64": "float64",
    "f64": "float64",
    "double": "float64",
    "long": "int64",
    "i64": "int64",
    "i32": "int32",
    "short": "int16",
    "i16": "int16",
    "i8": "int8",
    "byte": "uint8",
    "u8": "uint8",
    "boolean": "bool",
}


def scalar(written: str) -> bool | int | float | str | None:
    """What an unquoted scalar means where nothing says which type is wanted."""
    if written in NULLS:
        return None
    if written.lower() in ("true", "false"):
        return written.lower() == "true"
    if _INTEGER.fullmatch(written) and len(written) < 100:
        return int(written)
    return float(written) if _DECIMAL.fullmatch(written) else str(written)


def number(value: Any) -> int | float:
    if isinstance(value, str):
        written = value.strip().replace("\u2212", "-")
        if _LEADING_ZERO.fullmatch(written):
            raise ValueError(f"{quoted(written)} is ambiguous: drop the leading zeros")
        if not _DECIMAL.fullmatch(written):
            raise ValueError(f"{quoted(value)} is not a plain number, such as 1000 or 0.5")
        value = scalar(written)
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError(f"it must be a number, not {kind_of(value)}")
    if not (value in INT64 if isinstance(value, int) else math.isfinite(value)):
        raise ValueError("the number must be finite, and fit in 64 bits")
    return value


def whole(value: Any) -> int:
    if isinstance(value, str) and _THOUSANDS.fullmatch(value.strip()):
        raise ValueError(f"{quoted(value)} is ambiguous: write a whole number with digits only")
    read = number(value)
    if read != int(read):
        raise ValueError(f"{read} is not a whole number")
    return int(read)


def percent(value: Any) -> int | float:
    return number(value.strip().removesuffix("%") if isinstance(value, str) else value)


def text(value: Any) -> Any:
    """Accepts an int or a bool as text, but no float: 1.10 would have become 1.1."""
    if isinstance(value, int):
        return str(value if isinstance(value, bool) else number(value)).lower()
    if not isinstance(value, str):
        raise ValueError(f"it must be text, not {kind_of(value)}")
    return value


def items(value: Any) -> list[Any]:
    """A list, from a list, from one item, or from text such as `1,2,4` or `(1, 2, 4)`."""
    if isinstance(value, Mapping):
        raise ValueError("it must be a list, not a mapping")
    found = []
    for item in value if isinstance(value, list | tuple) else [value]:
        if isinstance(item, str):
            parts = _SEPARATOR.split(item.strip().strip("[]()"))
            found += [part.strip("'\"") for part in parts if part]
        else:
            found.append(item)
    return found


def shape(value: Any) -> list[int | str]:
    """Sizes and axis names, from a list or from `1x3x224x224`. An unknown size becomes -1."""
    if isinstance(value, str):
        if len(value) > _LONGEST_SHAPE:
            raise ValueError(f"{quoted(value)} is too long to be a shape")
        value = value.strip().removeprefix("torch.Size")
        value = value if "," in value else _TIMES.sub(",", value)
        if re.search(r"(^|,)\s*,", value):
            raise ValueError("a size is missing between two separators")
    elif isinstance(value, list | tuple) and len(value) == 1 and isinstance(value[0], str):
        return shape(value[0])
    return [_size(item) for item in items(value)]


def _size(value: Any) -> int | str:
    if value is None or value in ("?", *NULLS):
        return -1
    if isinstance(value, str) and _AXIS_NAME.fullmatch(value):
        return value
    size = whole(value)
    if not -1 <= size < 2**31:
        raise ValueError(f"{size} is not a size from 0 to {2**31 - 1}")
    return size


def choice(
    options: Iterable[str], aliases: Mapping[str, str] = {}, prefixes: tuple[str, ...] = ()
) -> Callable[[Any], str]:
    """A reader of one of `options`, in any letter case and with any of `-`, `_` or a space."""
    known = list(options)
    meanings = {_folded(option): option for option in known}
    meanings |= {alias: option for alias, option in aliases.items() if option in known}

    def read(value: Any) -> str:
        if not isinstance(value, str):
            raise ValueError(f"it must be one of {listed(known)}, not {kind_of(value)}")
        word = value.strip().lower()
        for prefix in prefixes:
            word = word.removeprefix(prefix)
        if meaning := meanings.get(_folded(word)):
            return meaning
        near = nearest(word, known, cutoff=0.8)
        guess = f" (did you mean `{near}`?)" if near else ""
        raise ValueError(f"{quoted(value)} is not one of {listed(known)}{guess}")

    return read


def _folded(word: str) -> str:
    return re.sub(r"[-_ ]", "", word.lower())


def kind_of(value: Any) -> str:
    if value is None:
        return "null"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return "a number"
    if isinstance(value, str):
        return f"the text {quoted(value)}"
    return "a mapping" if isinstance(value, Mapping) else "a list"
