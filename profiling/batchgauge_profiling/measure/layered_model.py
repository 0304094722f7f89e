"""A variant of a model, loaded in a fork to be timed layer by layer."""

from batchgauge.audit import Audit
from batchgauge_profiling.audit.run import run_audit
from batchgauge_profiling.formats import load_model
from batchgauge_profiling.inputs.batch import make_batch
from batchgauge_profiling.inputs.plan import Sample
from batchgauge_profiling.layers import open_timer
from batchgauge_profiling.layers.alignment import Node
from batchgauge_profiling.layers.model_call import ModelCall
from batchgauge_profiling.runtimes.base import Variant
from batchgauge_profiling.task import Task


class LayeredModel:
    """The file that was timed, in its own precision and on the same inputs."""

    def __init__(
        self, task: Task, variant: Variant, sample: Sample, batch_size: int | None
    ) -> None:
        device, recipe = task.open_device(), variant.recipe
        batch = make_batch(sample, batch_size).cast(recipe.torch_dtype).to(device.torch_device)
        model = load_model(variant.file, device.torch_device)
        if recipe.autocast:
            model.allow_autocast()
        args, kwargs = model.arguments(batch)
        self._call = ModelCall(
            module=model.module,
            method=variant.file.method,
            args=args,
            kwargs=kwargs,
            device=device.torch_device,
            autocast=device.autocast_dtype if recipe.autocast else None,
            batch_size=batch_size,
            optimization=task.config.export.optimization,
            retargeted=model.retargeting.devices,
        )
        self._timer = open_timer(self._call)

    def measure(self) -> None:
        """Add one profiled pass."""
        self._timer.measure()

    def nodes(self) -> list[Node]:
        return self._timer.nodes()

    def passes(self) -> list[list[float] | None]:
        return self._timer.passes()

    def audit(self) -> Audit | None:
        return run_audit(self._call).audit
