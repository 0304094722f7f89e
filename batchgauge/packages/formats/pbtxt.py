"""Protobuf's text format, read without a schema: every field is a list of its values."""

import re
from collections import deque
from typing import Any

Message = dict[str, list[Any]]

_TOKEN = re.compile(
    r"""\s+|\#[^\n]*|(?P<token>"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'|[\w.+-]+|[][{}<>:,;])"""
)
_CLOSERS = {"{": "}", "<": ">"}
_MAX_DEPTH = 32


def parse(text: str) -> Message:
    """Scalars stay text. Raises `ValueError` with the line of the fault."""
    return _Parser(text).message(closer="", depth=0)


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens: deque[tuple[str, int]] = deque()
        self._position = 0
        while self._position < len(text):
            match = _TOKEN.match(text, self._position)
            if match is None:
                raise self._fault("a character that can't start a value")
            if match["token"]:
                self._tokens.append((match["token"], self._position))
            self._position = match.end()

    def message(self, closer: str, depth: int) -> Message:
        if depth > _MAX_DEPTH:
            raise self._fault("too deep a nesting")
        fields: Message = {}
        while (name := self._take()) != closer:
            if not name.isidentifier():
                raise self._fault("no field name" if name else f"a missing `{closer}`")
            self._skip(":")
            values = fields.setdefault(name, [])
            if self._skip("["):
                while not self._skip("]"):
                    values.append(self._value(depth))
                    self._skip(",")
            else:
                values.append(self._value(depth))
            self._skip(",", ";")
        return fields

    def _value(self, depth: int) -> Message | str:
        token = self._take()
        if token in _CLOSERS:
            return self.message(_CLOSERS[token], depth + 1)
        if token in "[]}>:,;":
            raise self._fault("a missing value")
        if token[0] not in "'\"":
            return token
        parts = [token]
        while self._tokens and self._tokens[0][0][0] in "'\"":
            parts.append(self._take())
        return "".join(part[1:-1] for part in parts)

    def _take(self) -> str:
        token, self._position = self._tokens.popleft() if self._tokens else ("", len(self._text))
        return token

    def _skip(self, *tokens: str) -> bool:
        return bool(self._tokens and self._tokens[0][0] in tokens and self._take())

    def _fault(self, problem: str) -> ValueError:
        line = self._text.count("\n", 0, self._position) + 1
        return ValueError(f"{problem} on line {line}")
