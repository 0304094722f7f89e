"""The report: everything that a job found out, beyond Navigator's results."""

from typing import Literal

from pydantic import Field

from batchgauge.comparison import BudgetPoint, Comparison, Fix, Gate, PointKey, RowCheck
from batchgauge.record import Record
from batchgauge.roofline import Bound, Roofline
from batchgauge.serving import Serving

SCHEMA_VERSION = 1

PointStatus = Literal["ok", "unstable", "out_of_memory", "unsupported", "failed"]
RunnerStatus = Literal["OK", "FAIL", "SKIPPED"]


class Point(PointKey):
    """One runner on one sample at one batch size. Latencies are in ms."""

    status: PointStatus
    reason: str | None = None
    saturated: bool = False
    avg_latency: float | None = None
    std_latency: float | None = None
    p50_latency: float | None = None
    p90_latency: float | None = None
    p95_latency: float | None = None
    p99_latency: float | None = None
    throughput: float | None = None
    avg_gpu_clock: float | None = None
    request_count: int = 0
    min_latency_ms: float | None = None
    max_latency_ms: float | None = None
    device_time_ms: float | None = Field(None, description="How long a call keeps the GPU busy.")
    first_call_ms: float | None = None
    warmup_calls: int = 0
    peak_memory_bytes: int | None = None
    energy_joules: float | None = Field(None, description="For one call.")
    throttling: list[str] | None = None
    shared_device: bool | None = Field(None, description="Another process was on the GPU.")
    output_error: float | None = None
    output_mismatch: str | None = Field(None, description="Why the outputs have no distance.")

    @property
    def measured(self) -> bool:
        return self.status in ("ok", "unstable")


class RunnerOutcome(Record):
    model: str
    runner: str
    status: RunnerStatus
    reason: str | None = None
    as_uploaded: bool = Field(
        False, description="It ran the upload unchanged, so it has no output error."
    )
    stop_reasons: dict[int, str] = Field(
        default_factory=dict, description="Why each sample's sweep stopped."
    )
    load_time_ms: float | None = None
    conversion_time_ms: float | None = None
    output_error: float | None = None
    second_shape_error: float | None = None
    peak_memory_bytes: int | None = None
    graph_count: int | None = None
    graph_break_count: int | None = None


class Spread(Record):
    min: float
    max: float
    avg: float


class BatchSummary(Record):
    """One batch size, over the samples that were measured at it."""

    batch_size: int | None
    samples: int
    avg_latency: Spread
    p99_latency: Spread
    throughput: Spread


class RunnerSummary(Record):
    model: str
    runner: str
    batches: list[BatchSummary]
    best_throughput: float | None = None
    best_batch_size: int | None = None
    slowest_sample: int | None = Field(
        None, description="Where the samples differ in shape, the best figures are this one's."
    )
    largest_batch_within_budget: int | None = None
    stop_reason: str | None = None


class ModelFacts(Record):
    sha256: str
    kind: str
    signature: str | None = None
    parameters: int | None = None
    weight_bytes: int | None = None
    dtypes: list[str] = Field(default_factory=list)
    flops: int | None = Field(None, description="At batch 1.")
    load_time_ms: float | None = None
    first_call_ms: float | None = None


class Operator(Record):
    name: str
    calls: int = 1
    time_ms: float
    share: float
    flops: int = 0
    input_shapes: list[list[int]] = Field(default_factory=list)
    source: str | None = None


class Layer(Record):
    """A module's own operators, without its children's, so that the layers add up to the pass."""

    path: str
    type: str
    time_ms: float
    share: float
    flops: int = 0
    flops_per_s: float | None = None
    roofline_share: float | None = Field(
        None, description="The least time that the device's peaks allow, over `time_ms`."
    )
    bound: Bound | None = None
    input_shapes: list[list[int]] = Field(default_factory=list)
    output_shapes: list[list[int]] = Field(default_factory=list)
    dtype: str | None = None
    source: str | None = None
    operators: list[Operator] = Field(default_factory=list)


class LayerPass(Record):
    """A typical profiled pass, which `layers` divides up: each operator at its median time."""

    batch_size: int | None = None
    time_ms: float
    flops: int = 0
    flops_per_s: float | None = None
    roofline: Roofline | None = None


class Notice(Record):
    code: str
    message: str


class File(Record):
    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$")
    kind: Literal["trace", "timings", "model"]
    description: str = ""
    size_bytes: int | None = None
    sha256: str | None = None


class Environment(Record):
    host: str = ""
    device_kind: str = ""
    device_name: str = ""
    device_id: str = ""
    versions: dict[str, str] = Field(default_factory=dict)
    threads: int | None = None
    flush_denormal: bool | None = None
    tf32_matmul: bool | None = None
    tf32_convolution: bool | None = None
    isolation: list[str] = Field(default_factory=list)
    description: str = ""


class Facts(Record):
    """The report without its points, which are stored one by one, and what follows from them."""

    schema_version: int = SCHEMA_VERSION
    model: ModelFacts | None = None
    samples: dict[int, dict[str, list[int]]] = Field(default_factory=dict)
    runners: list[RunnerOutcome] = Field(default_factory=list)
    layers: list[Layer] = Field(default_factory=list)
    layer_pass: LayerPass | None = None
    warnings: list[Notice] = Field(default_factory=list)
    comparison: Comparison | None = None
    row_checks: list[RowCheck] = Field(default_factory=list)
    budgets: list[BudgetPoint] = Field(default_factory=list)
    gate: Gate | None = None
    fixes: list[Fix] = Field(default_factory=list)
    serving: Serving | None = None
    files: list[File] = Field(default_factory=list)
    environment: Environment = Field(default_factory=Environment)
    stages: dict[str, float] = Field(default_factory=dict, description="Seconds in each stage.")


class Report(Facts):
    points: list[Point] = Field(default_factory=list)
    summary: list[RunnerSummary] = Field(default_factory=list)
