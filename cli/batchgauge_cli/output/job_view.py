"""A job for people: the answer first, then what decided it, then where the time goes."""

import json
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TypeVar

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from batchgauge.audit import Audit, Finding
from batchgauge.client import RemoteJob
from batchgauge.comparison import Change, ComparedPoint, Comparison, Fix
from batchgauge.job import Job
from batchgauge.render import headline, units
from batchgauge.render.answer import best_fix, gravest_first, ranked_fixes
from batchgauge.report import Layer, Point, Report, RunnerOutcome
from batchgauge_cli.output.terminal import COLOURS, coloured, console, show, table, text

_Item = TypeVar("_Item")
_Parts = Iterator[RenderableType]
_BAR_WIDTH = 12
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
        sections = {
            "Checks": self._checks(),
            "Against the baseline": self._comparison(),
            "Latency and throughput": self._runners(),
            "Measured fixes": self._fixes(),
            "Slowest layers": self._layers(),
            "Findings": self._findings(),
            "Warnings": self._warnings(),
        }
        parts: list[RenderableType] = ["", *self._answer()]
        for title, section in sections.items():
            if content := list(section):
                parts += ["", text(title, "bold"), _indented(Group(*content))]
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
            return
        yield Text.assemble(text(f"{job.error.code}: ", "red"), text(job.error.message))
        if job.error.hint:
            # It may hold a config to paste, which wrapping would break.
            yield Text(text(job.error.hint).plain, no_wrap=True, overflow="ignore")

    def _checks(self) -> _Parts:
        checks = self.report.gate.checks if self.report.gate else []
        if self.report.comparison and self.report.comparison.points:
            checks = [check for check in checks if check.check != "slowdown"]
        shown, rest = self._cut(gravest_first(checks), 10)
        if shown:
            yield _grid(
                (
                    coloured(check.verdict),
                    text(check.message).append_text(text(f" ({check.subject})", "dim")),
                )
                for check in shown
            )
        yield from rest

    def _comparison(self) -> _Parts:
        comparison = self.report.comparison
        if comparison is None or not comparison.points:
            return
        runners = len({(point.model, point.runner) for point in comparison.points}) > 1
        samples = len({point.sample for point in comparison.points}) > 1
        shown, rest = self._cut(gravest_first(comparison.points), 20)
        columns = ("Verdict", "Runner", "Sample:", "Batch:", "Baseline:", "Now:", "Change:")
        rows = (_compared_row(point, runners, samples) for point in shown)
        yield table((*columns, "Interval:"), rows)
        yield from rest
        for reason in dict.fromkeys(point.reason for point in shown if point.reason):
            yield text(reason, "yellow")
        drift = comparison.output_error
        yield text(
            f"Median latencies. A point fails when its whole interval is above "
            f"+{comparison.max_slowdown_percent:g}%."
            + ("" if drift is None else f" Output drift: {units.error(drift)}."),
            "dim",
        )
        yield from self._causes(comparison)

    def _causes(self, comparison: Comparison) -> _Parts:
        # In a comparison that passed, the layers' movements are mostly noise.
        passed = all(point.verdict == "pass" for point in comparison.points)
        moved, _ = self._cut(comparison.layers or comparison.operators, 0 if passed else 5)
        if moved:
            yield ""
            columns = ("Layer", "Before:", "After:", "Change:", "What changed")
            yield table(columns, map(_change_row, moved))
        for word, findings in (
            ("New finding", comparison.findings_added),
            ("Finding gone", comparison.findings_removed),
        ):
            for finding in findings:
                yield text(f"{word}: {finding.rule}. {finding.message}")

    def _runners(self) -> _Parts:
        if self.job.error and not self.report.points and len(self.report.runners) < 2:
            return  # The job's error has said it.
        points = sorted(self.report.points, key=_runner_of)
        by_runner = {key: list(group) for key, group in groupby(points, _runner_of)}
        outcomes = {_runner_of(outcome): outcome for outcome in self.report.runners}
        top = max((point.throughput or 0 for point in points), default=0)
        for number, key in enumerate(outcomes | by_runner):
            if number:
                yield ""
            yield _runner_title(key, outcomes.get(key))
            own = by_runner.get(key, [])
            samples = len({point.sample for point in own}) > 1
            shown, rest = self._cut(own, 40)
            if shown:
                rate = "Calls/s:" if shown[0].batch_size is None else "Samples/s:"
                columns = (
                    "Sample:",
                    "Batch:",
                    "Mean:",
                    "p50:",
                    "p99:",
                    rate,
                    "",
                    "Memory:",
                    "Note",
                )
                yield table(columns, (_point_row(point, samples, top) for point in shown))
            yield from rest
            for reason in dict.fromkeys(p.reason for p in shown if p.reason and not p.measured):
                yield text(reason, "yellow")

    def _fixes(self) -> _Parts:
        if self.report.fixes:
            columns = ("Fix", "Speed-up:", "Interval:", "Error:", "Outcome")
            yield table(columns, map(_fix_row, ranked_fixes(self.report)))
        if (best := best_fix(self.report)) and best.code:
            yield from ("", text("To apply the best:", "dim"), _indented(text(best.code, "cyan")))

    def _layers(self) -> _Parts:
        shown, rest = self._cut(sorted(self.report.layers, key=lambda layer: -layer.time_ms), 8)
        if shown:
            rows = (_layer_row(layer, shown[0].share) for layer in shown)
            yield table(("Layer", "Type", "Time:", "Share:", "", "Work:"), rows)
        yield from rest

    def _findings(self) -> _Parts:
        shown, rest = self._cut(self.audit.findings if self.audit else [], 10)
        if shown:
            yield _grid((coloured(finding.severity), _finding(finding)) for finding in shown)
        yield from rest

    def _warnings(self) -> _Parts:
        shown, rest = self._cut(self.report.warnings, 10)
        for warning in shown:
            yield Text.assemble(text(f"{warning.code}: ", "yellow"), text(warning.message))
        yield from rest

    def _cut(self, items: Sequence[_Item], most: int) -> tuple[Sequence[_Item], list[Text]]:
        """The items to show, and the line that stands for the others."""
        if self.everything or len(items) <= most + bool(most):
            return items, []
        rest = f"{len(items) - most:,} more: batchgauge show {self.job.id} --all"
        return items[:most], [text(rest, "dim")]


