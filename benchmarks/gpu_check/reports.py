"""What several steps ask of a job."""

import json

from batchgauge.client.client import RemoteJob
from batchgauge.report import Report
from benchmarks.gpu_check.rig import Rig


def expect_every_point(rig: Rig, label: str, report: Report, count: int) -> None:
    measured = [point for point in report.points if point.measured]
    reasons = "".join(f" {point.reason}" for point in report.points if not point.measured)
    text = f"{label}: {len(measured)} of {count} points were measured.{reasons}"
    rig.expect(len(measured) == len(report.points) == count, text)


def expect_close_outputs(rig: Rig, label: str, report: Report) -> None:
    """For a job in another precision, whose outputs are held against the upload's."""
    errors = [point.output_error for point in report.points]
    close = errors and all(error is not None and error < 0.02 for error in errors)
    rig.expect(close, f"{label}: the output errors are {errors}, against a limit of 0.02")


def warning_codes(report: Report) -> set[str]:
    return {notice.code for notice in report.warnings}


def traced_names(rig: Rig, job: RemoteJob, category: str) -> list[str]:
    """The names of one category's events in the job's Chrome trace."""
    name = next(file.name for file in job.report().files if file.kind == "trace")
    events = json.loads(job.download(name, rig.folder).read_bytes())["traceEvents"]
    return [event["name"] for event in events if event.get("cat") == category]
