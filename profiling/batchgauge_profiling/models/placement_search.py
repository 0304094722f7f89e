"""Find the fewest changes with which a file that mixes devices runs."""

import contextlib
from collections.abc import Callable
from dataclasses import replace

import torch

from batchgauge_profiling.failures import is_device_error
from batchgauge_profiling.formats import load_model
from batchgauge_profiling.formats.base import LoadedModel, ModelFile
from batchgauge_profiling.formats.placement import Placement, SiteFinder


def find_placement(
    file: ModelFile, device: torch.device, run: Callable[[LoadedModel], object]
) -> ModelFile:
    """For a file that mixes devices as saved: the least change with which `run` does not."""

    def placed(placement: Placement) -> ModelFile:
        return replace(file, placement=placement)

    def mixes_devices(candidate: ModelFile) -> bool:
        try:
            run(load_model(candidate, device))
        except Exception as error:
            return is_device_error(error)
        return False

    sites: frozenset[int] = frozenset()
    while True:
        # A tensor that was moved may now meet another that is still on the CPU.
        model = load_model(placed(Placement(sites, marked=True)), device)
        with (
            contextlib.suppress(Exception),
            torch.jit.optimized_execution(False),  # type: ignore[attr-defined]
            SiteFinder(device) as finder,
        ):
            run(model)
        del model
        if finder.sites <= sites:
            break
        sites |= finder.sites
    candidates = placed(Placement(sites)), placed(Placement(everything=True))
    return next((each for each in candidates if not mixes_devices(each)), file)