def _runner_of(item: Point | RunnerOutcome) -> tuple[str, str]:
    return item.model, item.runner


def _runner_title(key: tuple[str, str], outcome: RunnerOutcome | None) -> Text:
    title = text(f"{key[0]} on {key[1]}")
    if outcome and outcome.status != "OK":
        return Text.assemble(
            title, "  ", coloured(outcome.status), text(f"  {outcome.reason or ''}")
        )
    if outcome and outcome.conversion_time_ms is not None:
        title.append(f"  converted in {units.ms(outcome.conversion_time_ms)}", "dim")
    if outcome and outcome.output_error is not None:
        title.append(f"  output error {units.error(outcome.output_error)}", "dim")
    return title


def _point_row(point: Point, samples: bool, top: float) -> Sequence[str | Text]:
    notes = [] if point.status == "ok" else [point.status.replace("_", " ")]
    notes += ["saturated"] * point.saturated + ["throttled"] * bool(point.throttling)
    return (
        str(point.sample) if samples else "",
        _batch(point.batch_size),
        units.ms(point.avg_latency),
        units.ms(point.p50_latency),
        units.ms(point.p99_latency),
        text(units.number(point.throughput), "bold" if point.throughput == top else ""),
        _bar(point.throughput, top),
        units.size(point.peak_memory_bytes) if point.peak_memory_bytes else "",
        text(", ".join(notes), "dim" if point.status == "ok" else "yellow"),
    )


def _compared_row(point: ComparedPoint, runners: bool, samples: bool) -> Sequence[str | Text]:
    return (
        coloured(point.verdict),
        f"{point.model} on {point.runner}" if runners else "",
        str(point.sample) if samples else "",
        _batch(point.batch_size),
        units.ms(point.baseline_latency_ms),
        units.ms(point.candidate_latency_ms),
        text(units.change(point.change_percent), f"bold {COLOURS[point.verdict]}"),
        units.interval(point.low_percent, point.high_percent),
    )


def _change_row(change: Change) -> Sequence[str | Text]:
    notes: list[str] = [] if change.status == "changed" else [change.status]
    if change.change_flops:
        notes.append(f"{'+' * (change.change_flops > 0)}{units.flops(change.change_flops)}")
    return (
        change.path or change.type,
        units.ms(change.baseline_ms),
        units.ms(change.candidate_ms),
        units.change_ms(change.change_ms),
        "; ".join([*notes, *change.notes]),
    )


def _fix_row(fix: Fix) -> Sequence[str | Text]:
    advice = "best" if fix.best else "recommended"
    return (
        fix.title,
        text(units.speedup(fix.speedup), "bold" if fix.recommended else ""),
        units.interval(fix.speedup_low, fix.speedup_high, units.speedup),
        units.error(fix.output_error),
        text(advice, "green") if fix.recommended else text(fix.reason or fix.status, "dim"),
    )


def _layer_row(layer: Layer, top: float) -> Sequence[str | Text]:
    return (
        layer.path or "(root)",
        layer.type,
        units.ms(layer.time_ms),
        units.share(layer.share),
        _bar(layer.share, top),
        units.flops(layer.flops) if layer.flops else "",
    )


def _finding(finding: Finding) -> Text:
    others = max(finding.count, len(finding.layers)) - 2
    places = ", ".join(finding.layers[:2]) + (f" and {others:,} more" if others > 0 else "")
    facts = [
        f"{units.share(finding.share)} of the time" if finding.share else "",
        places if finding.layers else "",
        finding.source or "",
    ]
    return Text.assemble(
        text(finding.rule, "bold"),
        text(f"  {_DOT.join(filter(None, facts))}\n", "dim"),
        text(f"{finding.message}\n"),
        ("Fix: ", "green"),
        text(finding.fix),
    )


def _batch(size: int | None) -> str:
    return "" if size is None else f"{size:,}"


def _bar(value: float | None, top: float) -> Text:
    """Left out where it would squeeze the figures, or the output can't encode it."""
    if not (value and top) or console().width < 96 or console().options.ascii_only:
        return Text()
    length = max(1, round(_BAR_WIDTH * value / top))
    return Text("\N{BOX DRAWINGS HEAVY HORIZONTAL}" * length, "cyan")


def _grid(rows: Iterator[tuple[Text, Text]]) -> Table:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for row in rows:
        grid.add_row(*row)
    return grid


def _indented(content: RenderableType) -> Padding:
    return Padding(content, (0, 0, 0, 2), expand=False)
