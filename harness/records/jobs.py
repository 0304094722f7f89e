"""Creates jobs directly in a store, and completes them as a worker would."""

import secrets
from typing import Any

from batchgauge.config.schema import Config
from batchgauge.job import Job
from batchgauge.report import Environment, Facts, Point, RunnerOutcome
from batchgauge_store.queue import attempts, jobs, workers
from batchgauge_store.queue.workers import WorkerStatus
from batchgauge_store.store import Store


def queue_job(store: Store, owner: str = "local", content: bytes = b"model", **config: Any) -> Job:
    resolved = Config.model_validate({"name": "mlp", "target_device": "cpu", **config})
    with store.folder.receive() as package:
        package.write(content)
        return jobs.create(store, jobs.NewJob(owner, resolved, package))


def a_worker(store: Store, device_name: str = "Test CPU", kind: str = "cpu") -> WorkerStatus:
    name = secrets.token_hex(4)
    status = WorkerStatus(
        id=name,
        host="test",
        device_kind=kind,
        device_id=f"{kind}@{name}",
        device_name=device_name,
        state="idle",
    )
    workers.heartbeat(store, status)
    return status


def measured_point(batch_size: int = 1, latency_ms: float = 2.0) -> Point:
    figures = dict.fromkeys(("avg", "p50", "p90", "p95", "p99"), latency_ms)
    return Point(
        model="torchscript",
        runner="TorchScriptCPU",
        sample=0,
        batch_size=batch_size,
        status="ok",
        std_latency=0.1,
        throughput=1000 * batch_size / latency_ms,
        request_count=75,
        **{f"{name}_latency": value for name, value in figures.items()},
    )


def plain_facts(**environment: Any) -> Facts:
    usual = {"device_kind": "cpu", "device_name": "Test CPU", "versions": {"torch": "2.13.0"}}
    return Facts(
        samples={0: {"x": [1, 32]}},
        runners=[RunnerOutcome(model="torchscript", runner="TorchScriptCPU", status="OK")],
        environment=Environment(**usual | environment),
    )


def run_next(store: Store, facts: Facts | None = None, batch_sizes: tuple[int, ...] = (1,)) -> str:
    """Take the next CPU job to success, and return its id."""
    attempt = attempts.claim(store, a_worker(store))
    assert attempt is not None, "No job is queued."
    for batch_size in batch_sizes:
        attempt.save_point(measured_point(batch_size))
    attempt.save_facts(facts or plain_facts())
    attempt.finish()
    return attempt.job_id
