"""An upload's models, each tried once, and their conversions, each made once."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

from batchgauge.config.runners import converts_to
from batchgauge.errors import BatchgaugeError, InputError
from batchgauge.packages import extract_model
from batchgauge.packages.contents import PackedModel
from batchgauge.report import Notice
from batchgauge_profiling.failures import MISSING_LIBRARY
from batchgauge_profiling.fixes.base import Recipe
from batchgauge_profiling.formats import BUILDERS
from batchgauge_profiling.formats.base import ModelFile
from batchgauge_profiling.inputs.dataset import Dataset
from batchgauge_profiling.inputs.plan import Sample
from batchgauge_profiling.models.conversion import convert, needs_conversion
from batchgauge_profiling.models.other_lengths import AxisNames, declared_axes, probe_axes
from batchgauge_profiling.models.rewriting import parent_of, rewrite
from batchgauge_profiling.models.trial_run import TrialRun, run_trial
from batchgauge_profiling.runtimes import runtime_of
from batchgauge_profiling.runtimes.base import Variant
from batchgauge_profiling.system.forks import TIMEOUT, in_fork
from batchgauge_profiling.task import Task, UploadedPackage


@dataclass
class Source:
    """One model of an upload, ready to be run in any way."""

    task: Task
    trial: TrialRun
    """Of this model, or of the package's first where this one is only its conversion."""
    packed: ModelFile | None = None
    """This model's own file, in that second case."""
    calibration: Dataset = field(default_factory=lambda: Dataset([]))
    """The rows that fixes may calibrate on."""
    _converted: dict[object, Variant | BatchgaugeError] = field(default_factory=dict)

    def export_shape(self, sample: Sample, batch_size: int | None) -> tuple[Sample, int | None]:
        """The shape that the conversion for a point is made at."""
        if self.task.config.export.dynamic:
            return self.trial.samples[0], self.trial.export_size
        return sample, batch_size

    @cached_property
    def free_axes(self) -> AxisNames:
        """Those besides the batch. A model whose calls differ can't be checked along them."""
        trial, sample = self.trial, self.trial.samples[0]
        if trial.axes is not None:
            return declared_axes(sample, trial.axes)
        if trial.stateful or trial.random:
            return {}
        try:
            return in_fork(probe_axes, self.task, trial.file, sample, trial.export_size)
        except BatchgaugeError:
            return {}

    def variant(self, recipe: Recipe, sample: Sample, batch_size: int | None) -> Variant:
        if (parent := parent_of(recipe)) is not None:
            made_from = self.variant(parent, sample, batch_size)
            size = self.export_shape(sample, batch_size)[1]
            own = recipe if runtime_of(recipe.runner).builds else recipe.file_recipe
            arguments = self.task, made_from, recipe, self.trial.samples, size, self.calibration
            return self._made_once(
                (own, made_from.file), recipe, lambda: in_fork(rewrite, *arguments)
            )
        file = self.trial.file
        if self.packed is not None and not needs_conversion(self.packed, recipe):
            return Variant(recipe, self.packed)
        if not needs_conversion(file, recipe):
            return Variant(recipe, file)
        sample, batch_size = self.export_shape(sample, batch_size)
        key = (recipe.file_recipe, sample.id, batch_size)
        is_exported = self.task.config.export.dynamic and file.format != recipe.runner.format
        free = self.free_axes if is_exported else {}
        return self._made_once(
            key, recipe, lambda: in_fork(convert, self.task, file, recipe, sample, batch_size, free)
        )

    def _made_once(self, key: object, recipe: Recipe, make: Callable[[], Variant]) -> Variant:
        if key not in self._converted:
            try:
                self._converted[key] = make()
            except BatchgaugeError as error:
                if error.code in (MISSING_LIBRARY, TIMEOUT):  # Another runner or step may succeed.
                    raise
                self._converted[key] = error
        if isinstance(known := self._converted[key], BatchgaugeError):
            raise known
        return replace(known, recipe=recipe)

    def runs_as_uploaded(self, recipe: Recipe) -> bool:
        converted = needs_conversion(self.trial.file, recipe)
        return recipe.runner.plain and not converted and not recipe.autocast


class Sources:
    """The models of one upload, each tried when it is first wanted."""

    def __init__(
        self, task: Task, upload: UploadedPackage, samples: list[Sample] | None = None
    ) -> None:
        self.task, self.upload, self._samples = task, upload, samples
        self._trials: dict[PackedModel, TrialRun | BatchgaugeError] = {}
        self._sources: dict[PackedModel, Source] = {}

    @property
    def first(self) -> PackedModel:
        return self.upload.package.models[0]

    def trial(self, model: PackedModel) -> TrialRun:
        """Raises only if the model does not load."""
        if model not in self._trials:
            try:
                file, notices = self._build(model)
                found = in_fork(run_trial, self.task, self.upload, file, self._samples)
                found.notices += notices
                self._trials[model] = found
            except BatchgaugeError as error:
                self._trials[model] = error
        if isinstance(known := self._trials[model], BatchgaugeError):
            raise known
        return known

    def source(self, model: PackedModel) -> Source:
        """Raises if the model does not run."""
        if model not in self._sources:
            loads = converts_to(model.format, self.first.format)
            trial = self.trial(model if loads else self.first)
            if trial.error is not None:
                raise trial.error
            packed = None if loads else self._extract(model)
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

    def _build(self, model: PackedModel) -> tuple[ModelFile, list[Notice]]:
        file = self._extract(model)
        if model.builder is None:
            return file, []
        return in_fork(BUILDERS[model.builder], self.task, file.path)

    def _extract(self, model: PackedModel) -> ModelFile:
        task = self.task
        path = extract_model(self.upload.path, model, task.new_folder(), task.limits)
        return ModelFile(path, model.format, task.config.method)
