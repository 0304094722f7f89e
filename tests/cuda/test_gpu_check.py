"""The steps of scripts/gpu-check that differ on a GPU. tests/acceptance runs the rest on a CPU."""

import json
import os
import subprocess
import sys

import pytest

from harness.service import ROOT
from tests.cuda.standin.card import UUID

STEPS = ["sensors", "traced_on_gpu", "transformer", "timing"]


def test_a_rehearsal_passes_and_judges_no_time(card, tmp_path):
    card.reset(kernel_us=500)
    command = [ROOT / "scripts/gpu-check", "--rehearse", *(f"--step={name}" for name in STEPS)]
    environment = os.environ | card.service_environment | {"PYTHON": sys.executable}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    document = json.loads((tmp_path / "gpu-check.json").read_text())
    assert (document["rehearsal"], document["worker"]["device_id"]) == (True, UUID)
    assert [document["steps"][name]["status"] for name in STEPS] == ["passed"] * len(STEPS)
    ratios = [c for c in document["steps"]["timing"]["checks"] if "against a limit" in c["text"]]
    assert [check["held"] for check in ratios] == [None, None]
    # The stand-in's clock is exact, so two sound ways to read it agree.
    assert document["steps"]["timing"]["figures"]["device_time_ratio"] == pytest.approx(1, abs=0.2)
