"""The parts of a report that judge: the comparison, the gate and the measured fixes."""

from typing import Any, Literal

from pydantic import Field

from batchgauge.audit import Finding
from batchgauge.job import Verdict
from batchgauge.record import Record

DEFAULT_QUALITY = 0.99
"""The least quality of a recommended fix, where the config gives none."""


class PointKey(Record):
    model: str
    runner: str
    sample: int
    batch_size: int | None
    sample_name: str | None = Field(
        None, description="Such as `seq=16`, or its file's name. Empty for a job's only sample."
    )

    @property
    def sample_label(self) -> str:
        return f"sample {self.sample}" if self.sample_name is None else self.sample_name

    @property
    def key(self) -> dict[str, Any]:
        return self.model_dump(include=set(PointKey.model_fields))

    @property
    def place(self) -> str:
        batch = "" if self.batch_size is None else f"batch {self.batch_size}"
        return ", ".join(filter(None, [f"{self.model} on {self.runner}", self.sample_label, batch]))


class ComparedPoint(PointKey):
    """The change in median latency. Positive is slower."""

    verdict: Verdict
    change_percent: float | None = None
    low_percent: float | None = None
    high_percent: float | None = None
    baseline_latency_ms: float | None = None
    candidate_latency_ms: float | None = None
    pairs: int = Field(0, description="Independent pairs of processes behind the interval.")
    detectable_percent: float | None = Field(
        None, description="If undecided: the smallest change that would have failed."
    )
    seconds_needed: float | None = Field(
        None, description="If undecided: about how long a decision would take."
    )
    output_error: float | None = None
    output_mismatch: str | None = Field(None, description="Why the outputs have no distance.")
    throttling: list[str] | None = Field(None, description="Why the GPU was throttled, if it was.")
    shared_device: bool | None = Field(None, description="Another process was on the GPU.")
    reason: str | None = None


class Change(Record):
    """What a layer or an operator cost before and after."""

    path: str
    type: str
    status: Literal["changed", "added", "removed"]
    change_ms: float
    low_ms: float | None = Field(None, description="The change's 95% confidence interval.")
    high_ms: float | None = None
    baseline_ms: float | None = None
    candidate_ms: float | None = None
    change_flops: int = 0
    notes: list[str] = Field(default_factory=list, description="Changed shapes, dtypes or type.")
    source: str | None = Field(None, description="`file:line` in the model's own code.")
    baseline_path: str | None = Field(None, description="If the baseline has another name for it.")


class ExplainedPoint(PointKey):
    """The point at which the two models' layers were compared."""

    program: str = Field(description="What was profiled, in words.")
    pairs: int = Field(description="Independent pairs of processes behind the intervals.")


class Quality(Record):
    """How well one model's outputs agree with another's on real rows. 1 is perfect."""

    metric: str = Field(description="top1, cosine, spearman or accuracy.")
    score: float | None = None
    low: float | None = Field(None, description="A one-sided 95% confidence bound.")
    high: float | None = Field(None, description="A one-sided 95% confidence bound.")
    rows: int = 0
    rows_needed: int | None = Field(None, description="To decide at this score, if undecided.")
    output: str | None = Field(None, description="The output that was scored.")
    reason: str | None = Field(None, description="Why there is no score, or how it was chosen.")

    def verdict(self, least: float) -> Verdict:
        if self.low is not None and self.low >= least:
            return "pass"
        return "fail" if self.high is not None and self.high < least else "inconclusive"


class RowCheck(Record):
    """One runner's outputs on the dataset's or the samples' rows, against the reference's."""

    model: str = ""
    runner: str = ""
    rows: int = 0
    output_error: float | None = None
    worst_row: int | None = Field(None, description="Counted from 0, through the files in order.")
    output_mismatch: str | None = Field(None, description="Why the outputs have no distance.")
    reason: str | None = Field(None, description="Why not every row was compared.")
    quality: Quality | None = None


class Estimate(Record):
    """A figure and its confidence interval. A bound is null where the data sets none."""

    value: float
    low: float | None = None
    high: float | None = None

    def verdict(self, limit: float, *, at_least: bool = False) -> Verdict:
        if self.low is not None and self.low > limit:
            return "pass" if at_least else "fail"
        if self.high is not None and self.high < limit:
            return "fail" if at_least else "pass"
        return "inconclusive"


class BudgetPoint(PointKey):
    """A point, measured again in several processes for the gate's budgets."""

    processes: int = 0
    calls: int = 0
    p99_latency_ms: Estimate | None = None
    throughput: Estimate | None = None
    peak_memory_mib: Estimate | None = None
    throttling: list[str] | None = None
    shared_device: bool | None = None
    unstable: bool = False
    reason: str | None = Field(None, description="What kept it from a firm verdict.")


class Comparison(Record):
    baseline_sha256: str
    baseline_job: str | None = None
    max_slowdown_percent: float
    points: list[ComparedPoint] = Field(default_factory=list)
    layers: list[Change] = Field(default_factory=list, description="Largest rise first.")
    operators: list[Change] = Field(default_factory=list, description="Largest rise first.")
    explained: ExplainedPoint | None = None
    change_flops: int | None = None
    findings_added: list[Finding] = Field(default_factory=list)
    findings_removed: list[Finding] = Field(default_factory=list)
    output_error: float | None = Field(None, description="The largest over the points and rows.")
    quality: Quality | None = Field(None, description="The worst runner's.")
    confidence: float = Field(0.95, description="That all the points' intervals hold together.")
    time_s: float = 0


class Check(Record):
    check: str = Field(
        description="slowdown, p99_latency, throughput, peak_memory, output_error, "
        "quality, baseline or runner."
    )
    subject: str = Field(description="The point or runner that was checked.")
    verdict: Verdict
    value: float | None = None
    low: float | None = Field(None, description="The value's confidence interval.")
    high: float | None = None
    limit: float | None = None
    unit: str = ""
    message: str


class Gate(Record):
    verdict: Verdict
    checks: list[Check]


class PointSpeedup(Record):
    sample: int
    batch_size: int | None
    speedup: float


class Fix(Record):
    name: str
    title: str
    status: Literal["measured", "failed", "skipped"]
    reason: str | None = Field(None, description="Why it failed, or is not recommended.")
    includes: list[str] = Field(default_factory=list, description="The fixes that it is made of.")
    batch_size: int | None = Field(None, description="Of the heaviest point, as is `latency_ms`.")
    points: list[PointSpeedup] = Field(default_factory=list)
    speedup: float | None = Field(
        None, description="The upload's latency over the fixed model's: the points' geometric mean."
    )
    speedup_low: float | None = None
    speedup_high: float | None = None
    latency_ms: float | None = None
    output_error: float | None = None
    tolerance: float | None = None
    quality: Quality | None = Field(None, description="On rows that calibration did not see.")
    float_layers: list[str] = Field(default_factory=list, description="Kept out of int8.")
    size_bytes: int | None = None
    peak_memory_bytes: int | None = None
    lossless: bool = Field(False, description="It keeps the upload's precision and outputs.")
    confirmed: bool = Field(False, description="It was measured again, after it was chosen.")
    recommended: bool = False
    best_lossless: bool = Field(False, description="The fastest recommended lossless fix.")
    best: bool = Field(False, description="The fastest of the recommended fixes.")
    code: str = ""
    file: str | None = Field(None, description="The name in `files`, once loaded and checked.")
    script: str | None = Field(None, description="The name in `files` of a script that runs it.")
