"""What a worker asks of the child, and the events that come back as lines of JSON."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from batchgauge.audit import Audit
from batchgauge.config.schema import Config
from batchgauge.job import JobError
from batchgauge.limits import DEFAULT_LIMITS, Limits
from batchgauge.record import Record
from batchgauge.report import Facts, Point
from batchgauge.roofline import Peaks


class Upload(Record):
    path: Path
    sha256: str
    name: str = Field("", description="What its sender called it, if that is known.")


class Request(Record):
    config: Config = Field(description="Resolved.")
    package: Upload
    samples: list[Upload] = Field(default_factory=list)
    dataset: list[Upload] = Field(default_factory=list)
    baseline: Upload | None = Field(
        None, description="None while `config.baseline` is set means that none was found."
    )
    scratch: Path = Field(description="An empty folder for the child's own use.")
    outputs: Path = Field(description="An empty folder for the files that `Facts.files` names.")
    device_id: str = Field("", description="The GPU's UUID. It is the only one visible.")
    limits: Limits = DEFAULT_LIMITS
    peaks: list[Peaks] = Field(default_factory=list, description="As the worker measured them.")


class StageEvent(Record):
    event: Literal["stage"] = "stage"
    stage: str = Field(max_length=200)
    progress: float = Field(ge=0, le=1)
    failure: str | None = Field(
        None, max_length=64, description="Of an optional stage: the warning that its failure gives."
    )


class PointEvent(Record):
    event: Literal["point"] = "point"
    point: Point


class FactsEvent(Record):
    """All facts so far. Each replaces the one before, so storing it twice is harmless."""

    event: Literal["facts"] = "facts"
    facts: Facts


class AuditEvent(Record):
    event: Literal["audit"] = "audit"
    audit: Audit


class EndEvent(Record):
    """The last event. A child that ends without it has crashed."""

    event: Literal["end"] = "end"
    error: JobError | None = None


Event = StageEvent | PointEvent | FactsEvent | AuditEvent | EndEvent
Emit = Callable[[Event], None]
EVENTS: TypeAdapter[Event] = TypeAdapter(Annotated[Event, Field(discriminator="event")])
