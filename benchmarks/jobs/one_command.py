"""`batchgauge submit hf:NAME`, with no config, for each of eight public models."""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import batchgauge
from harness.service import COMMAND, embedded_service

MODELS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "Xenova/all-MiniLM-L6-v2",
    "cross-encoder/ms-marco-MiniLM-L6-v2",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "distilbert/distilgpt2",
    "microsoft/resnet-50",
    "facebook/dinov2-small",
    "openai/whisper-tiny",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    models, failed = parser.parse_args().models, 0
    with (
        tempfile.TemporaryDirectory() as folder,
        embedded_service(Path(folder)) as service,
        batchgauge.Client(service.url) as client,
    ):
        for name in models:
            started = time.monotonic()
            command = [*COMMAND, "submit", f"hf:{name}", "--url", service.url]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            seconds = time.monotonic() - started
            if done.returncode:
                failed += 1
                print(name, "FAILED", done.stdout, done.stderr, flush=True)
                continue
            report = client.job(client.jobs(limit=1).jobs[0].id).report()
            assert report.model and report.model.flops and report.layers
            print(
                f"{name}: {seconds:.0f} s; {next(iter(report.samples[0].values()))[1:]}; "
                f"{report.model.flops / 1e9:.2f} GFLOPs; "
                f"batches {[point.batch_size for point in report.points if point.measured]}; "
                f"warnings {[notice.code for notice in report.warnings]}",
                flush=True,
            )
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
