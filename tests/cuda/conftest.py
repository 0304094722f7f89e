"""These tests need torch's CUDA build, and no card. Run them with `scripts/test-cuda`."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from unittest import mock

import pytest
import torch

from tests.cuda.gpu import Gpu
from tests.cuda.standin.build import NVML, build
from tests.cuda.standin.card import Card
from tests.support.nvml import loaded_nvml


@pytest.fixture(scope="session")
def card(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Card]:
    """The stand-in's card, which this process sees through NVML, as a worker does."""
    if torch.version.cuda is None:
        pytest.fail("This torch is a CPU build. Run these tests with scripts/test-cuda.")
    libraries = build()
    made = Card(libraries, tmp_path_factory.mktemp("card") / "card")
    with ExitStack() as session:
        with mock.patch.dict(os.environ, made.environment):
            session.enter_context(loaded_nvml(libraries / NVML))
        yield made


@pytest.fixture(scope="session")
def gpu(card: Card, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Gpu]:
    with Gpu(card, tmp_path_factory.mktemp("gpu")) as opened:
        yield opened
