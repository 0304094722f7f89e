"""Pieces of GitHub's and GitLab's Markdown in which users' text is never read as markup."""

import re
from collections.abc import Sequence

from batchgauge.text import clipped, one_line, printable, spans

# Markup, and what starts a link with no markup at all: `://` and `www.`.
_ACTIVE = re.compile(r"[\\`*_\[\]<>|~&$]|:(?=\S)|(?<=www)\.|^[-+=/#]|(?<=\d)[.)](?= |$)", re.I)
# GitHub finds mentions, references and emoji after rendering, so escapes don't help.
_REFERENCE = re.compile(r"([@#!])(?=\w)|(:)(?=[\w+-]+\\?:)")


def text(message: str, limit: int = 300) -> str:
    """One line of escaped text. Spans in backticks stay code spans."""
    pieces = spans(one_line(message, limit))
    # Spans that touch would run their backticks together.
    rendered = [code(piece, limit) if is_code else _escaped(piece) for piece, is_code in pieces]
    return "".join(
        f" {piece}" if index and pieces[index][1] and pieces[index - 1][1] else piece
        for index, piece in enumerate(rendered)
    )


def _escaped(prose: str) -> str:
    return _REFERENCE.sub("\\g<0>\N{WORD JOINER}", _ACTIVE.sub(r"\\\g<0>", prose))


def code(name: str, limit: int = 100) -> str:
    line = one_line(name, limit)
    fence = _fence(line, at_least=1)
    padding = " " if "`" in line else ""
    return f"{fence}{padding}{line}{padding}{fence}" if line else ""


def block(content: str, language: str = "text", limit: int = 2000) -> str:
    lines = clipped(printable(content).strip("\n"), limit)
    fence = _fence(lines, at_least=3)
    return f"{fence}{language}\n{lines}\n{fence}"


def _fence(content: str, at_least: int) -> str:
    longest = max(map(len, re.findall("`+", content)), default=0)
    return "`" * max(at_least, longest + 1)


def table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Cells are Markdown already. A column whose title ends in `:` is set to the right."""
    rule = ["--:" if column.endswith(":") else ":--" for column in columns]
    lines = [[column.removesuffix(":") for column in columns], rule, *rows]
    return "\n".join(f"| {' | '.join(map(_cell, line))} |" for line in lines)


def _cell(markdown: str) -> str:
    # A `|` ends a cell even inside a code span.
    return re.sub(r"(?<!\\)\|", r"\\|", markdown)


def folded(title: str, body: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"
