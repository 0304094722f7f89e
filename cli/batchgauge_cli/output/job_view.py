"""Prints a job in the terminal: its headline, then the report's sections."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from batchgauge.audit import Audit
from batchgauge.client import RemoteJob
from batchgauge.job import Job
from batchgauge.render import headline, units
from batchgauge.render.answer import gate_notice
from batchgauge.render.layout import Cell, Column, Section
from batchgauge.render.sections import sections
from batchgauge.report import Report
from batchgauge_cli.output.terminal import COLOURS, console, show, table, text

_Parts = Iterator[RenderableType]
_BAR_WIDTH = 10
_STYLES = {"strong": "bold", "soft": "dim"}
_DOT = " \N{MIDDLE DOT} "


def print_job(job: RemoteJob, *, everything: bool = False) -> None:
    """Print what there is of a job in any state. Long lists are cut, unless `everything`."""
    audit = job.audit() if job.state.ended else None
    show(JobView(job.state, job.report(partial=True), audit, everything).render())


def print_job_json(job: RemoteJob) -> None:
    audit = job.audit() if job.state.ended else None
    whole = job.state.model_dump(mode="json") | {
        "results": json.loads(job.results_text(partial=True)),
        "report": json.loads(job.report_text("json", partial=True)),
        "audit": audit and audit.model_dump(mode="json"),
    }
    print(json.dumps(whole, indent=2))


class JobView:
    def __init__(self, job: Job, report: Report, audit: Audit | None, everything: bool) -> None:
        self.job, self.report, self.audit, self.everything = job, report, audit, everything

    def render(self) -> RenderableType:
        parts: list[RenderableType] = ["", *self._answer()]
        for section in sections(self.report, self.audit).values():
            parts += ["", text(section.title, "bold"), _indented(Group(*self._section(section)))]
        if self.report.files:
            names = ", ".join(file.name for file in self.report.files)
            parts += ["", text(f"Files: {names} (batchgauge download {self.job.id})", "dim")]
        return Group(*parts)

    def _answer(self) -> _Parts:
        job, model, environment = self.job, self.report.model, self.report.environment
        outcome = job.verdict or job.status
        badge = text(f" {outcome.upper()} ", f"bold reverse {COLOURS.get(outcome, '')}")
        yield Text.assemble(badge, " ", text(job.name, "bold"), text(f"  {job.id}", "dim"))
        torch = environment.versions.get("torch")
        facts = [
            job.labels.get("branch"),
            job.labels.get("commit", "")[:10],
            model and model.parameters and f"{units.count(model.parameters)} parameters",
            model and model.flops and units.flops(model.flops),
            environment.device_name,
            torch and f"torch {torch}",
        ]
        if line := _DOT.join(fact for fact in facts if isinstance(fact, str) and fact):
            yield text(line, "dim")
        yield ""
        if job.error is None:
            yield text(headline(job, self.report, self.audit))
            if notice := gate_notice(job, self.report):
                yield text(notice, "dim")
            return
        yield Text.assemble(text(f"{job.error.code}: ", "red"), text(job.error.message))
        if job.error.hint:
            # It may hold a config to paste, which wrapping would break.
            yield Text(text(job.error.hint).plain, no_wrap=True, overflow="ignore")

    def _section(self, section: Section) -> _Parts:
        columns = section.shown_columns()
        # The line that counts the other rows would take the place of a single one.
        is_cut = not self.everything and len(section.rows) > section.max_rows + 1
        rows = section.rows[: section.max_rows] if is_cut else section.rows
        if section.is_list:
            for row in rows:
                yield from _item(columns, row)
        else:
            titles = [column.title + ":" * (column.kind == "number") for column in columns]
            cells = [[column.cell(row) for column in columns] for row in rows]
            widths = [max(len(cell.text) for cell in column) for column in zip(*cells, strict=True)]
            yield table(titles, (list(map(_cell, row, widths)) for row in cells))
        if is_cut:
            others = len(section.rows) - len(rows)
            yield text(f"{others:,} more: batchgauge show {self.job.id} --all", "dim")
        if section.note:
            yield text(section.note, "dim")
        if section.code:
            yield from ("", _indented(text(section.code, "cyan")))


def _item(columns: Sequence[Column[Any]], row: Any) -> _Parts:
    yield Text("  ").join(_cell(c.cell(row)) for c in columns if c.kind != "paragraph")
    for column in columns:
        if column.kind == "paragraph":
            label = f"{column.title}: " if column.title else ""
            yield _indented(Text.assemble((label, "green"), _cell(column.cell(row))))


def _cell(cell: Cell, width: int = 0) -> Text:
    """`width` is that of the column's longest text, so that its bars line up."""
    is_badge = cell.style == "badge"
    colour = COLOURS.get(cell.tone or cell.text * is_badge, "")
    content = cell.text.replace("_", " ") if is_badge else cell.text
    drawn = Text.assemble(text(content, f"{_STYLES.get(cell.style, '')} {colour}".strip()))
    if cell.note:
        drawn.append_text(text(f" ({cell.note})" if content else cell.note, "dim"))
    # A bar is left out where it would squeeze the figures, or the output can't encode it.
    if cell.bar and console().width >= 110 and not console().options.ascii_only:
        bar = "\N{BOX DRAWINGS HEAVY HORIZONTAL}" * max(1, round(_BAR_WIDTH * cell.bar))
        drawn.align("right", width)
        drawn = Text.assemble((bar.ljust(_BAR_WIDTH + 1), "cyan"), drawn)
    return drawn


def _indented(content: RenderableType) -> Padding:
    return Padding(content, (0, 0, 0, 2), expand=False)
