"""The trial run of an uploaded model: load it, settle its inputs, and make sure that it runs."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from batchgauge.errors import BatchgaugeError, ModelError
from batchgauge.report import Environment, ModelFacts, Notice
from batchgauge_profiling.audit.wording import some_of
from batchgauge_profiling.failures import (
    DEVICE_HINT,
    MODEL_FAILED,
    explain,
    gist,
    is_device_error,
    is_out_of_memory,
)
from batchgauge_profiling.formats import load_model
from batchgauge_profiling.formats.base import LoadedModel, ModelFile, State
from batchgauge_profiling.formats.placement import Change
from batchgauge_profiling.inputs.adapting import (
    adopt_samples,
    other_batch_axes,
    with_batch_axes,
    without_batching,
)
from batchgauge_profiling.inputs.advice import diagnose
from batchgauge_profiling.inputs.batch import make_batch
from batchgauge_profiling.inputs.declared.interface import FreeAxes
from batchgauge_profiling.inputs.declared.usage import Usage
from batchgauge_profiling.inputs.free_axes import batch_range
from batchgauge_profiling.inputs.plan import Address, Sample, TensorPlan
from batchgauge_profiling.inputs.samples import SamplePlanner
from batchgauge_profiling.inputs.text import tokenized
from batchgauge_profiling.models.placement_search import find_placement
from batchgauge_profiling.outputs.arrays import Arrays, identical, to_arrays
from batchgauge_profiling.system.devices import Abilities, Device
from batchgauge_profiling.system.environment import describe_environment
from batchgauge_profiling.task import Task, UploadedPackage


@dataclass
class TrialRun:
    """What is known of a model that loaded. Where it would not run, `error` says why."""

    file: ModelFile
    facts: ModelFacts
    environment: Environment
    abilities: Abilities
    frozen: bool
    task: Task
    """The job's, with arrays in place of text files."""
    axes: FreeAxes | None = None
    """The axes that the file leaves free. None if it doesn't say."""
    batch_range: tuple[int, int | None] = (1, None)
    """The least and the most rows that the file declares."""
    samples: list[Sample] = field(default_factory=list)
    working_size: int | None = None
    """The smallest batch that it is known to run. None without batching."""
    export_size: int | None = None
    """An example of one row would pin an export's batch to 1."""
    stateful: bool = False
    random: bool = False
    usages: Mapping[Address, Usage] = field(default_factory=dict)
    recorded: Mapping[Address, Any] = field(default_factory=dict)
    notices: list[Notice] = field(default_factory=list)
    error: BatchgaugeError | None = None

    def diagnose(self, sample: Sample) -> str | None:
        return diagnose(sample, self.usages, self.recorded)

    def note(self, code: str, message: str) -> None:
        self.notices.append(Notice(code=code, message=message))


def run_trial(
    task: Task, upload: UploadedPackage, file: ModelFile, samples: list[Sample] | None = None
) -> TrialRun:
    """Only in a fork. With `samples`, the model gets those in place of its own."""
    device = task.open_device()
    started = time.perf_counter()
    model = load_model(file, device.torch_device)
    load_time_ms = 1000 * (time.perf_counter() - started)
    weights, interface = model.weights(), model.interface()
    facts = ModelFacts(
        sha256=upload.sha256,
        kind=upload.package.kind,
        signature=str(interface.signature),
        parameters=weights.parameters,
        weight_bytes=weights.bytes,
        dtypes=list(weights.dtypes),
        load_time_ms=load_time_ms,
    )
    environment = describe_environment(device, task.device_id)
    found = TrialRun(file, facts, environment, device.abilities(), model.frozen, task)
    found.axes = interface.axes if interface.declares_axes else None
    try:
        if samples is None:
            found.task, found.notices = tokenized(task, upload, interface)
            planner = SamplePlanner(found.task, upload, interface)
            found.samples = planner.plan()
            found.usages, found.recorded = planner.usages, planner.recorded
            found.notices += planner.notices
        else:
            found.samples = adopt_samples(samples, interface)
        found.batch_range = batch_range(found.samples[0], interface.axes)
        trial = _Trial(task, device, model, found)
        del model, interface
        with torch.no_grad():
            trial.run(own_samples=samples is None)
    except BatchgaugeError as error:
        found.error = error
    return found


