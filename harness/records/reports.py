"""Jobs, reports and audits with known figures, for the code that only presents them."""

from datetime import UTC, datetime, timedelta
from typing import Any

from batchgauge.audit import Audit, Finding, TensorCoreFit
from batchgauge.comparison import Change, Check, ComparedPoint, Comparison, Fix, Gate
from batchgauge.job import Job, Verdict
from batchgauge.report import (
    Environment,
    Facts,
    Layer,
    LayerPass,
    ModelFacts,
    Notice,
    Operator,
    Point,
    Report,
    RunnerOutcome,
)
from batchgauge.serving import Serving
from batchgauge.stats.summary import build_report

START = datetime(2025, 3, 1, 12, tzinfo=UTC)


def a_job(**changes: Any) -> Job:
    fields = {
        "id": "job1",
        "name": "convnet",
        "owner": "local",
        "labels": {"branch": "main", "commit": "0a1b2c3"},
        "status": "succeeded",
        "stage": "done",
        "progress": 1,
        "attempts": 1,
        "config": {},
        "created_at": START,
        "started_at": START,
        "finished_at": START + timedelta(seconds=12),
    }
    return Job.model_validate(fields | changes)


def a_point(batch_size: int | None, latency: float, **changes: Any) -> Point:
    fields = {
        "model": "torchscript",
        "runner": "TorchScriptCPU",
        "sample": 0,
        "batch_size": batch_size,
        "status": "ok",
        "avg_latency": latency,
        "std_latency": latency / 10,
        "min_latency_ms": latency * 0.9,
        "p50_latency": latency,
        "p90_latency": latency * 1.1,
        "p95_latency": latency * 1.2,
        "p99_latency": latency * 1.5,
        "max_latency_ms": latency * 2,
        "throughput": 1000 * (batch_size or 1) / latency,
        "request_count": 75,
        "peak_memory_bytes": (batch_size or 1) * 2**20,
    }
    return Point.model_validate(fields | changes)


def a_sweep() -> list[Point]:
    """Peaks at batch 2, with 800 samples a second."""
    return [a_point(1, 2), a_point(2, 2.5), a_point(4, 8, saturated=True)]


def some_facts(points: list[Point], word: str = "conv", layers: int = 3, **changes: Any) -> Facts:
    """`word` goes wherever a model's own text can."""
    weights = range(layers, 0, -1)
    total = sum(weights)
    fields = {
        "model": ModelFacts(sha256="0" * 64, kind="torchscript", signature=word, parameters=1234),
        "samples": {sample: {word: [1, 32]} for sample in {point.sample for point in points}},
        "runners": [
            RunnerOutcome(model=model, runner=runner, status="OK", stop_reasons={0: word})
            for model, runner in dict.fromkeys((point.model, point.runner) for point in points)
        ],
        "layers": [
            Layer(
                path=f"{word}.{index}",
                type=word,
                time_ms=2 * weight / total,
                share=weight / total,
                flops=1000 * weight,
                input_shapes=[[1, 32]],
                source=f"{word}:1",
                operators=[Operator(name=word, time_ms=2 * weight / total, share=weight / total)],
            )
            for index, weight in enumerate(weights)
        ],
        "layer_pass": LayerPass(batch_size=1, time_ms=2, flops=1000 * total),
        "warnings": [Notice(code="example", message=word)],
        "environment": Environment(device_kind="cpu", device_name=word, versions={"torch": "2.13"}),
    }
    return Facts.model_validate(fields | changes)


def a_report(points: list[Point] | None = None, word: str = "conv", **changes: Any) -> Report:
    points = a_sweep() if points is None else points
    return build_report(some_facts(points, word, **changes), points, None)


def a_gate(
    verdict: Verdict, change: float, margin: float = 1, word: str = "conv"
) -> dict[str, Any]:
    """The `comparison` and `gate` of a job that was compared at batch 1, with a limit of 5%."""
    point = ComparedPoint(
        model="torchscript",
        runner="TorchScriptCPU",
        sample=0,
        batch_size=1,
        verdict=verdict,
        change_percent=change,
        low_percent=change - margin,
        high_percent=change + margin,
        baseline_latency_ms=2,
        candidate_latency_ms=2 + change / 50,
        pairs=6,
    )
    moved = Change(
        path=f"{word}.1",
        type=word,
        status="changed",
        change_ms=0.25,
        baseline_ms=0.5,
        candidate_ms=0.75,
        notes=[word],
    )
    check = Check(check="slowdown", subject=point.place, verdict=verdict, message=word)
    return {
        "comparison": Comparison(
            baseline_sha256="1" * 64, max_slowdown_percent=5, points=[point], layers=[moved]
        ),
        "gate": Gate(verdict=verdict, checks=[check]),
    }


def a_fix(**changes: Any) -> Fix:
    fields = {
        "name": "onnx",
        "title": "ONNX Runtime",
        "status": "measured",
        "batch_size": 1,
        "speedup": 1.43,
        "speedup_low": 1.4,
        "speedup_high": 1.46,
        "output_error": 2e-6,
        "recommended": True,
        "best": True,
        "code": "torch.onnx.export(model, args, 'model.onnx')",
    }
    return Fix.model_validate(fields | changes)


def a_serving(runner: str = "OnnxCPU") -> Serving:
    """400 requests a second, at a measured p99 of 17 ms against a limit of 20."""
    keys = ("request_rate", "source", "p50_latency_ms", "p99_latency_ms", "requests")
    curve = [
        (100, "simulated", 2, 5, 9000),
        (400, "simulated", 4, 18, 9000),
        (400, "measured", 4, 17, 900),
    ]
    fields = {
        "max_p99_latency_ms": 20,
        "max_request_rate": 400,
        "measured_p99_latency_ms": 17,
        "least_p99_latency_ms": 3,
        "plan": {"runner": runner, "max_batch_size": 4, "max_queue_delay_ms": 1, "instances": 1},
        "curve": [dict(zip(keys, point, strict=True)) for point in curve],
    }
    return Serving.model_validate(fields)


def an_audit(**finding: Any) -> Audit:
    fields = {
        "rule": "conv-bn-fold",
        "severity": "medium",
        "layers": ["conv.0"],
        "share": 0.12,
        "message": "A batch norm follows a convolution.",
        "fix": "Freeze the model with `torch.jit.freeze`. That folds them.",
    }
    return Audit(
        torchscript=True,
        apex=False,
        inplace=[],
        depthwise=[],
        tensorcores=TensorCoreFit(),
        findings=[Finding.model_validate(fields | finding)],
    )
