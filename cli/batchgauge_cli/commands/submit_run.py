"""What `batchgauge submit` does: upload, wait, print the result, write the reports."""

import os
import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from batchgauge.client import Client, RemoteJob
from batchgauge.errors import BatchgaugeError
from batchgauge.text import one_line
from batchgauge_cli.exit_codes import ExitCode
from batchgauge_cli.history.comments import find_thread, update_comment
from batchgauge_cli.output.job_view import print_job, print_job_json
from batchgauge_cli.output.progress import follow, upload_progress
from batchgauge_cli.output.terminal import note

_CANCEL_S = 5


@dataclass(frozen=True)
class SubmitRun:
    model: Path
    settings: dict[str, Any]
    samples: list[Path]
    baseline: Path | None
    idempotency_key: str | None
    dataset: Sequence[Path] = ()
    comment: Literal["always", "failure"] | None = None

    def run(
        self,
        url: str | None,
        token: str | None,
        retry_s: float | None,
        reports: Mapping[Any, Path | None],
        no_wait: bool,
        as_json: bool,
        best_fix_to: Path | None = None,
    ) -> ExitCode:
        # A CI stops a step with SIGTERM, and its job should not hold a GPU after that.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        job = None
        with Client(url, token, retry_s=retry_s, on_retry=note) as client:
            try:
                job = self._send(client)
                if no_wait:
                    print(job.state.model_dump_json(indent=2) if as_json else job.id)
                    return ExitCode.PASSED
                note(f"Job {job.id}: {job.url}")
                follow(job)
            except KeyboardInterrupt:
                note(_cancel(job) if job else "Interrupted before a job was queued.")
                return ExitCode.FAILED
            (print_job_json if as_json else print_job)(job)
            _write_reports(job, reports)
            if self.comment:
                _comment(job, create=self.comment == "always" or job.verdict == "fail")
            if best_fix_to and job.status == "succeeded" and not _save_best_fix(job, best_fix_to):
                return ExitCode.INCONCLUSIVE
            # Without a gate, the plan was the one thing asked for.
            if self.settings.get("serving") and not job.verdict and not job.report().serving:
                return ExitCode.FAILED
        return ExitCode.of_job(job.state)

    def _send(self, client: Client) -> RemoteJob:
        with upload_progress() as uploads:
            job = client.submit(
                self.model,
                self.settings,
                samples=self.samples,
                dataset=self.dataset,
                baseline=self.baseline,
                idempotency_key=self.idempotency_key,
                on_upload=uploads.update,
            )
        # A folder or an `hf:` name is sent as a zip, under another path.
        if not uploads.files.keys() - {*self.samples, *self.dataset, self.baseline}:
            note(f"The service has {self.model.name} already: upload skipped.")
        return job


def _save_best_fix(job: RemoteJob, folder: Path) -> bool:
    report = job.report()
    best = next((fix for fix in report.fixes if fix.best), None)
    names = [file.name for file in report.files if best and file.name in (best.file, best.script)]
    if not best or best.file not in names:
        note("No faster model was proven and kept, so nothing was written.")
        return False
    note(f"Wrote {' and '.join(str(job.download(name, folder)) for name in names)}.")
    return True


def _cancel(job: RemoteJob) -> str:
    try:
        job.cancel(retry_s=_CANCEL_S)
    except (BatchgaugeError, KeyboardInterrupt):
        return f"Job {job.id} may still be running. Stop it with: batchgauge cancel {job.id}"
    if job.status in ("succeeded", "failed"):
        return f"Job {job.id} had already ended."
    return f"Cancelled job {job.id}."


def _write_reports(job: RemoteJob, reports: Mapping[Any, Path | None]) -> None:
    for format, path in reports.items():
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(job.report_text(format), encoding="utf-8")
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        _append(summary, f"\n{job.report_text('markdown')}")
    if outputs := os.environ.get("GITHUB_OUTPUT"):
        values = {"job-id": job.id, "job-url": job.url, "verdict": job.verdict}
        values["baseline-commit"] = job.state.baseline_commit
        # A label may hold a line break, which would set another output.
        _append(outputs, "".join(f"{k}={one_line(v or '', 1000)}\n" for k, v in values.items()))


def _comment(job: RemoteJob, *, create: bool) -> None:
    try:
        thread = find_thread(os.environ)
        if update_comment(thread, job.state.name, job.report_text("markdown"), create=create):
            note("The pull request's comment is up to date.")
    except BatchgaugeError as error:
        note(f"No comment was posted. {error}")
    except Exception as error:  # Whatever goes wrong here, the exit code is the verdict's.
        # The text of an error about a header would hold the token.
        cause = error if isinstance(error, KeyError | OSError) else ""
        note(f"No comment was posted. {type(error).__name__} {cause}")


def _append(path: str, content: str) -> None:
    try:
        with Path(path).open("a", encoding="utf-8") as file:
            file.write(content)
    except OSError as error:
        # No flag asked for this file, and inside a container its path may not exist.
        note(f"Could not write to GitHub's {path}: {error.strerror}.")
