"""What a worker needs of its host. No check uses a GPU, so a running job is not disturbed."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from batchgauge.host.nvml import driver_version
from batchgauge_cli.doctor.finding import Finding
from batchgauge_worker import sandbox
from batchgauge_worker.devices import visible_gpus
from batchgauge_worker.sandbox.paths import shared_rules
from batchgauge_worker.settings import WorkerSettings
from batchgauge_worker.torch_build import TorchBuild


def examine() -> Iterator[Finding]:
    yield _driver()
    yield _sandbox(WorkerSettings().sandbox)


def _driver() -> Finding:
    build, gpus = TorchBuild.installed(), visible_gpus()
    if not gpus and build.cuda is None:
        return Finding("driver", "skip", f"There is no GPU, and torch {build.version} needs none.")
    if not gpus:
        cure = (
            "If this host has one, check `nvidia-smi` and CUDA_VISIBLE_DEVICES. A container needs "
            "the NVIDIA Container Toolkit."
        )
        return Finding("driver", "warn", "No GPU is visible, so only CPU jobs can run here.", cure)
    for gpu in gpus:
        if mismatch := build.mismatch(gpu):
            return Finding("driver", "fail", mismatch.cause, mismatch.cure)
    names = ", ".join(sorted({gpu.name for gpu in gpus}))
    return Finding("driver", "ok", f"{driver_version()} fits torch {build.version} on {names}.")


def _sandbox(mode: sandbox.Mode) -> Finding:
    if mode == "off":
        message = "It is off, so a model can do all that the worker can."
        return Finding("sandbox", "warn", message, "Unset BATCHGAUGE_SANDBOX.")
    with tempfile.TemporaryDirectory() as folder:
        # Confinement can't be undone, so another process tries it.
        command = [
            sys.executable,
            "-P",
            "-m",
            __name__,
            folder,
            "cuda" if visible_gpus() else "cpu",
        ]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2] or f"exit code {done.returncode}"
        cure = "Let the container use Landlock and seccomp, or set BATCHGAUGE_SANDBOX=off."
        return Finding("sandbox", "fail", f"A process could not confine itself: {cause}", cure)
    in_force = json.loads(done.stdout)
    if not (gaps := sandbox.describe_gaps(in_force)):
        return Finding("sandbox", "ok", f"All {len(in_force)} protections are in force.")
    message = f"{len(in_force)} of {len(sandbox.PROTECTIONS)} protections are in force: {gaps}."
    if mode == "required":
        cure = "Meet those needs, or accept less with BATCHGAUGE_SANDBOX=auto."
        return Finding("sandbox", "fail", message, cure)
    return Finding(
        "sandbox", "warn", message, "Meet those needs, or run only models that you trust."
    )


if __name__ == "__main__":
    rules = shared_rules(gpu=sys.argv[2] == "cuda", extra=[], hidden=[])
    print(json.dumps(sandbox.confine(rules, [], Path(sys.argv[1]))))
