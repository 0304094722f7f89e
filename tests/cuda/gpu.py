"""Runs jobs and functions on the stand-in, each in a fork of a process that has imported torch.

The tests' own process stays off the card: to it, torch finds no GPU.
"""

import importlib
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from unittest import mock

from batchgauge_worker.devices import find_device
from harness.profiler import Outcome, open_profiler
from tests.cuda.standin.card import CHILD_MODULE, CHILD_VARIABLES


@dataclass
class GpuOutcome(Outcome):
    contexts: int
    most_contexts: int
    """The most that were alive at once."""
    captures: int


class Gpu(ExitStack):
    """In `run` and `call`, further keywords set the card: see `Card.reset`."""

    def __init__(self, card, folder, **child_options):
        super().__init__()
        self.card = card
        self._folder = folder
        self._options = {"module": CHILD_MODULE, "variables": CHILD_VARIABLES} | child_options
        self._profiler = None

    def run(self, path, config=None, baseline=None, samples=(), dataset=(), **card):
        """One job through the real child, in its sandbox."""
        with mock.patch.dict(os.environ, self.card.environment):
            if self._profiler is None:
                self.card.reset()
                opening = open_profiler(self._folder, "cuda", **self._options)
                self._profiler = self.enter_context(opening)
            self.card.reset(**card)
            del os.environ["CUDA_VISIBLE_DEVICES"]  # A MIG instance has another UUID.
            self._profiler.supervisor.device = find_device("cuda")
            outcome = self._profiler.run(
                path, config, samples=samples, dataset=dataset, baseline=baseline
            )
        return GpuOutcome(**vars(outcome), **vars(self.card.counts))

    def call(self, function, *arguments, **card):
        """The result of a module's function, from a new process. It must hold no CUDA tensor."""
        self.card.reset(**card)
        forks = multiprocessing.get_context("forkserver")
        forks.set_forkserver_preload([CHILD_MODULE, "pytest"])
        with (
            mock.patch.dict(os.environ, self.card.environment),
            # The fork server hides a failure to import, so the fork imports it again.
            ProcessPoolExecutor(1, forks, importlib.import_module, (CHILD_MODULE,)) as pool,
        ):
            return pool.submit(function, *arguments).result()
