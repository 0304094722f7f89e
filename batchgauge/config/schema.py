"""The schema of a profile config."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    SerializerFunctionWrapHandler,
    field_validator,
    model_serializer,
    model_validator,
)

from batchgauge.config import coerce
from batchgauge.config.runners import FIX_NAMES, RUNNERS, DeviceKind, Format, Precision
from batchgauge.quoting import listed, quoted

TensorDtype = Literal[
    "float16", "bfloat16", "float32", "float64", "int8", "uint8", "int16", "int32", "int64", "bool"
]
Optimization = Literal["none", "basic", "extended", "default"]
Metric = Literal["top1", "cosine", "spearman", "accuracy"]
Timing = Literal["compute", "end_to_end"]

_INTEGER_RANGES = {
    "bool": (0, 2),
    "uint8": (0, 2**8),
    **{f"int{bits}": (-(2 ** (bits - 1)), 2 ** (bits - 1)) for bits in (8, 16, 32, 64)},
}
_MOST = 2**31 - 1
_T = TypeVar("_T")


def _one_of(options: Any, aliases: Mapping[str, str] = {}, *prefixes: str) -> BeforeValidator:
    return BeforeValidator(coerce.choice(get_args(options), aliases, prefixes))


def _without_repeats(values: list[_T]) -> list[_T]:
    return list(dict.fromkeys(values))


def _repeated(values: Iterable[_T]) -> list[_T]:
    return [value for value, count in Counter(values).items() if count > 1]


_WHOLE, _NUMBER = BeforeValidator(coerce.whole), BeforeValidator(coerce.number)
_TEXT, _ITEMS = BeforeValidator(coerce.text), BeforeValidator(coerce.items)
_DTYPE_PREFIXES = ("torch.", "numpy.", "np.", "type_")
_FORMATS = {"ts": "torchscript", "jit": "torchscript"} | dict.fromkeys(
    ("pt2", "exportedprogram", "torchexport"), "torch-exportedprogram"
)

_Name = Annotated[str, Field(min_length=1, max_length=200), _TEXT]
_Label = Annotated[str, Field(max_length=500), _TEXT]
_Count = Annotated[int, Field(ge=1, le=_MOST), _WHOLE]
_CountOrZero = Annotated[int, Field(ge=0, le=_MOST), _WHOLE]
_Axis = Annotated[int, Field(ge=0, le=31), _WHOLE]
_Positive = Annotated[float, Field(gt=0), _NUMBER]
_NotNegative = Annotated[float, Field(ge=0), _NUMBER]
_Bound = Annotated[int | float, _NUMBER]
_Shape = Annotated[list[int | str], Field(max_length=32), BeforeValidator(coerce.shape)]
_Several = Annotated[list[_T], Field(min_length=1, fail_fast=True), _ITEMS]
_Set = Annotated[
    list[_T], Field(min_length=1, fail_fast=True), _ITEMS, AfterValidator(_without_repeats)
]
_Dtype = Annotated[TensorDtype, _one_of(TensorDtype, coerce.DTYPES, *_DTYPE_PREFIXES)]
_Precision = Annotated[Precision, _one_of(Precision, coerce.DTYPES, *_DTYPE_PREFIXES)]
_Device = Annotated[DeviceKind, _one_of(DeviceKind, {"gpu": "cuda"}, "devicekind.")]
_Format = Annotated[Format, _one_of(Format, _FORMATS, "format.")]
_FixName = Annotated[
    str,
    Field(json_schema_extra={"enum": list(FIX_NAMES)}),
    BeforeValidator(coerce.choice(FIX_NAMES)),
]
_Runner = Annotated[
    str,
    Field(json_schema_extra={"enum": list(RUNNERS)}),
    BeforeValidator(coerce.choice(RUNNERS)),
]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class InputSpec(Section):
    """One tensor or literal argument. What is left out is read from the model."""

    name: _Name | None = Field(
        None, description="An argument, or a path into one: `batch.image`, `images.0`."
    )
    shape: _Shape | None = Field(None, description="Sizes or `dims` names, with the batch axis.")
    dtype: _Dtype | None = Field(None, description="The tensor's element type.")
    low: _Bound | None = Field(None, description="The smallest random value.")
    high: _Bound | None = Field(None, description="Random values stay below this.")
    value: JsonValue = Field(None, description="A literal argument, in place of a tensor.")
    batch_dim: _Axis | None = Field(None, description="This input's own batch axis; null for none.")

    @property
    def is_literal(self) -> bool:
        return "value" in self.model_fields_set

    def batch_axis(self, default: int | None) -> int | None:
        return self.batch_dim if "batch_dim" in self.model_fields_set else default

    @field_validator("name")
    @classmethod
    def _is_a_path(cls, name: str | None) -> str | None:
        if name is not None and "" in name.split("."):
            raise ValueError(f"{quoted(name)} is not a path such as `x` or `batch.image`")
        return name

    @model_validator(mode="after")
    def _is_one_thing(self) -> Self:
        keys = ("shape", "dtype", "low", "high", "batch_dim")
        given = [key for key in keys if getattr(self, key) is not None]
        if self.is_literal and given:
            raise ValueError(f"a literal `value` can't have {listed(given)}: keep one or the other")
        if self.low is not None and self.high is not None and self.low >= self.high:
            raise ValueError(f"`low` ({self.low}) must be below `high`, which is exclusive")
        if self.dtype in _INTEGER_RANGES:
            least, beyond = _INTEGER_RANGES[self.dtype]
            for key, bound in (("low", self.low), ("high", self.high)):
                if bound is not None and (bound != int(bound) or not least <= bound <= beyond):
                    raise ValueError(
                        f"`{key}` of {self.dtype} must be a whole number from {least} to {beyond}"
                    )
        return self

    # `value: null` and `batch_dim: null` differ from leaving the key out, so only given keys are
    # written. A return annotation would replace the model's schema in OpenAPI.
    @model_serializer(mode="wrap")
    def _given_keys(self, handler: SerializerFunctionWrapHandler):  # type: ignore[no-untyped-def]
        return {k: v for k, v in handler(self).items() if k in self.model_fields_set}


class ExportOptions(Section):
    """How a model is converted for a runner of another format."""

    opset: Annotated[int, Field(ge=7, le=99), _WHOLE] | None = Field(
        None, description="The ONNX opset. Default: the exporter's."
    )
    optimization: Annotated[Optimization, _one_of(Optimization, {"all": "default"})] = Field(
        "default", description="ONNX Runtime's level of graph optimisation."
    )
    dynamic: bool = Field(True, description="Keep the batch axis and named axes dynamic.")


class Baseline(Section):
    """An earlier job whose model is measured again beside this one."""

    branch: Annotated[str, Field(min_length=1, max_length=500), _TEXT] | None = Field(
        None, description="This `name`'s last succeeded job on the branch, of another commit."
    )
    job: _Name | None = Field(None, description="A job's id.")
    commit: Annotated[str, Field(min_length=1, max_length=500), _TEXT] | None = Field(
        None, description="The newest succeeded job of this `name` and commit, or its prefix."
    )
    owner: _Name | None = Field(None, description="Only this owner's jobs. Default: anyone's.")
    passing: bool = Field(False, description="Skip jobs whose gate failed, until accepted.")

    @model_validator(mode="after")
    def _names_one(self) -> Self:
        if (self.branch is None and self.commit is None) == (self.job is None):
            raise ValueError("give exactly one of `branch` and `job`, or a `commit` without `job`")
        return self


class QualityOptions(Section):
    """How outputs on real rows are scored, against the baseline's or the upload's."""

    metric: Annotated[Metric, _one_of(Metric)] | None = Field(
        None, description="Default: chosen from the output's shape."
    )
    min: Annotated[float, Field(gt=0, le=1), _NUMBER] | None = Field(
        None, description="The least score. Default: no check, and 0.99 for fixes."
    )
    output: _Name | None = Field(None, description="A name or a number. Default: the first.")
    labels: _Name | None = Field(None, description="The dataset's array of true classes.")

    @model_validator(mode="after")
    def _has_labels(self) -> Self:
        if self.metric == "accuracy" and self.labels is None:
            raise ValueError("`accuracy` needs `labels`, the name of an array in the dataset")
        return self


class FixesOptions(Section):
    """The search for a faster model. Giving any of these sets `try_fixes`."""

    only: _Set[_FixName] | None = Field(None, description="Try only these fixes.")
    skip: _Set[_FixName] | None = Field(None, description="Leave these fixes out.")
    max_time_s: _Positive = Field(240, description="When the search stops trying more.")


class GateOptions(Section):
    """What the verdict checks."""

    max_slowdown_percent: Annotated[float, Field(ge=0), BeforeValidator(coerce.percent)] = Field(
        5, description="How much slower than the baseline the median latency may be."
    )
    max_p99_latency_ms: _Positive | None = Field(None, description="A budget for every point.")
    min_throughput: _Positive | None = Field(
        None, description="Samples a second that each runner's best point must reach."
    )
    max_peak_memory_mib: _Positive | None = Field(None, description="A budget for every point.")
    max_output_error: _NotNegative | None = Field(
        None, description="A budget for max|a - b| / max|b| in any row, against the baseline."
    )
    max_time_s: _Positive = Field(120, description="When an unclear comparison gives up.")
    allow_missing_baseline: bool = Field(
        False, description="A branch that has no baseline yet is not inconclusive."
    )
    require_baseline: bool = Field(
        False, description="No baseline is inconclusive. Giving `max_slowdown_percent` sets this."
    )

    @property
    def has_budget(self) -> bool:
        budgets = (
            self.max_p99_latency_ms,
            self.min_throughput,
            self.max_peak_memory_mib,
            self.max_output_error,
        )
        return any(budget is not None for budget in budgets)


class ServingOptions(Section):
    """What the serving plan must meet."""

    max_p99_latency_ms: Annotated[float, Field(gt=0, le=3_600_000), _NUMBER] = Field(
        description="The limit on a request's p99 latency, with its wait in the queue."
    )
    request_rate: Annotated[float, Field(ge=1e-6, le=1e12), _NUMBER] | None = Field(
        None, description="Requests a second that all replicas must take together."
    )
    price_per_hour: Annotated[float, Field(ge=0, le=1e12), _NUMBER] | None = Field(
        None, description="Of one replica, in any currency."
    )
    weights: _Several[_NotNegative] | None = Field(
        None,
        description="Each sample's share of the requests. "
        "Default: the dataset's shapes, or else even.",
    )
    max_time_s: _Positive = Field(300, description="When the planning gives up.")

    @field_validator("weights")
    @classmethod
    def _some_weight(cls, weights: list[float] | None) -> list[float] | None:
        if weights is not None and not any(weights):
            raise ValueError("at least one weight must be above 0")
        return weights


class Config(Section):
    """How to profile a model. Every key is optional."""

    name: _Name | None = Field(None, description="Groups history. Default: the file's name.")
    labels: dict[_Name, _Label] = Field(
        default_factory=dict, max_length=64, description="Text, such as `branch` and `commit`."
    )
    target_device: _Device | None = Field(
        None, description="Default: what `runners` implies, else the service's default."
    )
    gpu: _Name | None = Field(None, description="Only a device whose name contains this.")
    priority: Annotated[int, Field(ge=-10, le=10), _WHOLE] = Field(
        0, description="Higher runs first. Above 0 needs an admin."
    )
    timeout_s: _Positive = Field(1800, description="The job fails after this, keeping its points.")

    method: _Name = Field("forward", description="The method to call.")
    inputs: Annotated[list[InputSpec], Field(max_length=1000)] | None = Field(
        None, description="Default: from `samples`, else from the package."
    )
    dims: dict[_Name, _Several[_CountOrZero]] | None = Field(
        None, max_length=32, description="Sizes of named axes. Each combination is one sample."
    )
    batch_dim: _Axis | None = Field(0, description="The batch axis; null for no batching.")
    seed: Annotated[int, Field(ge=0, le=2**32 - 1), _WHOLE] = Field(
        0, description="Seeds the random inputs."
    )

    target_formats: _Set[_Format] | None = Field(
        None, description="Default: those of `runners`, else what the package holds."
    )
    runners: _Set[_Runner] | None = Field(
        None, description="Default: the plain runner of each format."
    )
    export: ExportOptions = Field(default_factory=ExportOptions)
    dtype: _Precision | None = Field(None, description="Default: the model's own precision.")
    autocast: bool = Field(False, description="Run under torch.autocast.")
    timing: Annotated[Timing, _one_of(Timing, {"e2e": "end_to_end"})] = Field(
        "compute", description="`end_to_end` adds the copies to and from the device."
    )
    threads: Annotated[int, Field(ge=1, le=1024), _WHOLE] | None = Field(
        None, description="CPU threads. Default: the worker's."
    )
    nvtx: bool = Field(False, description="Mark the calls with NVTX ranges.")
    warmup: _CountOrZero | None = Field(None, description="Calls. Default: until settled.")
    repeat: _Count | None = Field(
        None, description="Exactly this many calls, in place of the stability rule."
    )

    max_batch_size: _Count | None = Field(
        None, description="Double from 1 until saturated, or up to this."
    )
    batch_sizes: Annotated[_Set[_Count], AfterValidator(sorted)] | None = Field(
        None, description="Every one is measured, saturated or not."
    )
    window_size: _Count = Field(25, description="Calls in a window.")
    max_window_ms: _Positive | None = Field(
        None,
        description="A window ends after this long. Default: 400, or none with `window_size`.",
    )
    stability_percentage: Annotated[float, Field(gt=0, le=100), BeforeValidator(coerce.percent)] = (
        Field(10, description="How far a stable window's mean may lie from the others'.")
    )
    stabilization_windows: _Count = Field(3, description="Windows in a row that must agree.")
    min_trials: _Count = Field(3, description="The fewest windows.")
    max_trials: _Count = Field(10, description="After this many windows a point is unstable.")
    throughput_cutoff_threshold: _NotNegative | None = Field(
        0.05, description="A size that gains less than this fraction is saturated; null for never."
    )
    throughput_backoff_limit: _CountOrZero = Field(
        2, description="Saturated sizes in a row that end the sweep."
    )
    verbose: bool = Field(False, description="Write more to the job's log.")

    baseline: Baseline | None = None
    gate: GateOptions = Field(default_factory=GateOptions)
    quality: QualityOptions = Field(default_factory=QualityOptions)
    try_fixes: bool = Field(False, description="Search for a faster model that keeps its quality.")
    fixes: FixesOptions = Field(default_factory=FixesOptions)
    serving: ServingOptions | None = None

    def gated_quality(self, *, has_baseline: bool) -> float | None:
        """`quality.min`, unless it is there only to choose among fixes."""
        for_fixes = self.try_fixes and not has_baseline and self.baseline is None
        return None if for_fixes else self.quality.min

    def is_gated(self, *, has_baseline: bool) -> bool:
        asked = self.gate.has_budget or self.gated_quality(has_baseline=has_baseline) is not None
        return has_baseline or self.baseline is not None or self.gate.require_baseline or asked

    @field_validator("labels", "export", "gate", "quality", "fixes", mode="before")
    @classmethod
    def _empty_section(cls, section: Any) -> Any:
        return {} if section is None else section

    @field_validator("inputs", mode="before")
    @classmethod
    def _one_input(cls, inputs: Any) -> Any:
        is_one = isinstance(inputs, Mapping) and inputs.keys() & InputSpec.model_fields.keys()
        return [inputs] if is_one else inputs

    @field_validator("inputs")
    @classmethod
    def _distinct_inputs(cls, inputs: list[InputSpec] | None) -> list[InputSpec] | None:
        names = [spec.name for spec in inputs or () if spec.name]
        if twice := _repeated(names):
            raise ValueError(f"{listed(twice)} is given twice: keep one")
        parents = {name[:end] for name in names for end, c in enumerate(name) if c == "."}
        if both := sorted(parents.intersection(names)):
            raise ValueError(f"{listed(both)} is given both whole and by its entries: keep one")
        return inputs

    @field_validator("dims")
    @classmethod
    def _distinct_sizes(cls, dims: dict[str, list[int]] | None) -> dict[str, list[int]] | None:
        for name, sizes in (dims or {}).items():
            if twice := _repeated(sizes):
                raise ValueError(f"{quoted(name)} has the size {twice[0]} twice: keep one")
        return dims or None

    @model_validator(mode="after")
    def _fixes_are_wanted(self) -> Self:
        if self.fixes.model_fields_set and "try_fixes" not in self.model_fields_set:
            self.try_fixes = True
        return self

    @model_validator(mode="after")
    def _sweep_agrees(self) -> Self:
        if self.max_batch_size is not None and self.batch_sizes is not None:
            raise ValueError("`max_batch_size` and `batch_sizes` exclude each other: keep one")
        if not self.stabilization_windows <= self.min_trials <= self.max_trials:
            raise ValueError(
                f"`stabilization_windows` ({self.stabilization_windows}) <= `min_trials` "
                f"({self.min_trials}) <= `max_trials` ({self.max_trials}) must hold"
            )
        return self
