"""The serving plan against a real Triton, which serves the plan's own download and then a grid.

Triton needs an environment of its own, with the worker's torch:

    python -m venv triton && triton/bin/pip install 'numpy<2' nvidia-pytriton==0.7.0 \\
        mlcommons-loadgen torch==2.13.0

Each result is kept in the folder, so a run that was stopped goes on where it was.
"""

import argparse
import json
import re
import subprocess
import tempfile
import time
import zipfile
from pathlib import Path

import torch
from torch import Tensor, nn

from batchgauge.serving import TRITON_REPOSITORY
from harness.models.networks import script
from harness.profiler import open_profiler


# Each returns a dict, so that its download is for the Python back end, the only one in PyTriton.
class Recurrent(nn.Module):
    """Many small steps, whose fixed costs a batch shares."""

    shape = (64,)

    def __init__(self):
        super().__init__()
        self.first, self.cell = nn.Linear(64, 192), nn.GRUCell(192, 192)

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        state = given = self.first(x)
        for _ in range(500):
            state = self.cell(given, state)
        return {"state": state}


class Convolutions(nn.Module):
    """A single row already keeps the cores busy."""

    shape = (3, 32, 32)

    def __init__(self):
        super().__init__()
        blocks = (nn.Sequential(nn.Conv2d(64, 64, 3, padding=1), nn.ReLU()) for _ in range(32))
        self.layers = nn.Sequential(nn.Conv2d(3, 64, 3, padding=1), *blocks)

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        return {"features": self.layers(x).mean((2, 3))}


MODELS = {"recurrent": Recurrent, "convolutions": Convolutions}


def our_plan(name: str, options: argparse.Namespace) -> dict:
    folder = options.folder
    torch.manual_seed(0)
    path = script(folder / f"{name}.pt", MODELS[name]())
    with tempfile.TemporaryDirectory() as work, open_profiler(work) as profiler:
        started = time.monotonic()
        # What `batchgauge plan` sends, told of the same largest batch as the grid.
        config = {"repeat": 5, "max_batch_size": max(options.batches)}
        config["inputs"] = [{"shape": [1, *MODELS[name].shape]}]
        outcome = profiler.run(path, config | {"serving": {"max_p99_latency_ms": options.limit_ms}})
        seconds, report = time.monotonic() - started, outcome.report
        assert report.serving, (outcome.error, outcome.warnings)
        with zipfile.ZipFile(outcome.outputs / TRITON_REPOSITORY) as archive:
            archive.extractall(folder / name)
    return {
        "seconds": seconds,
        "stages": report.stages,
        "latencies_ms": {point.batch_size: point.p50_latency for point in report.points},
        "serving": report.serving.model_dump(),
        "config": (folder / name / name / "config.pbtxt").read_text(),
    }


def with_setting(config: str, batch: int, wait_ms: float, instances: int, threads: int) -> str:
    config = re.sub(r"max_batch_size: \d+", f"max_batch_size: {batch}", config)
    config = re.sub(r"count: \d+", f"count: {instances}", config)
    config = re.sub(r'string_value: "\d+"', f'string_value: "{threads}"', config)
    batching = f"dynamic_batching {{ max_queue_delay_microseconds: {round(1000 * wait_ms)} }}\n"
    return re.sub(r"dynamic_batching .*\n", "", config) + batching * (batch > 1)


def on_triton(repository: Path, config: str, options: argparse.Namespace) -> dict:
    (repository / repository.name / "config.pbtxt").write_text(config)
    command = [options.triton_python, "-I", Path(__file__).with_name("triton_rate.py"), repository]
    command += [f"--limit-ms={options.limit_ms}", f"--requests={options.requests}"]
    started = time.monotonic()
    printed = subprocess.check_output([*command, f"--steps={options.steps}"])
    return json.loads(printed.splitlines()[-1]) | {"seconds": time.monotonic() - started}


def kept(path: Path, measure, *arguments) -> dict:
    if not path.exists():
        path.write_text(json.dumps(measure(*arguments)))
    return json.loads(path.read_text())


def compare(name: str, options: argparse.Namespace) -> None:
    folder, cores = options.folder, torch.get_num_threads()
    ours = kept(folder / f"{name}.json", our_plan, name, options)
    serving = ours["serving"]
    print(name, ours["latencies_ms"], ours["stages"], serving["plan"], sep="\n  ")
    print(f"  ours: {serving['max_request_rate']}/s, p99 {serving['measured_p99_latency_ms']} ms")

    def served(label: str, config: str) -> dict:
        found = kept(folder / f"{name}-{label}.json", on_triton, folder / name, config, options)
        runs = ", ".join(f"{p99:.0f} ms at {rate:.0f}/s" for rate, p99 in found["runs"])
        runs += f"; {found['saturated']:.0f}/s flat out"
        print(f"  {label}: {found['rate']:.0f}/s in {found['seconds']:.0f} s ({runs})", flush=True)
        return found

    own = served("plan", ours["config"])
    print(
        f"  Triton's rate over ours: {own['rate'] / serving['max_request_rate']:.2f} (0.85 to 1.15)"
    )
    grid = [
        served(
            f"batch{batch}-wait{wait:g}-instances{instances}",
            with_setting(ours["config"], batch, wait, instances, cores // instances),
        )
        for batch in options.batches
        for wait in (options.waits_ms if batch > 1 else [0])
        for instances in options.instances
    ]
    best, seconds = max(each["rate"] for each in grid), sum(each["seconds"] for each in grid)
    print(f"  The plan's rate over the best of {len(grid)}: {own['rate'] / best:.2f} (0.9 or more)")
    print(
        f"  {seconds:.0f} s over our {ours['seconds']:.0f} s: {seconds / ours['seconds']:.1f} (10)"
    )


def main() -> None:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("--triton-python", required=True, help="of Triton's environment")
    parser.add_argument("--model", choices=MODELS, action="append")
    parser.add_argument("--folder", type=Path, default=Path("benchmarks/out/serving_plan"))
    parser.add_argument("--limit-ms", type=float, default=200)
    parser.add_argument("--requests", type=int, default=1000, help="in each of LoadGen's runs")
    parser.add_argument("--steps", type=int, default=5, help="runs for each setting")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 4, 8, 16, 32])
    parser.add_argument("--waits-ms", type=float, nargs="+", default=[0, 10])
    parser.add_argument("--instances", type=int, nargs="+", default=[1, 2])
    options = parser.parse_args()
    options.folder = options.folder.resolve()
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.model or MODELS:
        compare(name, options)


if __name__ == "__main__":
    main()
