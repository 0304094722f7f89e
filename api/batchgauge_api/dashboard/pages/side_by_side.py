"""Any two jobs side by side. They ran apart, so nothing here has an interval or a verdict."""

from dataclasses import dataclass

from fastapi import Request
from fastapi.responses import HTMLResponse

from batchgauge.job import Job, JobQuery
from batchgauge.render import answer, units
from batchgauge.report import Point, Report
from batchgauge.text import one_line
from batchgauge_api.dashboard.charts.sweep import charts_of_jobs
from batchgauge_api.dashboard.rendering import page_of, render
from batchgauge_api.dashboard.routing import PageStore, page_router
from batchgauge_store.queue import jobs, search
from batchgauge_store.results import history, outcomes

_Key = tuple[str, int | None]
"""A sample's name, and a batch size."""

router = page_router()


@dataclass(frozen=True)
class _Row:
    sample: str
    batch_size: int | None
    a: Point | None
    b: Point | None

    @property
    def difference(self) -> str:
        a, b = (point and point.p50_latency for point in (self.a, self.b))
        if not a or not b:
            return units.UNKNOWN
        ratio = units.speedup(max(a / b, b / a))
        if ratio == units.speedup(1):
            return "the same"
        return f"{'A' if a < b else 'B'} is {ratio} as fast"


@router.get("/ui/side-by-side")
def side_by_side(
    request: Request, store: PageStore, a: str, b: str = "", q: str | None = None, page: int = 1
) -> HTMLResponse:
    first = jobs.get(store, a)
    if not b:
        q = first.name if q is None else q.strip()
        found = search.search(store, JobQuery(status="succeeded", limit=26), q)
        others = [job for job in found.jobs if job.id != a]
        devices = history.devices_of(store, [job.id for job in others])
        return render(request, "choose_job.html", job=first, others=others, devices=devices, q=q)
    pair = [first, jobs.get(store, b)]
    reports = [outcomes.report(store, job) for job in pair]
    left, right = fastest = [_fastest_points(report) for report in reports]
    keys = sorted(left.keys() | right.keys(), key=lambda key: (key[0], key[1] or 0))
    facts = [_facts(job, report) for job, report in zip(pair, reports, strict=True)]
    titles = [
        f"{side}: {one_line(job.name, 40)}, {one_line(report.environment.device_name, 40)}"
        for side, job, report in zip("AB", pair, reports, strict=True)
    ]
    return render(
        request,
        "side_by_side.html",
        pair=pair,
        facts=[(key, facts[0][key], facts[1][key]) for key in facts[0]],
        charts=charts_of_jobs({t: list(p.values()) for t, p in zip(titles, fastest, strict=True)}),
        page=page_of([_Row(*key, left.get(key), right.get(key)) for key in keys], page),
        names_runners=len({point.runner for point in (*left.values(), *right.values())}) > 1,
    )


def _fastest_points(report: Report) -> dict[_Key, Point]:
    """Two devices have no runner in common, so each job is shown by its fastest at each point."""
    measured = (point for point in report.points if point.measured)
    return {
        (point.sample_label if len(report.samples) > 1 else "", point.batch_size): point
        for point in sorted(measured, key=lambda point: -(point.p50_latency or 0))
    }


def _facts(job: Job, report: Report) -> dict[str, str]:
    model, environment, serving = report.model, report.environment, report.serving
    runner, fix = answer.fastest_runner(report), answer.best_fix(report)
    shapes = [units.shapes(list(inputs.values())) for inputs in report.samples.values()]
    facts = {
        "Device": environment.device_name,
        "Threads": units.count(environment.threads),
        "Versions": ", ".join(f"{name} {v}" for name, v in sorted(environment.versions.items())),
        "Model file": model and model.sha256[:12],
        "Parameters": units.count(model.parameters if model else None),
        "Inputs": one_line("; ".join(shapes), 300),
        "Precision": str(job.config.get("dtype") or ", ".join(model.dtypes if model else [])),
        "Best throughput": runner and units.rate(runner.best_throughput, runner.best_batch_size),
        "Best fix": fix and f"{units.speedup(fix.speedup)}, {fix.name}",
        "One replica serves": serving
        and f"{units.number(serving.max_request_rate)} requests/s "
        f"within {units.ms(serving.max_p99_latency_ms)}",
    }
    return {key: value or units.UNKNOWN for key, value in facts.items()}
