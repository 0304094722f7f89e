"""Get from an inspected upload to the variant that a recipe asks for, converting only once."""

from dataclasses import dataclass, field, replace

from batchgauge.errors import BatchgaugeError, InputError
from batchgauge.packages.contents import PackedModel
from batchgauge_profiling.inputs.plan import Sample
from batchgauge_profiling.models.conversion import convert, needs_conversion
from batchgauge_profiling.models.trial_run import TrialRun, run_trial
from batchgauge_profiling.runtimes.base import Recipe, Variant
from batchgauge_profiling.system.forks import in_fork
from batchgauge_profiling.task import Submitted, Task


@dataclass
class Source:
    """One model of an upload, ready to be run in any way."""

    task: Task
    trial: TrialRun
    """Of this model, or of the package's first where this one is ONNX and shows nothing."""
    packed_onnx: Variant | None = None
    _converted: dict[object, Variant | BatchgaugeError] = field(default_factory=dict)

    def export_shape(self, sample: Sample, batch_size: int | None) -> tuple[Sample, int | None]:
        """The shape that the conversion for a point is made at."""
        if self.task.config.export.dynamic:
            return self.trial.samples[0], self.trial.export_size
        return sample, batch_size

    def variant(self, recipe: Recipe, sample: Sample, batch_size: int | None) -> Variant:
        file = self.trial.file
        if self.packed_onnx is not None and recipe.dtype is None:
            return replace(self.packed_onnx, recipe=recipe)
        if not needs_conversion(file, recipe):
            return Variant(recipe, file)
        sample, batch_size = self.export_shape(sample, batch_size)
        changes = (recipe.runner.format, recipe.dtype, recipe.freeze, recipe.channels_last)
        key = (changes, sample.id, batch_size)
        if key not in self._converted:
            try:
                made = in_fork(convert, self.task, file, recipe, sample, batch_size)
                self._converted[key] = made
            except BatchgaugeError as error:
                self._converted[key] = error
        if isinstance(known := self._converted[key], BatchgaugeError):
            raise known
        return replace(known, recipe=recipe)

    def runs_as_uploaded(self, recipe: Recipe) -> bool:
        converted = needs_conversion(self.trial.file, recipe)
        return recipe.runner.plain and not converted and not recipe.autocast


class Sources:
    """The models of one upload, each inspected when it is first wanted."""

    def __init__(self, task: Task, upload: Submitted, samples: list[Sample] | None = None) -> None:
        self.task, self.upload, self._samples = task, upload, samples
        self._trials: dict[PackedModel, TrialRun | BatchgaugeError] = {}
        self._sources: dict[PackedModel, Source] = {}

    @property
    def first(self) -> PackedModel:
        return self.upload.package.models[0]

    def inspect(self, model: PackedModel) -> TrialRun:
        """Raises only if the model does not load."""
        if model not in self._trials:
            file = self.task.extract(self.upload, model)
            try:
                found = in_fork(run_trial, self.task, self.upload, file, self._samples)
                self._trials[model] = found
            except BatchgaugeError as error:
                self._trials[model] = error
        if isinstance(known := self._trials[model], BatchgaugeError):
            raise known
        return known

    def source(self, model: PackedModel, recipe: Recipe) -> Source:
        """Raises if the model does not run."""
        if model not in self._sources:
            is_onnx = model.format == "onnx"
            trial = self.inspect(self.first if is_onnx else model)
            if trial.error is not None:
                raise trial.error
            packed = (
                Variant(recipe, self.task.extract(self.upload, model), True) if is_onnx else None
            )
            self._sources[model] = Source(self.task, trial, packed)
        return self._sources[model]

    def counterpart(self, model: PackedModel) -> PackedModel:
        """This upload's model that stands where `model` stands in another."""
        models = self.upload.package.models
        same_format = [own for own in models if own.format == model.format]
        found = next((own for own in same_format if own.key == model.key), None)
        chosen = found or next(iter(same_format), self.first)
        if chosen.quantized and self.task.config.target_device == "cuda":
            raise InputError("quantized_on_gpu", "It is quantized, and runs only on a CPU.")
        return chosen
