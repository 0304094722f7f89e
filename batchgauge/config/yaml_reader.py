"""Read JSON or YAML into plain data, within bounds and without guessing what a scalar means."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from itertools import islice
from typing import Any

import yaml
from pydantic import BaseModel

from batchgauge.errors import InputError, LimitError
from batchgauge.limits import DEFAULT_LIMITS, Limits
from batchgauge.quoting import escaped, quoted

Place = tuple[str | int, ...]

_TAG = "tag:yaml.org,2002:"
_TEXT_TAGS = {"!", _TAG + "str"}
# `yaml.dump` writes a tuple with the last one.
_DATA_TAGS = {_TAG + tag for tag in ("int", "float", "bool", "null", "seq", "map", "python/tuple")}
_MOST_VALUES = 100_000
_SLIPS = {
    r"^```": "it is inside a Markdown code fence",
    r"^[ \t]*(//|/\*)": "JSON has no comments",
    "\u00a0": "it has a no-break space where a plain one belongs",
}
_YAML_SLIPS = {r"^ *\t": "YAML is indented with spaces, not tabs"}


class Bare(str):
    """An unquoted scalar, as written. Only the schema knows whether `1e10` is a number."""


def load_document(data: bytes | str, limits: Limits = DEFAULT_LIMITS) -> Any:
    """A document's dicts, lists and scalars. Aliases are shared: pass it through `Guard.copy`."""
    guard = Guard(limits)
    guard.check(size=len(data))
    try:
        data = data.encode() if isinstance(data, str) else data
    except UnicodeEncodeError:
        raise _unreadable("it is not valid Unicode") from None
    guard.check(size=len(data))
    try:
        numbers: dict[str, Any] = dict.fromkeys(
            ("parse_int", "parse_float", "parse_constant"), Bare
        )
        return json.loads(data, object_pairs_hook=_unique, **numbers)
    except RecursionError:
        raise guard.too_deep() from None
    except ValueError as error:
        json_error = error
    try:
        return _Loader(data, guard).document()
    except yaml.YAMLError as error:
        # libyaml scans ahead of its events, and may meet its own limit before they meet ours.
        if "nesting depth" in str(getattr(error, "problem", "")):
            raise guard.too_deep() from None
        raise _unreadable(_describe(error, json_error, data)) from None


class Guard:
    """Enforces the limits on a document's size, depth and number of values."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._size = self._values = 0

    def check(self, *, size: int = 0, depth: int = 0, values: int = 0) -> None:
        """`values` adds to a running count."""
        self._values += values
        if depth > self._limits.max_config_depth:
            raise self.too_deep()
        if size > self._limits.max_config_bytes:
            limit = f"{self._limits.max_config_bytes:,} bytes (max_config_bytes)"
        elif self._values > _MOST_VALUES:  # A MiB of one-digit values would take seconds to read.
            limit = f"{_MOST_VALUES:,} values"
        else:
            return
        raise LimitError(
            "config_too_large",
            f"The config is over the limit of {limit}. YAML aliases count as expanded.",
            "Send tensors as `samples` files, not as literal values.",
        )

    def too_deep(self) -> LimitError:
        return LimitError(
            "config_too_deep",
            f"The config nests deeper than the limit of {self._limits.max_config_depth} levels "
            "(max_config_depth).",
            "Flatten it.",
        )

    def copy(self, value: Any, scalar: Callable[[Any, Place], Any], place: Place = ()) -> Any:
        """A document or a caller's objects as plain data, with `scalar` applied to each leaf."""
        if isinstance(value, Enum):
            value = value.value
        elif isinstance(value, BaseModel):
            value = value.model_dump(exclude_unset=True)
        nests = isinstance(value, Mapping | list | tuple | range)
        self._size += max(len(value), 1) if isinstance(value, str) else 1
        self.check(size=self._size, depth=len(place) + nests, values=1)
        if isinstance(value, Mapping):
            return _unique(
                (self.copy(str(key), scalar, place), self.copy(item, scalar, (*place, key)))
                for key, item in value.items()
            )
        if nests:
            return [self.copy(item, scalar, (*place, index)) for index, item in enumerate(value)]
        return scalar(value, place)


