"""What the audit and the layer pass cost, and whether their figures are right on real models.

python -m benchmarks.jobs.audit --resnet50 resnet50.pt --minilm minilm.pt

Both files are traces: of ResNet-50 at 224 x 224, and of all-MiniLM-L6-v2 taking ids and a mask.
Without them, only the growth with the graph's size is measured.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import nn

from batchgauge_profiling.audit.run import AuditResult, ModelCall, preload, run_audit
from batchgauge_profiling.layers import open_timer
from harness.models.saved import FORMATS, saved_as
from harness.service import embedded_service

_MINILM_LAYERS, _MINILM_WIDTH, _TOKENS = 6, 384, 128


@dataclass(frozen=True)
class Figure:
    name: str
    value: str
    target: str = ""
    met: bool = True


def timed(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def checked(subject: ModelCall) -> AuditResult:
    analysis = run_audit(subject)
    if analysis.warnings:
        sys.exit(analysis.warnings[0].message)
    return analysis


def layer_sums(name: str, subject: ModelCall, analysis: AuditResult) -> Iterator[Figure]:
    layers_ms = sum(layer.time_ms for layer in analysis.layers)
    timer = open_timer(subject)
    for _ in range(5):
        timer.measure()
    ratio = timer.layer_pass().time_ms / timer.total_ms()
    yield Figure(
        f"{name}: layers / profiled pass", f"{ratio:.3f}", "0.9 to 1.1", abs(ratio - 1) < 0.1
    )
    with torch.inference_mode():
        calls = [timed(partial(subject.module, *subject.args)) for _ in range(10)]
    bare_ms = statistics.median(calls[3:]) * 1000
    yield Figure(f"{name}: layers / unprofiled call", f"{layers_ms / bare_ms:.3f}")


def resnet50(path: Path) -> Iterator[Figure]:
    subject = ModelCall(torch.jit.load(path), args=[torch.randn(1, 3, 224, 224)], batch_size=1)
    analysis = checked(subject)
    gflop, findings = analysis.layer_pass.flops / 1e9, len(analysis.audit.findings)
    yield Figure("ResNet-50: GFLOP", f"{gflop:.3f}", "8.18 ± 2%", abs(gflop / 8.18 - 1) < 0.02)
    yield Figure("ResNet-50: findings", str(findings), "under 10", findings < 10)
    yield from layer_sums("ResNet-50", subject, analysis)


def resnet50_job(path: Path, config: str) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder, embedded_service(Path(folder)) as service:
        files = {"package": (path.name, path.read_bytes())}
        posted = service.http.post("/jobs", files=files, data={"config": config})
        job = posted.raise_for_status().headers["Location"]
        while not service.http.get(job, params={"wait": 20}).json()["finished_at"]:
            pass
        report = service.http.get(f"{job}/report").raise_for_status().json()
    if not report["layers"]:
        sys.exit(f"The job has no layers: {report['warnings']}")
    audit_s = report["stages"]["audit"]
    rest_s = sum(report["stages"].values()) - audit_s
    value = f"{audit_s / rest_s:.1%} ({audit_s:.1f} s on {rest_s:.1f} s)"
    yield Figure("ResNet-50: added to its job", value, "under 20%", audit_s < 0.2 * rest_s)


def minilm(path: Path) -> Iterator[Figure]:
    ids = torch.randint(1000, 20000, (1, _TOKENS))
    subject = ModelCall(torch.jit.load(path), args=[ids, torch.ones_like(ids)], batch_size=1)
    analysis = checked(subject)
    counted = sum(layer.flops for layer in analysis.layers if "Attention" in layer.type)
    expected = _MINILM_LAYERS * 2 * 2 * _TOKENS**2 * _MINILM_WIDTH
    yield Figure("MiniLM: attention's FLOPs", f"{counted:,}", f"{expected:,}", counted == expected)
    yield from layer_sums("MiniLM", subject, analysis)


def tower(kind: str, blocks: int) -> ModelCall:
    def block() -> nn.Module:
        return nn.Sequential(nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(True))

    image = torch.randn(2, 4, 8, 8)
    model = nn.Sequential(*(block() for _ in range(blocks))).eval()
    return ModelCall(saved_as(kind, model, image), args=[image], batch_size=2)


def growth(blocks: int, pairs: int) -> Iterator[Figure]:
    for kind in FORMATS:
        small, large = (partial(checked, tower(kind, n)) for n in (blocks, 10 * blocks))
        small()
        ratio = statistics.median(timed(large) / timed(small) for _ in range(pairs))
        name = f"Cost of {10 * blocks} blocks / {blocks}, {kind}"
        yield Figure(name, f"{ratio:.1f}", "at most about 10", ratio <= 11)


def figures(options: argparse.Namespace) -> Iterator[Figure]:
    if options.resnet50:
        yield from resnet50_job(options.resnet50, json.dumps(options.config))
        yield from resnet50(options.resnet50)
    if options.minilm:
        yield from minilm(options.minilm)
    if options.pairs:
        yield from growth(options.blocks, options.pairs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--resnet50", type=Path)
    parser.add_argument("--minilm", type=Path)
    parser.add_argument("--config", type=json.loads, default={}, help="of ResNet-50's job, as JSON")
    parser.add_argument("--blocks", type=int, default=20, help="of the smaller graph")
    parser.add_argument("--pairs", type=int, default=5)
    preload()
    all_met = True
    for figure in figures(parser.parse_args()):
        target = (
            f"target {figure.target}{'' if figure.met else ': MISSED'}" if figure.target else ""
        )
        print(f"{figure.name:42}{figure.value:28}{target}", flush=True)
        all_met &= figure.met
    sys.exit(0 if all_met else 1)


if __name__ == "__main__":
    main()
