"""Read JSON or YAML into plain data, within bounds and without guessing what a scalar means."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from batchgauge.errors import InputError, LimitError
from batchgauge.limits import DEFAULT_LIMITS, Limits
from batchgauge.quoting import quoted

_PARSER = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader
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
    """The dicts, lists and scalars of a document; None for an empty one."""
    check_size(len(data), limits)
    text = (data if isinstance(data, str) else _decode(data)).lstrip("\ufeff")
    try:
        check_size(len(text.encode()), limits)
    except UnicodeEncodeError as error:
        raise _unreadable(f"it is not valid Unicode (line {_line(text, error.start)})") from None
    try:
        return json.loads(
            text,
            object_pairs_hook=_unique,
            parse_int=Bare,
            parse_float=Bare,
            parse_constant=Bare,
        )
    except RecursionError:
        raise too_deep(limits) from None
    except json.JSONDecodeError as error:
        json_problem = f"{error.msg} (line {error.lineno}, column {error.colno})"
    try:
        return _build(yaml.parse(text, Loader=_PARSER), limits)
    except yaml.YAMLError as error:
        # libyaml scans ahead of its events, and may meet its own limit before they meet ours.
        if "nesting depth" in str(getattr(error, "problem", "")):
            raise too_deep(limits) from None
        looks_like_json = text.lstrip().startswith("{") and '"' in text
        problem = json_problem if looks_like_json else _describe(error, text)
        raise _unreadable(_slip(text, looks_like_json) or problem) from None


def check_size(size: int, limits: Limits) -> None:
    if size > limits.max_config_bytes:
        raise LimitError(
            "config_too_large",
            f"The config is over the limit of {limits.max_config_bytes:,} bytes "
            "(max_config_bytes; YAML aliases count as expanded).",
            "Send tensors as `samples` files, not as literal values.",
        )


def check_count(values: int) -> None:
    """A MiB of one-digit values would take seconds to read, and no real config has that many."""
    if values > _MOST_VALUES:
        raise LimitError(
            "config_too_large",
            f"The config is over the limit of {_MOST_VALUES:,} values.",
            "Send tensors as `samples` files, not as literal values.",
        )


def too_deep(limits: Limits) -> LimitError:
    return LimitError(
        "config_too_deep",
        f"The config nests deeper than the limit of {limits.max_config_depth} levels "
        "(max_config_depth).",
        "Flatten it.",
    )


def _decode(data: bytes) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(
            "invalid_config",
            f"The config is not UTF-8 or UTF-16 text (line {line}).",
            "Save it as UTF-8.",
        ) from None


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


@dataclass
class _Node:
    """A value, with the size and the depth that it has once its aliases are expanded."""

    value: Any
    size: int = 1
    depth: int = 0


@dataclass
class _Open:
    start: yaml.CollectionStartEvent
    size_before: int
    items: list[_Node] = field(default_factory=list)

    def close(self, size: int) -> _Node:
        values = [item.value for item in self.items]
        return _Node(
            _mapping(values) if isinstance(self.start, yaml.MappingStartEvent) else values,
            size - self.size_before,
            1 + max((item.depth for item in self.items), default=0),
        )


def _build(events: Iterator[yaml.Event], limits: Limits) -> Any:
    """Assemble the parser's events, where PyYAML's loaders would recurse and expand unbounded."""
    stack: list[_Open] = []
    anchors: dict[str | None, _Node] = {}
    documents: list[Any] = []
    size = 0
    for count, event in enumerate(events):
        check_count(count)
        if isinstance(event, yaml.CollectionStartEvent):
            _check_tag(event.tag)
            stack.append(_Open(event, size))
            size += 1
            if len(stack) > limits.max_config_depth:
                raise too_deep(limits)
            continue
        if isinstance(event, yaml.CollectionEndEvent):
            collection = stack.pop()
            node = anchors[collection.start.anchor] = collection.close(size)
        elif isinstance(event, yaml.ScalarEvent):
            _check_tag(event.tag)
            is_text = event.style or event.tag in _TEXT_TAGS
            value = event.value if is_text else Bare(event.value)
            node = anchors[event.anchor] = _Node(value, max(len(value), 1))
            size += node.size
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise _unreadable(f"the alias {quoted(event.anchor)} names nothing before it")
            node = anchors[event.anchor]
            size += node.size
        else:
            continue
        check_size(size, limits)
        if len(stack) + node.depth > limits.max_config_depth:
            raise too_deep(limits)
        if stack:
            stack[-1].items.append(node)
        elif node.value != "":
            documents.append(node.value)
        if len(documents) > 1:
            raise _unreadable("it holds more than one YAML document, split by `---`")
    return documents[0] if documents else None


def _mapping(items: list[Any]) -> dict[str, Any]:
    mapping = _unique(zip(items[::2], items[1::2], strict=True))
    bases = mapping.pop("<<", [])
    for base in bases if isinstance(bases, list) else [bases]:
        if not isinstance(base, dict):
            raise _unreadable("`<<` merges something that is not a mapping")
        mapping.update((key, value) for key, value in base.items() if key not in mapping)
    return mapping


def _check_tag(tag: str | None) -> None:
    if tag is not None and tag not in _TEXT_TAGS | _DATA_TAGS:
        raise _unreadable(f"the YAML tag {quoted(tag.replace(_TAG, '!!'))} is not plain data")


def _describe(error: yaml.YAMLError, text: str) -> str:
    if isinstance(error, yaml.MarkedYAMLError) and (mark := error.problem_mark):
        line = "".join(text.splitlines()[mark.line : mark.line + 1]).strip()
        return f"{error.problem} (line {mark.line + 1}, column {mark.column + 1}: {quoted(line)})"
    return "it holds a NUL or another control character"


def _slip(text: str, is_json: bool) -> str | None:
    """A parser's message points near these, and never at them."""
    for pattern, problem in (_SLIPS if is_json else _SLIPS | _YAML_SLIPS).items():
        if match := re.search(pattern, text, re.MULTILINE):
            return f"{problem} (line {_line(text, match.start())})"
    return None


def _line(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1


def _unreadable(problem: str) -> InputError:
    return InputError(
        "invalid_config",
        f"The config can't be read: {problem}.",
        "Write it as one JSON object or YAML mapping.",
    )
