"""The audit and the layer pass of an uploaded model, in a process apart from any timing."""

from collections.abc import Sequence
from pathlib import Path

import torch

from batchgauge.report import Point
from batchgauge.roofline import Peaks, peaks_for
from batchgauge_profiling.audit.run import AuditResult, run_audit
from batchgauge_profiling.formats import load_model
from batchgauge_profiling.inputs.batch import make_batch
from batchgauge_profiling.layers.model_call import ModelCall
from batchgauge_profiling.models.trial_run import TrialRun
from batchgauge_profiling.task import Task


class AuditedModel:
    """Lives in a fork. Without a point there are no inputs, and only the graph is read."""

    def __init__(
        self,
        task: Task,
        trial: TrialRun,
        point: Point | None,
        batch_limit: str | None = None,
        peaks: Sequence[Peaks] = (),
    ) -> None:
        device = task.open_device()
        model = load_model(trial.file, device.torch_device)
        if task.config.autocast:
            model.allow_autocast()
        args = None
        kwargs: dict[str, object] = {}
        if point is not None:
            batch = make_batch(trial.samples[point.sample], point.batch_size)
            args, kwargs = batch.to(device.torch_device).arguments()
        self._model_call = ModelCall(
            module=model.module,
            method=trial.file.method,
            args=args,
            kwargs=kwargs,
            device=device.torch_device,
            autocast=device.autocast_dtype if task.config.autocast else None,
            batch_size=point.batch_size if point else None,
            latency_ms=point.p50_latency if point else None,
            device_time_ms=point.device_time_ms if point else None,
            optimization=task.config.export.optimization,
            retargeted=model.retargeting.devices,
            batch_limit=batch_limit,
            peaks=peaks_for(peaks, torch.get_num_threads()),
            copies_are_timed=task.config.timing == "end_to_end" and device.synchronize is not None,
        )

    def run_audit(self, trace_path: Path | None) -> AuditResult:
        return run_audit(self._model_call, trace_path)
