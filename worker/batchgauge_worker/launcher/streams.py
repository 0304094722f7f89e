"""Validates a child's events and log, and enforces their size limits."""

from collections.abc import Callable

from pydantic import ValidationError

from batchgauge.job import JobError
from batchgauge.limits import MIB
from batchgauge.protocol import EVENTS, Emit, EndEvent, FactsEvent, PointEvent, StageEvent
from batchgauge.report import Facts, Notice

MAX_EVENT_BYTES = 32 * MIB
_MAX_POINT_BYTES = 64 * 1024
_MAX_MESSAGE_CHARACTERS = 8000
_TAIL_BYTES = 32 * 1024


class Violation(Exception):
    """The child broke a limit, and must be stopped."""

    def __init__(self, code: str, message: str, hint: str) -> None:
        super().__init__(message)
        self.error = JobError(code=code, message=message, hint=hint)


class EventStream:
    def __init__(self, on_event: Emit, max_points: int) -> None:
        self.end: EndEvent | None = None
        self.stage: StageEvent | None = None
        self.facts = Facts()
        self._on_event = on_event
        self._max_points = max_points
        self._points = 0
        self._partial = bytearray()

    def feed(self, data: bytes) -> None:
        *endings, rest = data.split(b"\n")
        for ending in endings:
            line, self._partial = self._partial + ending, bytearray()
            if self.end is None:
                self._accept(line)
        self._partial += rest
        if len(self._partial) > MAX_EVENT_BYTES:
            raise _malformed(f"an event of more than {MAX_EVENT_BYTES // MIB} MiB")

    @property
    def in_optional_stage(self) -> bool:
        return self.stage is not None and self.stage.failure is not None

    def excuse(self, error: JobError) -> JobError | None:
        """What ends the child in an optional stage is a warning: the results so far stand."""
        if self.stage is None or self.stage.failure is None:
            return error
        message = f"The {self.stage.stage} step did not finish: {error.message} {error.hint or ''}"
        warnings = [*self.facts.warnings, Notice(code=self.stage.failure, message=message.strip())]
        self._on_event(FactsEvent(facts=self.facts.model_copy(update={"warnings": warnings})))
        return None

    def _accept(self, line: bytearray) -> None:
        try:
            event = EVENTS.validate_json(line)
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
            where = ".".join(map(str, first["loc"]))
            raise _malformed(f"an invalid event ({where}: {first['msg']})"[:300]) from None
        if isinstance(event, EndEvent):
            self.end = EndEvent(error=event.error and _shortened(event.error))
            return
        if isinstance(event, PointEvent):
            self._count_point(len(line))
        elif isinstance(event, StageEvent):
            self.stage = event
        elif isinstance(event, FactsEvent):
            self.facts = event.facts
        self._on_event(event)

    def _count_point(self, size: int) -> None:
        if size > _MAX_POINT_BYTES:
            raise _malformed(f"a point of {size:,} bytes")
        self._points += 1
        if self._points > self._max_points:
            raise Violation(
                "too_many_points",
                f"The job reached the limit of {self._max_points:,} points.",
                "Measure fewer samples, runners or batch sizes, or raise BATCHGAUGE_MAX_POINTS.",
            )


class LogStream:
    def __init__(self, on_log: Callable[[bytes], None], max_bytes: int) -> None:
        self._on_log = on_log
        self._max_bytes = max_bytes
        self._room = max_bytes
        self._tail = b""

    @property
    def last_lines(self) -> str:
        # The stack that Python dumps on a fatal signal is ours, and says little about the model.
        text = self._tail.decode(errors="replace").partition("Fatal Python error")[0]
        return "\n".join(text.strip().splitlines()[-5:])[-2000:]

    def feed(self, data: bytes) -> None:
        if kept := data[: self._room]:
            self._room -= len(kept)
            self._tail = (self._tail + kept)[-_TAIL_BYTES:]
            self._on_log(kept)
        if len(kept) < len(data):
            raise Violation(
                "log_limit",
                f"The job printed more than the log's limit of {self._max_bytes:,} bytes.",
                "Take the print out of the model, or raise BATCHGAUGE_MAX_LOG_BYTES.",
            )


def _malformed(what: str) -> Violation:
    return Violation(
        "invalid_output",
        f"The profiling process sent {what}.",
        "The model may have written to a descriptor that is not its own. See the job's log.",
    )


def _shortened(error: JobError) -> JobError:
    return JobError(
        code=error.code[:64],
        message=error.message[:_MAX_MESSAGE_CHARACTERS],
        hint=error.hint and error.hint[:_MAX_MESSAGE_CHARACTERS],
    )
