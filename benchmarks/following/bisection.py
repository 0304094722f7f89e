"""`batchgauge bisect` on 16 commits of a real model, one of which adds 3% of work."""

import argparse
import json
import random
import tempfile
import time
from pathlib import Path

import torch
from torch import nn

from batchgauge import Client
from harness.models.networks import QUICK, trace
from harness.service import embedded_service

COMMITS, LAYERS = 16, 33


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--max-time-s", type=float, default=60)
    options = parser.parse_args()
    guilty = random.Random(options.seed).randrange(1, COMMITS)
    with (
        tempfile.TemporaryDirectory() as name,
        embedded_service(Path(name)) as service,
        Client(service.url) as client,
    ):
        for number in range(COMMITS):
            torch.manual_seed(number)  # Each commit has weights of its own.
            layers = (nn.Conv2d(16, 16, 3, padding=1) for _ in range(LAYERS + (number >= guilty)))
            path = trace(Path(name, "model.pt"), nn.Sequential(*layers), torch.ones(1, 16, 20, 20))
            labels = {"branch": "main", "commit": f"c{number:02}"}
            config = QUICK | {"name": "net", "batch_sizes": [1], "labels": labels}
            last = client.submit(path, config)
        last.wait()
        began = time.monotonic()
        arguments = (
            "--name=net",
            "--good=c00",
            f"--bad=c{COMMITS - 1}",
            "--json",
            f"--max-time-s={options.max_time_s}",
        )
        done = service.command("bisect", *arguments, BATCHGAUGE_URL=service.url)
        seconds = time.monotonic() - began
    print(done.stderr, end="")
    answer = json.loads(done.stdout)
    print(
        f"The step is at c{guilty:02}. Found {answer['commit']} in {len(answer['jobs'])} jobs "
        f"(target: at most 5) and {seconds:.0f} s; sure: {answer['sure']}"
    )


if __name__ == "__main__":
    main()