class _Trial:
    """The model's first calls."""

    def __init__(self, task: Task, device: Device, model: LoadedModel, found: TrialRun) -> None:
        self.config, self.device, self.model, self.found = task.config, device, model, found
        self.call_ms = 0.0

    def run(self, *, own_samples: bool) -> None:
        found = self.found
        sample, first, before = self._first_success()
        found.facts.first_call_ms = self.call_ms
        after = self.model.state()
        state = [name for name in after if after[name] != before.get(name)]
        found.stateful = bool(state)
        found.export_size = found.working_size
        if found.stateful:
            self._note_state(sample, state, after)
        elif not identical(first, second := self._call(sample, found.working_size, 1)) and not (
            identical(second, self._call(sample, found.working_size, 2))
        ):
            found.random = True
            found.note(
                "random_outputs",
                "The same inputs give other outputs on each call, so output errors mean little. "
                "If it was exported in training mode, call eval() and export it again.",
            )
        if first and not any(array.size for array in first.values()):
            found.note(
                "empty_outputs",
                "The outputs are empty on these inputs, so no value can be compared, and any work "
                "that depends on them is not timed. Send `samples` on which it finds something.",
            )
        if own_samples and not found.stateful:
            sample = self._with_working_batch_axes(sample)
        if own_samples and self._has_no_batch_axis(sample):
            found.note(
                "no_batch_axis",
                f"The model runs only where the batch axis is {found.working_size} long, so that "
                "is taken for another axis, and throughput is calls a second. Add a batch axis to "
                "the inputs, or set `batch_dim: null`.",
            )
            found.samples = without_batching(found.samples, self.model.interface().signature)
            found.working_size = found.export_size = None
        elif found.working_size is None and (self.config.batch_sizes or self.config.max_batch_size):
            found.note("no_batch_axis", "No input has a batch axis, so batch sizes do not apply.")
        if found.working_size == 1 and self._converts() and self._runs(sample, 2):
            found.export_size = 2
        self._note_model(sample)

    def _with_working_batch_axes(self, sample: Sample) -> Sample:
        """Where a larger batch fails, look for inputs that have their batch on another axis."""
        found, own = self.found, sample.own_batch_size
        specs = self.config.inputs or ()
        chosen = {spec.name or "" for spec in specs if "batch_dim" in spec.model_fields_set}
        moves = list(other_batch_axes(sample, chosen))
        if own is None or not moves or self._runs(sample, own + 1) is not False:
            return sample
        signature = self.model.interface().signature
        for axes in moves:
            if self._runs(moved := with_batch_axes(sample, axes, signature), own + 1):
                found.samples = [with_batch_axes(each, axes, signature) for each in found.samples]
                names = {f"`{sample.leaves[a].name}`": axis for a, axis in axes.items()}
                found.notices = [n for n in found.notices if not n.message.startswith(tuple(names))]
                places = ", ".join(f"axis {axis} of {name}" for name, axis in names.items())
                found.note("batch_axis_found", f"The batch grows along {places}.")
                if self._runs(moved, 1):
                    found.working_size = found.export_size = 1
                return moved
        return sample

    def _has_no_batch_axis(self, sample: Sample) -> bool:
        """Counting an image's channels or a vector's features as rows would inflate throughput."""
        size = self.found.working_size
        if size is None or size in (1, self.found.batch_range[0], self._exported_size(sample)):
            return False
        return size == sample.own_batch_size and self._runs(sample, 2 * size) is False

    def _converts(self) -> bool:
        config = self.config
        other_format = set(config.target_formats or ()) != {self.model.file.format}
        return other_format or config.try_fixes or config.dtype is not None

    def _first_success(self) -> tuple[Sample, Arrays, State]:
        """Try one row, and then the sizes that were supplied, exported or asked for."""
        failure: tuple[Sample, Exception] | None = None
        for sample in self.found.samples[:2]:
            for size in self._likely_sizes(sample):
                try:
                    outputs, before = self._call_on_device(sample, size)
                except Exception as error:
                    if (known := explain(error)).code != MODEL_FAILED:
                        raise known from None
                    print(f"Sample {sample.id} failed at batch size {size}:\n{error}")
                    failure = failure or (sample, error)
                else:
                    self.found.working_size = size
                    return sample, outputs, before
        assert failure is not None
        sample, cause = failure
        if is_device_error(cause):
            message = f"The model mixes devices: {gist(cause)}"
            raise ModelError(MODEL_FAILED, message, DEVICE_HINT)
        hint = self.found.diagnose(sample) or "Check the `inputs`: their shapes, dtypes and values."
        raise ModelError(MODEL_FAILED, f"The model failed on its inputs: {gist(cause)}", hint)

    def _call_on_device(self, sample: Sample, size: int | None) -> tuple[Arrays, State]:
        """The outputs, and the state before. The file is changed only if it fails as saved."""
        device, before = self.device.torch_device, self.model.state()
        try:
            return self._call(sample, size), before
        except Exception as error:
            if device.type == "cpu" or not is_device_error(error):
                raise
            print(f"As saved, the model fails on {device}: {gist(error)}")
        batch = make_batch(sample, size).to(device)
        del self.model  # The search loads copies of its own.
        self.found.file = find_placement(
            self.found.file, device, lambda model: batch.map(torch.clone).run(model.entry)
        )
        self.model = load_model(self.found.file, device)
        before = self.model.state()
        return self._call(sample, size), before

    def _likely_sizes(self, sample: Sample) -> list[int | None]:
        if sample.own_batch_size is None:
            return [None]
        exported, asked = self._exported_size(sample) or 1, self.config.batch_sizes or []
        return list(
            dict.fromkeys(
                [self.found.batch_range[0], exported, sample.own_batch_size, *asked[:4], 2]
            )
        )

    def _exported_size(self, sample: Sample) -> int | None:
        sizes = (
            known.shape[plan.batch_axis]
            for address, plan in sample.leaves.items()
            if isinstance(plan, TensorPlan)
            and isinstance(known := self.found.recorded.get(address), TensorPlan)
            and plan.batch_axis is not None
            and len(known.shape) == len(plan.shape)
        )
        return next(sizes, None)

    def _call(self, sample: Sample, size: int | None, call: int = 0) -> Arrays:
        batch = make_batch(sample, size).to(self.device.torch_device)
        torch.manual_seed(self.config.seed + call)
        started = time.perf_counter()
        outputs = to_arrays(batch.run(self.model.entry))
        self.call_ms = 1000 * (time.perf_counter() - started)
        return outputs

    def _runs(self, sample: Sample, size: int) -> bool | None:
        """None if it ran out of memory, which says nothing about its shapes."""
        try:
            self._call(sample, size)
        except Exception as error:
            return None if is_out_of_memory(error) else False
        return True

    def _note_state(self, sample: Sample, names: list[str], after_one: State) -> None:
        listed = ", ".join(f"`{name}`" for name in names[:5])
        self.found.note(
            "stateful_model",
            f"The model keeps state between calls ({listed}), so each point loads it afresh.",
        )
        self._call(sample, self.found.working_size)
        if any(size > after_one[name][0] for name, (size, _) in self.model.state().items()):
            self.found.note(
                "state_drift",
                "The model's state grows with each call, so its latency and memory drift. The "
                "figures hold for the calls that were made, which `warmup` and `repeat` choose.",
            )

    def _note_model(self, sample: Sample) -> None:
        found, model = self.found, self.model
        if model.retargeting.devices:
            found.note(
                "device_retargeted",
                f"The model's code makes tensors on {', '.join(model.retargeting.devices)}"
                f"{_lines(c for c in model.retargeting.changes if c.device)}. Those places were "
                f"pointed at {self.device.torch_device} for this job; as saved, it would not run "
                "there.",
            )
        if copies := [change for change in model.retargeting.changes if change.device is None]:
            found.note(
                "copied_to_cpu",
                f"An operator needs its lengths or indices on the CPU{_lines(copies)}, so they "
                "are put there for this job. Call `.cpu()` on them in the model's code.",
            )
        if model.retargeting.autocast:
            found.note(
                "autocast_retargeted",
                "The model's `torch.autocast` blocks name another kind of device, and would do "
                f"nothing here. They were pointed at {self.device.torch_device.type} for this "
                "job. Export the model on the device that will serve it.",
            )
        if model.was_training:
            found.note(
                "training_mode", "The model was saved in training mode, and ran after eval()."
            )
        if (found.working_size or 1) > found.batch_range[0]:
            found.note(
                "fixed_batch",
                f"The model fails on one row and runs on {found.working_size}, so that size is "
                "measured. Export it with a dynamic batch, or set `batch_dim: null` for none.",
            )
        for address, plan in sample.leaves.items():
            time_first = found.usages.get(address, Usage()).time_first
            if time_first and isinstance(plan, TensorPlan) and plan.batch_axis == 0:
                found.note(
                    "time_first_rnn",
                    f"`{plan.name}` feeds a recurrent layer that takes time first, so growing "
                    "axis 0 lengthens the sequence, not the batch. Set `batch_dim: 1`.",
                )


def _lines(changes: Iterable[Change]) -> str:
    lines = some_of(change.line for change in changes if change.line)
    return f" (at {lines})" if lines else ""