class _Loader(yaml.BaseLoader):
    """Keeps scalars as text, and refuses repeated keys and tags that are not plain data."""

    def __init__(self, data: bytes, guard: Guard) -> None:
        super().__init__(data)
        self._guard, self._depth = guard, 0
        if yaml.__with_libyaml__:  # Its parser is 20 times as fast, but its composer has no limits.
            parser = yaml.CBaseLoader(data)
            for method in ("check_event", "peek_event", "get_event"):
                setattr(self, method, getattr(parser, method))

    def document(self) -> Any:
        found = (self.get_data() for _ in iter(self.check_data, False))
        documents = list(islice((document for document in found if document != ""), 2))
        if len(documents) > 1:
            raise _unreadable("it holds more than one YAML document, split by `---`")
        return documents[0] if documents else None

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        tag, nests = getattr(event, "tag", None), isinstance(event, yaml.CollectionStartEvent)
        if tag is not None and tag not in _TEXT_TAGS | _DATA_TAGS:
            raise _unreadable(f"the YAML tag {quoted(tag.replace(_TAG, '!!'))} is not plain data")
        if not isinstance(event, yaml.AliasEvent):
            self.anchors.pop(event.anchor, None)  # YAML lets an anchor be set again.
        self._depth += nests
        self._guard.check(depth=self._depth, values=1)
        node: Any = super().compose_node(parent, index)
        self._depth -= nests
        if tag in _TEXT_TAGS:
            node.style = '"'
        return node

    def construct_scalar(self, node: Any) -> str:
        return str(node.value) if node.style else Bare(node.value)

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        mapping = _unique(self.construct_pairs(node, deep))
        bases = mapping.pop("<<", [])
        for base in bases if isinstance(bases, list) else [bases]:
            if not isinstance(base, dict):
                raise _unreadable("`<<` merges something that is not a mapping")
            self._guard.check(values=len(base))
            mapping.update((key, value) for key, value in base.items() if key not in mapping)
        return mapping


def _unique(pairs: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if not isinstance(key, str):
            raise _unreadable("a key is a list or a mapping, as in an unfilled {{ template }}")
        if key in mapping:
            raise InputError(
                "invalid_config", f"The key {quoted(key)} is given twice.", "Keep one of them."
            )
        mapping[str(key)] = value
    return mapping


def _describe(error: yaml.YAMLError, json_error: ValueError, data: bytes) -> str:
    if isinstance(error, yaml.reader.ReaderError):
        if error.encoding == "unicode":
            return "it holds a NUL or another control character, or is not UTF-8"
        line = data.count(b"\n", 0, error.position) + 1
        return f"it is neither UTF-8 nor UTF-16 with a BOM (line {line})"
    text = data.decode("utf-8-sig", "replace")
    is_json = text.lstrip().startswith("{") and '"' in text
    # A parser's message points near these slips, and never at them.
    for pattern, problem in (_SLIPS if is_json else _SLIPS | _YAML_SLIPS).items():
        if match := re.search(pattern, text, re.MULTILINE):
            line = text.count("\n", 0, match.start()) + 1
            return f"{problem} (line {line})"
    if is_json and isinstance(json_error, json.JSONDecodeError):
        return f"{json_error.msg} (line {json_error.lineno}, column {json_error.colno})"
    if not (isinstance(error, yaml.MarkedYAMLError) and (mark := error.problem_mark)):
        return quoted(error)
    problem = escaped(error.problem or "")[:200]
    problem = problem.replace("unconstructable recursive node", "an alias inside its own anchor")
    shown = "".join(text.splitlines()[mark.line : mark.line + 1]).strip()
    source = "" if "\0" in text else f": {quoted(shown)}"
    return f"{problem} (line {mark.line + 1}, column {mark.column + 1}{source})"


def _unreadable(problem: str) -> InputError:
    return InputError(
        "invalid_config",
        f"The config can't be read: {problem}.",
        "Write it as one JSON object or YAML mapping.",
    )
