"""A report for a pull request: the answer, then what decided it, then the rest folded away."""

import re
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import quote

from batchgauge.audit import Audit
from batchgauge.job import Job
from batchgauge.render.answer import gate_notice, headline
from batchgauge.render.layout import Cell, Column, Section
from batchgauge.render.markup import block, code, folded, table, text
from batchgauge.render.sections import sections
from batchgauge.report import Report

MAX_BYTES = 60_000
"""GitHub refuses a comment of more than 65,536 characters."""

_MARKS = {
    "pass": "✅",
    "fail": "❌",
    "inconclusive": "⚠️",
    "failed": "❌",
    "cancelled": "🚫",
    "succeeded": "📊",
}


def markdown_report(job: Job, report: Report, audit: Audit | None, url: str | None = None) -> str:
    # Every table is cut to the same length, the longest that lets the whole fit.
    for rows in (40, 20, 10, 5, 2, 0):
        document = (
            "\n\n".join([*_parts(job, report, audit, rows), _footer(job, report, url)]) + "\n"
        )
        if len(document.encode()) <= MAX_BYTES:
            break
    return document


def _parts(job: Job, report: Report, audit: Audit | None, rows: int) -> Iterator[str]:
    yield f"## {_MARKS.get(job.verdict or job.status, '⏳')} batchgauge: {code(job.name)}"
    yield f"**{text(headline(job, report, audit), 700)}**"
    if notice := gate_notice(job, report):
        yield text(notice)
    if job.error:
        yield block(job.error.message)
        if job.error.hint:
            yield "What to do:"
            yield block(job.error.hint)
    for section in sections(report, audit).values():
        body = "\n\n".join(_body(section, min(rows, section.max_rows)))
        title = text(section.title)
        yield (
            folded(f"{title} ({len(section.rows):,})", body)
            if section.folded
            else f"### {title}\n\n{body}"
        )


def _body(section: Section, most: int) -> Iterator[str]:
    columns, rows = section.shown_columns(), section.rows[:most]
    if section.is_list:
        yield "\n".join(f"- {_item(columns, row)}" for row in rows)
    else:
        titles = [text(column.title) + ":" * (column.kind == "number") for column in columns]
        yield table(titles, [[_cell(column.cell(row)) for column in columns] for row in rows])
    if len(section.rows) > most:
        yield f"_And {len(section.rows) - most:,} more in the full report._"
    if section.note:
        yield text(section.note, 600)
    if section.code:
        yield block(section.code, "python")


def _item(columns: Sequence[Column[Any]], row: Any) -> str:
    heading = [_cell(c.cell(row)) for c in columns if c.kind != "paragraph"]
    paragraphs = [
        f"**{text(c.title)}:** " * bool(c.title) + _cell(c.cell(row))
        for c in columns
        if c.kind == "paragraph"
    ]
    return f"{' '.join(filter(None, heading))}: {' '.join(paragraphs)}"


def _cell(cell: Cell) -> str:
    if cell.style == "code":
        main = code(cell.text)
    elif cell.style == "badge":
        mark = _MARKS[cell.text] if cell.text in ("pass", "fail", "inconclusive") else ""
        main = f"{mark} {text(cell.text.replace('_', ' '), 40)}".strip()
    else:
        # A sign that a digit follows starts no list, so it needs no escape.
        main = re.sub(r"^\\(?=[-+]\d)", "", text(cell.text, 400))
        main = f"**{main}**" if main and cell.style == "strong" else main
    note = text(cell.note, 200)
    return f"{main} ({note})" if main and note else main or note


def _footer(job: Job, report: Report, url: str | None) -> str:
    environment = report.environment
    torch = environment.versions.get("torch")
    facts = [
        f"[Job {code(job.id)}]({quote(url, safe=':/%[]')})" if url else f"Job {code(job.id)}",
        *(f"{key} {code(job.labels[key])}" for key in ("branch", "commit") if job.labels.get(key)),
        f"baseline {code(job.baseline_commit)}" if job.baseline_commit else "",
        text(environment.device_name, 100),
        f"torch {text(torch, 40)}" if torch else "",
    ]
    return f"<sub>{' · '.join(filter(None, facts))}</sub>"
