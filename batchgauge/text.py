"""Sanitise text from users and models, for reports, pages, logs and the database."""

import re

# Control characters, which drive terminals and are illegal in XML, lone surrogates, which can't be
# encoded, and the marks that reorder the text around them.
_UNPRINTABLE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_CODE_SPAN = re.compile(r"`([^`\n]+)`")


def printable(text: str) -> str:
    lines = text.replace("\r\n", "\n").replace("\r", "\n")
    return _UNPRINTABLE.sub("\N{REPLACEMENT CHARACTER}", lines)


def storable(text: str) -> str:
    """Postgres refuses NUL, and half of a surrogate pair can't be encoded."""
    return text.encode(errors="replace").decode().replace("\0", "\N{REPLACEMENT CHARACTER}")


def clipped(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1].rstrip() + "…"


def one_line(text: str, limit: int) -> str:
    return clipped(" ".join(printable(text).split()), limit)


def spans(message: str) -> list[tuple[str, bool]]:
    """Split a message into (text, is_code) pieces at its backticks."""
    pieces = _CODE_SPAN.split(message)
    return [(piece, index % 2 == 1) for index, piece in enumerate(pieces) if piece]
