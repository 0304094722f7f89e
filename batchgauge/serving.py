"""The serving plan: how many requests a second one device takes, and with which settings."""

from typing import Literal

from pydantic import Field

from batchgauge.record import Record

TRITON_REPOSITORY = "triton-repository.zip"


class ServingPlan(Record):
    runner: str
    fix: str | None = Field(None, description="The recommended fix, if the plan runs on one.")
    max_batch_size: int = Field(description="0, as in Triton, where requests can't be batched.")
    max_queue_delay_ms: float
    instances: int
    threads: int | None = Field(None, description="Of each instance, on a CPU.")


class CurvePoint(Record):
    """The plan's latency at one rate."""

    request_rate: float
    source: Literal["simulated", "measured"]
    p50_latency_ms: float
    p99_latency_ms: float
    p99_low_ms: float | None = Field(None, description="Of a measured p99's 95% interval.")
    p99_high_ms: float | None = None
    requests: int


class Serving(Record):
    """Rates are in requests a second. The network and the server's own work are not counted."""

    max_p99_latency_ms: float
    request_rate: float | None = None
    max_request_rate: float = Field(description="Of one replica. 0 if the limit can't be met.")
    measured_p99_latency_ms: float | None = Field(None, description="At `max_request_rate`.")
    simulated_only: str | None = Field(None, description="Why no run proved that rate.")
    least_p99_latency_ms: float = Field(description="The least limit that can be met.")
    plan: ServingPlan
    replicas: int | None = Field(None, description="Needed for `request_rate`.")
    cost_per_million: float | None = Field(
        None, description="Requests, at `request_rate` or else at `max_request_rate`."
    )
    curve: list[CurvePoint] = Field(default_factory=list)
    settings_searched: int = 0
    notes: list[str] = Field(default_factory=list)
