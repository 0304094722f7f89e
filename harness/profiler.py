"""Run jobs through the real child, in its sandbox, with no service around it."""

import hashlib
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from batchgauge.audit import Audit
from batchgauge.config.load import parse_config
from batchgauge.config.resolve import resolve_config
from batchgauge.job import JobError
from batchgauge.packages import inspect_package
from batchgauge.protocol import AuditEvent, FactsEvent, PointEvent, Upload
from batchgauge.report import Facts, Report
from batchgauge.results import build_results
from batchgauge.stats.summary import build_report
from batchgauge_worker.devices import find_device
from batchgauge_worker.launcher.supervisor import ChildOptions, Supervisor


@dataclass
class Outcome:
    error: JobError | None
    report: Report
    audit: Audit | None
    log: str
    outputs: Path
    """Holds the job's files until the next job."""

    @property
    def results(self):
        return build_results(self.report, self.report.points)

    @property
    def statuses(self):
        """Each point's status, where `unstable` counts as `ok`: test machines are noisy."""
        return [(p.batch_size, "ok" if p.measured else p.status) for p in self.report.points]

    @property
    def warnings(self):
        return {notice.code: notice.message for notice in self.report.warnings}

    @property
    def rules(self):
        return {finding.rule for finding in self.audit.findings}


def upload(path):
    with Path(path).open("rb") as file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    return Upload(path=path, sha256=sha256, name=Path(path).name)


class Profiler:
    def __init__(self, supervisor, device):
        self.supervisor = supervisor
        self.kind = "cpu" if device == "cpu" else "cuda"

    def run(self, path, config=None, *, samples=(), dataset=(), baseline=None):
        resolved = resolve_config(
            parse_config(config or {}),
            inspect_package(Path(path)),
            filename=Path(path).name,
            default_device=self.kind,
            sample_count=len(samples),
            has_baseline=baseline is not None,
        )
        events, log = [], []
        error = self.supervisor.run(
            resolved,
            upload(path),
            samples=[upload(sample) for sample in samples],
            dataset=[upload(file) for file in dataset],
            baseline=baseline and upload(baseline),
            on_event=events.append,
            on_log=log.append,
        )
        facts = [Facts(), *(e.facts for e in events if isinstance(e, FactsEvent))][-1]
        points = [e.point for e in events if isinstance(e, PointEvent)]
        return Outcome(
            error,
            build_report(facts, points, resolved.gate.max_p99_latency_ms),
            next((e.audit for e in events if isinstance(e, AuditEvent)), None),
            b"".join(log).decode(errors="replace"),
            self.supervisor.outputs,
        )


@contextmanager
def open_profiler(folder, device="cpu", **options):
    with Supervisor(find_device(device), Path(folder), ChildOptions(**options)) as supervisor:
        yield Profiler(supervisor, device)
