"""Jobs, results and workers as tables."""

from collections.abc import Sequence
from datetime import UTC, datetime

from rich.text import Text

from batchgauge.job import Job, JobPage, Worker
from batchgauge.render import units
from batchgauge.results import ProfilingResult, ProfilingResults
from batchgauge.text import one_line
from batchgauge_cli.output.terminal import coloured, console, note, show, table, text


def print_jobs(page: JobPage) -> None:
    if not page.jobs:
        note("No jobs. Submit one with: batchgauge submit model.pt")
        return
    owners = len({job.owner for job in page.jobs}) > 1
    columns = ("ID", "Name", "Status", "Verdict", "Branch", "Commit", "Owner", "Age:", "Took:")
    show(table(columns, (_job_row(job, owners) for job in page.jobs)))
    if page.next_page_token:
        note(f"There are more: add --page-token {page.next_page_token}")


def print_workers(workers: Sequence[Worker]) -> None:
    if not workers:
        note("No workers. Start one with: batchgauge worker --device cuda:0")
        return
    columns = ("Host", "Device", "Memory:", "State", "Job", "torch", "Isolation", "Seen:", "Note")
    show(table(columns, map(_worker_row, workers)))


def print_results(results: ProfilingResults) -> None:
    columns = ("Sample:", "Batch:", "Mean:", "Std:", "p50:", "p90:", "p95:", "p99:", "Per s:")
    for model, entry in results.models.items():
        for name, runner in entry.runners.items():
            console().print(text(f"{model} on {name} ", "bold"), coloured(runner.status))
            rows = [
                (str(sample) if len(results.samples_data) > 1 else "", *_result_row(result))
                for sample, sweep in runner.detailed.items()
                for result in sweep
            ]
            if rows:
                show(table((*columns, "MHz:", "Calls:"), rows))
    if not results.models:
        note("Nothing was measured.")


def _result_row(result: ProfilingResult) -> Sequence[str]:
    spread = (result.avg_latency, result.std_latency, result.p50_latency)
    tail = (result.p90_latency, result.p95_latency, result.p99_latency)
    return (
        "" if result.batch_size is None else f"{result.batch_size:,}",
        *map(units.ms, (*spread, *tail)),
        units.number(result.throughput),
        units.count(result.avg_gpu_clock) if result.avg_gpu_clock else "",
        units.count(result.request_count),
    )


def _job_row(job: Job, owners: bool) -> Sequence[str | Text]:
    status = coloured(job.status)
    if job.status == "running":
        status.append(f" {job.progress:.0%}")
    elif job.queue:
        status.append(f" #{job.queue.position}{' (no worker fits)' if job.queue.reason else ''}")
    took = job.finished_at - job.started_at if job.finished_at and job.started_at else None
    return (
        job.id,
        one_line(job.name, 40),
        status,
        coloured(job.verdict or ""),
        one_line(job.labels.get("branch", ""), 30),
        one_line(job.labels.get("commit", "")[:8], 8),
        job.owner if owners else "",
        _age(job.created_at),
        units.duration(took.total_seconds()) if took else "",
    )


def _worker_row(worker: Worker) -> Sequence[str | Text]:
    others = len(worker.other_processes)
    return (
        worker.host,
        worker.device_name,
        units.size(worker.memory_bytes) if worker.memory_bytes else "",
        coloured(worker.state if worker.alive or worker.state == "stopped" else "lost"),
        worker.current_job or "",
        worker.versions.get("torch", ""),
        ", ".join(dict.fromkeys(part.partition(":")[0] for part in worker.isolation)) or "none",
        _age(worker.last_seen_at),
        f"other processes on the GPU: {others}" if others else "",
    )


def _age(moment: datetime) -> str:
    seconds = max(0, (datetime.now(UTC) - moment).total_seconds())
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= length:
            return f"{seconds // length:.0f} {unit}"
    return f"{seconds:.0f} s"
