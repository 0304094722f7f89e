"""`batchgauge demo`: starts a temporary service, and profiles example models through it."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx
from rich.console import Console

from batchgauge import Client
from batchgauge.errors import BatchgaugeError
from batchgauge.render import headline
from batchgauge_cli.commands.server.serve import require_torch
from batchgauge_cli.output.job_view import print_job
from batchgauge_cli.output.progress import follow

_PYTHON = [sys.executable, "-P"]
_START_TIMEOUT_S = 600
# On a busy machine, OpenMP's threads spend such small models' calls waiting for each other.
_CONVNET = {"threads": 1, "name": "convnet", "batch_sizes": [1, 8]}
_MAIN = {"labels": {"branch": "main"}}
_PULL_REQUEST = {"labels": {"branch": "wider-kernel"}, "baseline": {"branch": "main"}}
_FASTER_AND_SERVED = {
    # The compilers would take longer than all the rest of the demo.
    "fixes": {"skip": ["aot-inductor", "torch-compile"], "max_time_s": 45},
    "quality": {"metric": "cosine"},
    "serving": {"max_p99_latency_ms": 20, "request_rate": 5000, "max_time_s": 30},
}

# What to say, the model, its config, and its dataset.
_STEPS: list[tuple[str, str, dict[str, Any], list[str]]] = [
    ("Profile a small convolutional network, on the main branch", "convnet.pt", _MAIN, []),
    ("Gate a pull request that widens one kernel", "convnet_slower.pt", _PULL_REQUEST, []),
    (
        "Find a faster version of main's model, and plan how to serve it",
        "convnet.pt",
        _FASTER_AND_SERVED,
        ["pictures.npz"],
    ),
]


def run_demo(*, keep: bool) -> None:
    require_torch()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    console = Console(markup=False, highlight=False)
    console.print("Starting a service and writing the example models...")
    port = _free_port(8000 if keep else 0)
    url = f"http://127.0.0.1:{port}"
    with tempfile.TemporaryDirectory(prefix="batchgauge-demo-") as name:
        folder = Path(name)
        with _serving(folder, port) as service:
            examples = [*_PYTHON, "-m", "batchgauge_profiling.examples", name]
            if subprocess.run(examples, check=False).returncode:
                raise BatchgaugeError("demo_failed", "The example models could not be written.")
            _wait_for_a_worker(url, service, folder / "log")
            _show_steps(console, url, folder)
            if not keep:
                console.print("\n`batchgauge demo --keep` leaves the dashboard serving.")
                console.print("`batchgauge serve` starts a service for your own models.")
                return
            console.print(f"\nThe dashboard is at {url}/ until you press Ctrl-C.", style="bold")
            with suppress(KeyboardInterrupt):
                service.wait()


def _show_steps(console: Console, url: str, folder: Path) -> None:
    headlines = []
    with Client(url) as client:
        for number, (title, model, config, dataset) in enumerate(_STEPS, 1):
            console.print(f"\n{number}. {title}\n", style="bold")
            rows = [folder / name for name in dataset]
            job = client.submit(folder / model, _CONVNET | config, dataset=rows)
            follow(job)
            print_job(job)
            if job.status != "succeeded":
                raise BatchgaugeError("demo_failed", f"The job for {model} did not succeed.")
            headlines.append(headline(job.state, job.report(), job.audit()))
    console.print("\nIn short\n", style="bold")
    for number, line in enumerate(headlines, 1):
        console.print(f"{number}. {line}")


@contextmanager
def _serving(folder: Path, port: int) -> Iterator[subprocess.Popen[bytes]]:
    # Drop this shell's settings, so that the demo never uses a real database.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("BATCHGAUGE_")}
    if sandbox := os.environ.get("BATCHGAUGE_SANDBOX"):
        environment["BATCHGAUGE_SANDBOX"] = sandbox
    command = [*_PYTHON, "-c", "from batchgauge_cli.main import main; main()", "serve"]
    with (
        (folder / "log").open("wb") as log,
        subprocess.Popen(
            [*command, "--port", str(port), "--data", folder / "data"],
            env=environment | {"BATCHGAUGE_LOG_FORMAT": "text"},
            stdout=log,
            stderr=log,
        ) as service,
    ):
        try:
            yield service
        finally:
            service.terminate()
            service.wait()


def _wait_for_a_worker(url: str, service: subprocess.Popen[bytes], log: Path) -> None:
    deadline = time.monotonic() + _START_TIMEOUT_S
    while service.poll() is None and time.monotonic() < deadline:
        with suppress(httpx.HTTPError):
            answer = httpx.get(f"{url}/workers", trust_env=False).raise_for_status().json()
            if any(worker["state"] == "idle" for worker in answer["workers"]):
                return
        time.sleep(0.1)
    raise BatchgaugeError(
        "demo_failed",
        f"The service did not start. It said:\n{log.read_text(errors='replace')[-3000:]}\n",
        "To run the demo without a GPU, set CUDA_VISIBLE_DEVICES to nothing.",
    )


def _free_port(preferred: int) -> int:
    try:
        listener = socket.create_server(("127.0.0.1", preferred))
    except OSError:
        listener = socket.create_server(("127.0.0.1", 0))
    with listener:
        return int(listener.getsockname()[1])
