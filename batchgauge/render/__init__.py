"""Results and reports as text, for people and for other tools."""

from collections.abc import Callable
from dataclasses import dataclass

from batchgauge.audit import Audit
from batchgauge.job import Job
from batchgauge.render import units
from batchgauge.render.answer import headline
from batchgauge.render.bencher import bencher_report
from batchgauge.render.junit import junit_report
from batchgauge.render.markdown import markdown_report
from batchgauge.render.results import csv_text, results_csv, results_yaml
from batchgauge.report import Report

__all__ = [
    "REPORT_FORMATS",
    "ReportFormat",
    "csv_text",
    "headline",
    "results_csv",
    "results_yaml",
    "units",
]


@dataclass(frozen=True)
class ReportFormat:
    media_type: str
    render: Callable[[Job, Report, Audit | None, str | None], str]
    """Its last argument is the address of the job's page."""


REPORT_FORMATS = {
    "markdown": ReportFormat("text/markdown", markdown_report),
    "junit": ReportFormat("application/xml", junit_report),
    "bencher": ReportFormat("application/json", bencher_report),
}
