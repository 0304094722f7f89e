"""Runs the released client script against any service, with today's client or the release's.

ids = run_client_script(service.url, save_models(folder), "cuda", released_source(other_folder))
"""

import io
import json
import os
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
import torch
from torch import nn

from harness.models.networks import trace
from harness.service import ROOT

RELEASE_COMMIT = "7aab7f1"
SCRIPT = ROOT / "tests" / "released" / "client_script.py"
WITHOUT_COMPILER = {"BATCHGAUGE_CHILD_VARIABLES": "CXX", "CXX": "false"}
"""Service settings under which the torch.compile fix fails early, which saves half a minute."""


def save_models(folder: Path) -> Path:
    """The script's two models, without the debug records that name this machine's paths."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, width in (("small.pt", 4), ("large.pt", 12)):
        torch.manual_seed(0)
        layers = nn.Conv2d(3, width, 3), nn.BatchNorm2d(width), nn.ReLU(), nn.Conv2d(width, 2, 1)
        traced = trace(io.BytesIO(), nn.Sequential(*layers), torch.rand(1, 3, 8, 8))
        with zipfile.ZipFile(traced) as source, zipfile.ZipFile(folder / name, "w") as target:
            for member in source.namelist():
                if not member.endswith(".debug_pkl"):
                    target.writestr(member, source.read(member))
    return folder


def released_source(folder: Path) -> Path:
    """Unpacks the release's client and command from git's history."""
    command = ["git", "archive", RELEASE_COMMIT, "batchgauge", "cli"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True)
    if done.returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("This needs a full git clone.")
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        archive.extractall(folder, filter="data")
    return folder


def run_client_script(
    url: str, models: Path, device: str = "cpu", source: Path | None = None, token: str = ""
) -> dict[str, str]:
    """The ids of the script's jobs. `source` is where the client is imported from."""
    source = source or ROOT
    path = os.pathsep.join([str(source), str(source / "cli")])
    environment = os.environ | {"PYTHONPATH": path, "BATCHGAUGE_TOKEN": token}

    def python(*arguments: object) -> str:
        command = [sys.executable, "-P", *map(str, arguments)]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    origins = python("-c", "import batchgauge as a, batchgauge_cli as b; print(a, b)")
    assert origins.count(f"'{source}/") == 2, origins
    return json.loads(python(SCRIPT, url, models, device))
