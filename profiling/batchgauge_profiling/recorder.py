"""Keep a job's facts, and send each piece on as soon as it is known."""

import contextlib
import json
import os
import shutil
import time
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from batchgauge.protocol import Emit, FactsEvent, PointEvent, StageEvent
from batchgauge.report import Facts, File, Notice, Point

TIMINGS = "timings.jsonl"
_PROGRESS_EVERY_S = 0.2


class Recorder:
    def __init__(self, emit: Emit, outputs: Path) -> None:
        self.emit, self.outputs = emit, outputs
        self.facts = Facts()
        self.points: list[Point] = []
        self.sample_names: list[str] = []
        self._stage, self._span = "", (0.0, 0.0)
        self._failure: str | None = None
        self._reported = (0.0, 0.0)

    @contextlib.contextmanager
    def stage(self, name: str, until: float, failure: str | None = None) -> Iterator[None]:
        """Report a step's name and time. It takes the progress up to `until`."""
        self._stage, self._span = name, (self._span[1], until)
        self._failure = failure
        self._report(self._span[0])
        started = time.monotonic()
        try:
            yield
        finally:
            self.facts.stages[name] = time.monotonic() - started
            self.publish()

    def advance(self, fraction: float) -> None:
        """Say how much of this stage is done."""
        start, end = self._span
        progress, (last, at) = start + (end - start) * min(fraction, 1), self._reported
        if progress > last and time.monotonic() - at > _PROGRESS_EVERY_S:
            self._report(progress)

    def publish(self, record: Facts | None = None) -> None:
        """Send the facts, after taking over the fields that `record` sets."""
        for name in record.model_fields_set if record else ():
            setattr(self.facts, name, getattr(record, name))
        self.emit(FactsEvent(facts=self.facts))

    def warn(self, notices: Iterable[Notice]) -> None:
        known = self.facts.warnings
        for notice in notices:
            if notice not in known:
                known.append(notice)

    def add_point(self, point: Point, windows_ms: list[list[float]] | None = None) -> None:
        if point.sample < len(self.sample_names):
            point.sample_name = self.sample_names[point.sample]
        self.points.append(point)
        if windows_ms is not None:
            rounded = [[round(latency, 6) for latency in window] for window in windows_ms]
            with (self.outputs / TIMINGS).open("a") as file:
                print(json.dumps({**point.key, "windows_ms": rounded}), file=file)
            if self.offer(File(name=TIMINGS, kind="timings", description="Every timed call")):
                self.publish()
        figure = f"{point.avg_latency:.4g} ms" if point.measured else point.reason
        print(f"{point.place}: {point.status}, {figure}", flush=True)
        self.emit(PointEvent(point=point))

    def offer(self, file: File) -> bool:
        """List a file of the outputs folder for download. False if it already is."""
        if is_new := all(file.name != other.name for other in self.facts.files):
            self.facts.files.append(file)
        return is_new

    def offer_model(self, parts: Mapping[str, Path], stem: str, description: str) -> str:
        """Offer a model's file, which comes first. If there are more parts, all go in a zip."""
        own_name, path = next(iter(parts.items()))
        name = stem + Path(own_name).suffix + (".zip" if len(parts) > 1 else "")
        if self.offer(File(name=name, kind="model", description=description)):
            if len(parts) > 1:
                with zipfile.ZipFile(self.outputs / name, "w") as archive:
                    for member, part in parts.items():
                        archive.write(part, member)
            else:
                try:
                    os.link(path, self.outputs / name)
                except OSError:
                    shutil.copyfile(path, self.outputs / name)
        return name

    def _report(self, progress: float) -> None:
        self._reported = progress, time.monotonic()
        self.emit(StageEvent(stage=self._stage, progress=progress, failure=self._failure))
