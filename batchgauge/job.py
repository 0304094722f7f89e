"""Jobs and workers, as the API returns them."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field, JsonValue

from batchgauge.errors import BatchgaugeError
from batchgauge.record import Record

JobStatus = Literal["queued", "running", "succeeded", "failed", "cancelled"]
Verdict = Literal["pass", "fail", "inconclusive"]
ENDED: tuple[JobStatus, ...] = ("succeeded", "failed", "cancelled")


class JobError(Record):
    code: str
    message: str
    hint: str | None = None

    @classmethod
    def of(cls, error: BatchgaugeError) -> "JobError":
        return cls(code=error.code, message=error.message, hint=error.hint)


class QueuePlace(Record):
    position: int = Field(description="1 is next.")
    reason: str | None = Field(None, description="Why no worker fits, when none does.")


class Job(Record):
    id: str
    name: str
    owner: str
    labels: dict[str, str]
    status: JobStatus
    stage: str
    progress: float = Field(ge=0, le=1)
    queue: QueuePlace | None = None
    attempts: int
    verdict: Verdict | None = None
    error: JobError | None = None
    # Not a `Config`: that refuses unknown keys, and a client must read a newer service's jobs.
    config: dict[str, JsonValue] = Field(description="The resolved config.")
    created_at: datetime
    started_at: datetime | None = None
    finished_at: datetime | None = None
    commit_time: datetime | None = Field(
        None, description="When its commit was first submitted, which orders a branch."
    )
    baseline_commit: str | None = None
    accepted_at: datetime | None = None
    accepted_by: str | None = None

    @property
    def ended(self) -> bool:
        return self.status in ENDED


class JobQuery(Record):
    """Which jobs to list. An empty filter matches every job."""

    status: JobStatus | None = None
    name: str | None = None
    branch: str | None = None
    commit: str | None = Field(default=None, description="A commit, or its first characters.")
    owner: str | None = None
    verdict: Verdict | None = None
    label: list[Annotated[str, Field(pattern="=")]] = Field(
        default=[], max_length=10, description="KEY=VALUE. Repeat it for jobs that have them all."
    )
    limit: int = Field(default=50, ge=1, le=1000)
    page_token: str | None = None

    def labels(self) -> list[tuple[str, str]]:
        return [(key, value) for key, _, value in (text.partition("=") for text in self.label)]


class JobPage(Record):
    jobs: list[Job]
    next_page_token: str | None = None


class GpuProcess(Record):
    pid: int
    memory_bytes: int | None = None


class Worker(Record):
    id: str
    host: str
    device_kind: str
    device_id: str = Field(description="The GPU's UUID, or `cpu@HOST`.")
    device_name: str
    memory_bytes: int | None = None
    versions: dict[str, str] = Field(default_factory=dict)
    isolation: list[str] = Field(default_factory=list)
    state: str = Field(description="starting, idle, busy, draining or stopped.")
    alive: bool
    current_job: str | None = None
    other_processes: list[GpuProcess] = Field(default_factory=list)
    started_at: datetime
    last_seen_at: datetime


class WorkerList(Record):
    workers: list[Worker]
