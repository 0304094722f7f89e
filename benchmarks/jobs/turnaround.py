"""From POST to results for a tiny MLP on an idle CPU worker, against a fresh `import torch`.

python -m benchmarks.jobs.turnaround
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch

from harness.service import Service, embedded_service

_CONFIG = json.dumps({"batch_sizes": [1, 2, 4, 8]})
_TARGET = 0.6


def save_mlp(path: Path) -> None:
    mlp = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10))
    torch.jit.trace(mlp.eval(), torch.zeros(1, 32)).save(path)


def profile(service: Service, model: Path) -> str:
    files = {"package": (model.name, model.read_bytes())}
    posted = service.http.post("/jobs", files=files, data={"config": _CONFIG}).raise_for_status()
    job = posted.headers["Location"]
    service.http.get(job, params={"wait": 60})
    service.http.get(f"{job}/results").raise_for_status()
    return job


def import_torch() -> None:
    subprocess.run([sys.executable, "-c", "import torch"], check=True)


def timed(action: Callable[[], object]) -> float:
    time.sleep(0.1)  # Let the other side's last process finish ending.
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=30)
    pair_count = parser.parse_args().pairs
    order = random.Random(0)
    with tempfile.TemporaryDirectory() as folder, embedded_service(Path(folder)) as service:
        model = Path(folder, "mlp.pt")
        save_mlp(model)
        jobs = [profile(service, model)]
        sides = {"job": lambda: jobs.append(profile(service, model)), "import": import_torch}
        pairs = [
            {side: timed(sides[side]) for side in order.sample(list(sides), 2)}
            for _ in range(pair_count)
        ]
        reports = [service.http.get(f"{job}/report").json() for job in jobs[1:]]

    job_s, import_s = (statistics.median(pair[side] for pair in pairs) for side in sides)
    ratio = statistics.median(pair["job"] / pair["import"] for pair in pairs)
    latency_ms = statistics.median(report["points"][0]["p50_latency"] for report in reports)
    child_s = statistics.median(sum(report["stages"].values()) for report in reports)
    print(f"the model's latency at batch 1: {1000 * latency_ms:.0f} µs")
    print(f"POST to results: {job_s:.3f} s, of which the child's stages take {child_s:.3f} s")
    print(f'python -c "import torch": {import_s:.3f} s')
    print(f"median ratio of {pair_count} pairs: {ratio:.2f} (target: under {_TARGET})")


if __name__ == "__main__":
    main()
