"""What a worker calls. `preload` runs once, before the forks; the others in forks."""

import importlib
import logging
import os
import warnings
from collections.abc import Sequence

import torch

from batchgauge.config.runners import DeviceKind
from batchgauge.errors import BatchgaugeError
from batchgauge.job import JobError
from batchgauge.protocol import Emit, EndEvent, Request
from batchgauge.roofline import Peaks
from batchgauge_profiling.audit import run as audit
from batchgauge_profiling.pipeline import run_job
from batchgauge_profiling.recorder import Recorder
from batchgauge_profiling.steps import STEPS
from batchgauge_profiling.steps.base import Step
from batchgauge_profiling.system import peaks
from batchgauge_profiling.system.devices import open_device
from batchgauge_profiling.system.environment import library_versions

_LATE_IMPORTS = (
    "torch._export.converter",
    "torch._export.serde.serialize",
    "torch.export._unlift",
    "torch.export.pt2_archive._package",
    "torch.onnx",
)
"""torch imports these on first use, which would take seconds in every fork."""


def preload() -> None:
    """Import what jobs need. It runs no operator and never asks about CUDA, so forks stay safe."""
    audit.preload()
    # Should an import ask whether CUDA is there, NVML answers without starting the driver.
    os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
    for name in _LATE_IMPORTS:
        importlib.import_module(name)


def prove(device_kind: DeviceKind) -> dict[str, str]:
    """Do real work on the device, and give the versions that did it."""
    ones = torch.ones(8, 8, device=open_device(device_kind).torch_device)
    if (total := (ones @ ones).sum().item()) != 8**3:
        raise RuntimeError(f"The device multiplied wrongly: {total} in place of {8**3}.")
    return library_versions()


def measure_peaks(device_kind: DeviceKind) -> list[Peaks]:
    return peaks.measure_peaks(open_device(device_kind))


def run(request: Request, emit: Emit, steps: Sequence[Step] = STEPS) -> None:
    if not request.config.verbose:
        # The exporters and TorchScript warn at length of their own future, which no user can mend.
        warnings.simplefilter("ignore")
        logging.disable(logging.WARNING)
    recorder = Recorder(emit, request.outputs)
    error = None
    try:
        run_job(request, recorder, steps)
    except BatchgaugeError as failure:
        error = JobError.of(failure)
    recorder.publish()
    emit(EndEvent(error=error))
