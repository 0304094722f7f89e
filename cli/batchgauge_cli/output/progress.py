"""Upload and job progress on stderr: a bar on a terminal, and plain lines in a log."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rich import progress as bars

from batchgauge.client import RemoteJob
from batchgauge.job import Job
from batchgauge.render import units
from batchgauge.text import one_line
from batchgauge_cli.output.terminal import console, note

# Some CI systems end a step that has been silent for minutes.
_QUIET_S = 60
_UPLOAD_LINE_S = 5


class Uploads:
    def __init__(self, bar: bars.Progress) -> None:
        self.files: dict[Path, bars.TaskID] = {}
        self._bar = bar
        self._said_at = 0.0

    def update(self, path: Path, sent: int, size: int) -> None:
        if path not in self.files:
            self.files[path] = self._bar.add_task(
                one_line(f"Uploading {path.name}", 60), total=size
            )
        self._bar.update(self.files[path], completed=sent)
        if sent == size:
            note(f"Uploaded {path.name} ({units.size(size)}).")
        elif sent == 0:
            self._said_at = time.monotonic()
        elif self._bar.disable and time.monotonic() - self._said_at >= _UPLOAD_LINE_S:
            self._said_at = time.monotonic()
            note(f"Uploading {path.name}: {sent / size:.0%} of {units.size(size)}")


@contextmanager
def upload_progress() -> Iterator[Uploads]:
    with _bar(bars.DownloadColumn(binary_units=True), bars.TransferSpeedColumn()) as bar:
        yield Uploads(bar)


def follow(job: RemoteJob) -> None:
    """Wait for the job to end, showing what it is doing."""
    said, said_at = "", 0.0
    with _bar(bars.TaskProgressColumn(), bars.TimeElapsedColumn()) as bar:
        task = bar.add_task("", total=1)

        def show(state: Job) -> None:
            nonlocal said, said_at
            activity = _activity(state)
            bar.update(task, description=activity, completed=state.progress)
            if bar.disable and (activity != said or time.monotonic() - said_at >= _QUIET_S):
                said, said_at = activity, time.monotonic()
                note(f"{state.progress:4.0%} {activity}")

        job.wait(on_progress=show)


def _activity(job: Job) -> str:
    if job.status == "queued" and job.queue:
        reason = f": {job.queue.reason}" if job.queue.reason else ""
        return one_line(f"queued, number {job.queue.position}{reason}", 300)
    attempt = f" (attempt {job.attempts})" if job.attempts > 1 else ""
    return one_line(f"{job.stage or job.status}{attempt}", 300)


@contextmanager
def _bar(*figures: bars.ProgressColumn) -> Iterator[bars.Progress]:
    terminal = console(stderr=True)
    bar = bars.Progress(
        bars.BarColumn(bar_width=24),
        *figures,
        bars.TextColumn("{task.description}", markup=False),
        console=terminal,
        transient=True,
        redirect_stdout=False,
        # Drawn rarely, since this process may share its CPU with the measurement.
        refresh_per_second=4,
        disable=not terminal.is_interactive,
    )
    if bar.disable:
        yield bar
    else:
        with bar:
            yield bar
