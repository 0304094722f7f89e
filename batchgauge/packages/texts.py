"""Text as samples or as a dataset: a row on each line, plain or as JSON."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from batchgauge.errors import InputError, LimitError
from batchgauge.limits import MIB
from batchgauge.packages.archive import is_zip
from batchgauge.packages.contents import Package
from batchgauge.packages.wrong_file import HEAD_BYTES, by_head
from batchgauge.quoting import listed

MOST_BYTES = 64 * MIB
_JSON_START = re.compile(r'\[?\s*\{\s*"|[\[{]$')
_FORMS = (
    "Save it as UTF-8: a .txt with a row on each line, or a .jsonl with lines such as "
    '{"text": "a query", "text_pair": "a passage", "label": 1}.'
)


@dataclass(frozen=True)
class TextRow:
    text: str
    pair: str | None = None
    label: float | str | None = None


def is_text(path: Path) -> bool:
    """Whether it is meant as text. An upload has no name to go by."""
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
    if head.startswith((b"\xff\xfe", b"\xfe\xff")):
        return True
    wrong = by_head(head)
    return not (is_zip(head) or b"\0" in head or (wrong and wrong.code != "not_a_model"))


def check_text(path: Path, package: Package) -> None:
    read_rows(path)
    require_tokenizer(package)


def require_tokenizer(package: Package) -> None:
    if not package.tokenizer:
        raise InputError(
            "invalid_sample",
            "It is text, and the upload holds no tokenizer.",
            "Submit a folder with the model and what `tokenizer.save_pretrained(folder)` writes, "
            "or send arrays as an .npz or .safetensors file.",
        )


def read_rows(path: Path) -> list[TextRow]:
    if path.stat().st_size > MOST_BYTES:
        message = f"The text is over the limit of {MOST_BYTES:,} bytes for one file."
        raise LimitError("text_too_large", message, "Send fewer rows: a few thousand are enough.")
    try:
        with path.open(encoding="utf-8-sig") as file:
            lines = [(number, line.strip()) for number, line in enumerate(file, 1) if line.strip()]
    except UnicodeDecodeError:
        raise _invalid("The file is neither UTF-8 text, an .npz nor a .safetensors file.") from None
    if not lines:
        raise _invalid("The text has no rows.")
    # JSON lines under a comment or a heading must not pass for plain text.
    is_json = [bool(_JSON_START.match(line)) for _, line in lines]
    if not is_json[0] and 2 * sum(is_json) < len(lines):
        return [TextRow(line) for _, line in lines]
    return list(_json_rows(lines))


def _json_rows(lines: list[tuple[int, str]]) -> Iterator[TextRow]:
    first = None
    for number, line in lines:
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise _invalid(f"Line {number:,} is not a JSON object.")
        values = {key.strip().lower(): value for key, value in record.items()}
        text, pair, label = (values.get(key) for key in ("text", "text_pair", "label"))
        if not _is_string(text):
            raise _invalid(f"Line {number:,} has no string as `text`. Its keys: {listed(record)}.")
        if pair is not None and not _is_string(pair):
            raise _invalid(f"On line {number:,}, `text_pair` is not a string.")
        is_number = isinstance(label, int | float) and -math.inf < label < 2**53
        if not (label is None or is_number or _is_string(label)):
            raise _invalid(f"On line {number:,}, `label` is neither a number nor a name.")
        form = pair is None, label is None
        if form != (first := first or form):
            key = "text_pair" if form[0] != first[0] else "label"
            raise _invalid(
                f"Only some rows have a `{key}`: line {number:,} differs from the first."
            )
        yield TextRow(str(text), pair, label)


def _is_string(value: object) -> bool:
    """JSON can spell half of a surrogate pair, which no tokenizer takes."""
    return isinstance(value, str) and value.encode(errors="replace").decode() == value


def _invalid(message: str) -> InputError:
    return InputError("invalid_sample", message, _FORMS)
