"""Start Triton on a repository, and find the highest rate at which LoadGen's p99 holds a limit.

This file runs in Triton's own environment, which has no batchgauge. It prints one line of JSON.
"""

import argparse
import contextlib
import importlib.util
import json
import math
import os
import re
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
from pathlib import Path

import mlperf_loadgen as loadgen
import numpy as np
import tritonclient.grpc as grpc
from tritonclient.utils import InferenceServerException, triton_to_np_dtype


@contextlib.contextmanager
def triton(repository: Path, folder: Path):
    home = Path(importlib.util.find_spec("pytriton").origin).parent / "tritonserver"
    shutil.copytree(home / "backends", folder / "backends")
    stubs = home / "python_backend_stubs" / sysconfig.get_python_version()
    shutil.copy(stubs / "triton_python_backend_stub", folder / "backends/python")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    libraries = [home.parents[1] / "nvidia_pytriton.libs", sysconfig.get_config_var("LIBDIR")]
    environment = os.environ | {
        "LD_LIBRARY_PATH": os.pathsep.join(map(str, libraries)),
        "PYTHONHOME": sys.base_prefix,
        "PYTHONPATH": sysconfig.get_path("purelib"),
    }
    command = [home / "bin/tritonserver", f"--model-repository={repository}"]
    command += [f"--backend-directory={folder / 'backends'}", "--exit-timeout-secs=0"]
    command += ["--allow-http=0", "--allow-metrics=0"]
    command += ["--grpc-address=127.0.0.1", f"--grpc-port={port}"]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, env=environment, stdout=log, stderr=log) as server,
    ):
        try:
            while True:
                if server.poll() is not None:
                    sys.exit((folder / "log").read_text())
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.05)
            with grpc.InferenceServerClient(f"127.0.0.1:{port}") as client:
                yield client
        finally:
            server.terminate()


class Model:
    def __init__(self, client, name: str):
        self.client, self.name, self.errors = client, name, []
        config = client.get_model_config(name).config
        self.in_flight = 2 * max(config.max_batch_size, 1) * config.instance_group[0].count
        self.inputs = []
        for spec in client.get_model_metadata(name).inputs:
            shape = [1, *spec.shape[1:]]
            values = np.random.default_rng(0).standard_normal(shape)
            self.inputs.append(grpc.InferInput(spec.name, shape, spec.datatype))
            self.inputs[-1].set_data_from_numpy(values.astype(triton_to_np_dtype(spec.datatype)))

    def send(self, done) -> None:
        def answered(result, error: InferenceServerException | None):
            self.errors += [error] if error else []
            done()

        self.client.async_infer(self.name, self.inputs, answered)

    def saturated_rate(self, seconds: float) -> float:
        slots, sent, started = threading.Semaphore(self.in_flight), 0, time.monotonic()
        while time.monotonic() - started < seconds:
            slots.acquire()
            self.send(slots.release)
            sent += 1
        for _ in range(self.in_flight):
            slots.acquire()
        return sent / (time.monotonic() - started)

    def p99_ms(self, rate: float, requests: int, folder: Path) -> float:
        """LoadGen's Server scenario: Poisson arrivals, timed from when each was due."""

        def issue(queries):
            for query in queries:
                response = [loadgen.QuerySampleResponse(query.id, 0, 0)]
                self.send(lambda response=response: loadgen.QuerySamplesComplete(response))

        settings, logs = loadgen.TestSettings(), loadgen.LogSettings()
        settings.scenario = loadgen.TestScenario.Server
        settings.mode = loadgen.TestMode.PerformanceOnly
        settings.server_target_qps, settings.min_duration_ms = rate, 0
        settings.min_query_count = settings.max_query_count = requests
        logs.log_output.outdir, logs.enable_trace = str(folder), False
        system = loadgen.ConstructSUT(issue, lambda: None)
        samples = loadgen.ConstructQSL(1, 1, lambda _: None, lambda _: None)
        loadgen.StartTestWithLogSettings(system, samples, settings, logs)
        loadgen.DestroyQSL(samples)
        loadgen.DestroySUT(system)
        if self.errors:
            raise self.errors[0]
        summary = (folder / "mlperf_log_summary.txt").read_text()
        return int(re.search(r"99\.00 percentile latency \(ns\) *: (\d+)", summary)[1]) / 1e6


def highest_rate(p99_at, saturated: float, limit_ms: float, steps: int):
    """Bisect, and then interpolate between the highest rate that held and the least that failed."""
    runs, rate, step = [], 0.7 * saturated, 0.15 * saturated
    while len(runs) < steps or (rate > 0.3 * saturated and all(p > limit_ms for _, p in runs)):
        runs.append((rate, p99_at(rate)))
        outcomes = {p99 <= limit_ms for _, p99 in runs}
        step /= 2 if True in outcomes and len(runs) > 1 else 1
        rate += step if runs[-1][1] <= limit_ms else -step
    held = max((run for run in runs if run[1] <= limit_ms), default=(0, 0))
    failed = min((run for run in runs if run[0] > held[0]), default=None)
    if not held[0] or failed is None:
        return held[0], runs
    share = math.log(limit_ms / held[1]) / math.log(failed[1] / held[1])
    return held[0] + share * (failed[0] - held[0]), runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository", type=Path)
    parser.add_argument("--limit-ms", type=float, required=True)
    parser.add_argument("--requests", type=int, required=True)
    parser.add_argument("--steps", type=int, required=True)
    options = parser.parse_args()
    (folder,) = options.repository.iterdir()
    with tempfile.TemporaryDirectory() as name, triton(options.repository, Path(name)) as client:
        model = Model(client, folder.name)
        model.saturated_rate(0.3)
        saturated = model.saturated_rate(1)
        rate, runs = highest_rate(
            lambda rate: model.p99_ms(rate, options.requests, Path(name)),
            saturated,
            options.limit_ms,
            options.steps,
        )
    print(json.dumps({"rate": rate, "saturated": saturated, "runs": runs}))


if __name__ == "__main__":
    main()
