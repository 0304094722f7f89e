"""A report as JUnit XML. It shows red exactly when `batchgauge submit` would exit with an error."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal
from xml.etree import ElementTree

from batchgauge.audit import Audit
from batchgauge.job import Job, Verdict
from batchgauge.render import units
from batchgauge.render.answer import headline
from batchgauge.report import Point, Report
from batchgauge.text import one_line, printable

_Problem = Literal["failure", "error", "skipped"]

# A check that could not be made is never a pass, and CI systems count a skipped test as one.
_VERDICTS: dict[Verdict, _Problem | None] = {
    "pass": None,
    "fail": "failure",
    "inconclusive": "error",
}
_COUNTERS: dict[str, _Problem] = {"failures": "failure", "errors": "error", "skipped": "skipped"}


@dataclass(frozen=True)
class _Case:
    group: str
    name: str
    detail: str
    problem: _Problem | None = None
    type: str = ""
    seconds: float = 0


def junit_report(job: Job, report: Report, audit: Audit | None, url: str | None = None) -> str:
    cases = [_job_case(job, report, audit), *_gate_cases(report), *_sweep_cases(report)]
    name = one_line(job.name, 200)
    elapsed = job.finished_at - job.started_at if job.started_at and job.finished_at else None
    totals = {
        "tests": str(len(cases)),
        **{key: str(sum(c.problem == kind for c in cases)) for key, kind in _COUNTERS.items()},
        "time": f"{elapsed.total_seconds() if elapsed else 0:.3f}",
    }
    root = ElementTree.Element("testsuites", totals, name="batchgauge")
    started = (job.started_at or job.created_at).strftime("%Y-%m-%dT%H:%M:%S")
    suite = ElementTree.SubElement(root, "testsuite", totals, name=name, timestamp=started)

    properties = ElementTree.SubElement(suite, "properties")
    facts = {"job": job.id, "device": report.environment.device_name}
    facts |= {key: v for key, v in (("url", url), ("baseline_commit", job.baseline_commit)) if v}
    for key, value in (facts | {f"labels.{k}": v for k, v in job.labels.items()}).items():
        ElementTree.SubElement(properties, "property", name=printable(key), value=printable(value))
    # Few CI systems show properties, and all show a failed case's text.
    links = [job.baseline_commit and f"Baseline: {job.baseline_commit}", url]
    footer = "".join(f"\n{line}" for line in links if line)
    suite.extend([_element(case, name, footer) for case in cases])

    ElementTree.indent(root)
    body = ElementTree.tostring(root, encoding="unicode")
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{body}\n'


def _job_case(job: Job, report: Report, audit: Audit | None) -> _Case:
    if job.error:
        detail = "\n".join(filter(None, (job.error.message, job.error.hint)))
        return _Case("job", "runs to its end", detail, "error", job.error.code)
    problem: _Problem | None = None if job.status == "succeeded" else "error"
    return _Case("job", "runs to its end", headline(job, report, audit), problem, job.status)


def _gate_cases(report: Report) -> Iterator[_Case]:
    for check in report.gate.checks if report.gate else []:
        name = f"{check.check}: {check.subject}"
        yield _Case("gate", name, check.message, _VERDICTS[check.verdict], check.verdict)


def _sweep_cases(report: Report) -> Iterator[_Case]:
    """A sweep normally ends on a size that doesn't fit, so that is a skip and no failure."""
    for runner in report.runners:
        if runner.status != "OK":
            name = f"{runner.model} on {runner.runner}"
            yield _Case("profile", name, f"{runner.status}: {runner.reason or ''}", "skipped")
    for point in report.points:
        if point.measured:
            seconds = (point.avg_latency or 0) / 1000
            yield _Case("profile", point.place, _figures(point), seconds=seconds)
        else:
            yield _Case("profile", point.place, f"{point.status}: {point.reason or ''}", "skipped")


def _figures(point: Point) -> str:
    return (
        f"mean {units.ms(point.avg_latency)}, p50 {units.ms(point.p50_latency)}, "
        f"p99 {units.ms(point.p99_latency)}, {units.rate(point.throughput, point.batch_size)}"
        f"{' (unstable)' if point.status == 'unstable' else ''}"
    )


def _element(case: _Case, suite: str, footer: str) -> ElementTree.Element:
    element = ElementTree.Element(
        "testcase",
        classname=f"{suite}.{case.group}",
        name=printable(case.name),
        time=f"{case.seconds:.6f}",
    )
    detail = ElementTree.SubElement(element, case.problem or "system-out")
    detail.text = printable(case.detail + footer * (case.group != "profile"))
    if case.problem:
        detail.set("message", one_line(case.detail, 300))
    if case.problem in ("failure", "error"):
        detail.set("type", printable(case.type))
    return element
