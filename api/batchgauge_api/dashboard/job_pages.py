"""A job's pages: its overview, its comparison, and all of its points and layers."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import yaml
from fastapi import Depends, Request
from fastapi.responses import HTMLResponse

from batchgauge.job import Job
from batchgauge.render import units
from batchgauge.render.sections import sections
from batchgauge.render.sections.layers import slowest
from batchgauge.report import Layer, Report
from batchgauge_api.dashboard.charts.comparison import comparison_chart
from batchgauge_api.dashboard.charts.model import colour
from batchgauge_api.dashboard.charts.sweep import sweep_charts
from batchgauge_api.dashboard.rendering import page_of, render
from batchgauge_api.dashboard.routing import PageStore, Visitor, page_router
from batchgauge_api.security.access import may_change, may_download_model
from batchgauge_store.queue import jobs
from batchgauge_store.results import outcomes

_LOG_TAIL = 20_000
_MOST_KINDS = 6
_MOST_ROWS = 10

router = page_router(prefix="/ui/jobs/{job_id}")


@dataclass(frozen=True)
class _JobFrame:
    """The job that a page shows, and the template variables that all its pages need."""

    request: Request
    job: Job
    report: Report
    can_cancel: bool

    def render(self, template: str, **context: Any) -> HTMLResponse:
        context |= {"job": self.job, "report": self.report, "can_cancel": self.can_cancel}
        return render(self.request, f"job/{template}", **context)


def _job_page(request: Request, store: PageStore, visitor: Visitor, job_id: str) -> _JobFrame:
    job = jobs.get(store, job_id)
    return _JobFrame(request, job, outcomes.report(store, job), may_change(visitor, job))


JobFrame = Annotated[_JobFrame, Depends(_job_page)]


@router.get("")
def overview(view: JobFrame, store: PageStore, visitor: Visitor) -> HTMLResponse:
    job, report = view.job, view.report
    log, audit = outcomes.log_text(store, job.id), outcomes.audit(store, job.id)
    return view.render(
        "overview.html",
        audit=audit,
        sections=sections(report, audit, "overview"),
        can_download_models=may_download_model(visitor, job),
        charts=sweep_charts(report),
        shares=_shares_by_operator(report.layers),
        sample_shapes=_sample_shapes(report),
        stages=", ".join(f"{name} {units.duration(s)}" for name, s in report.stages.items()),
        config_text=yaml.safe_dump(job.config, sort_keys=False, allow_unicode=True),
        log=log if len(log) <= _LOG_TAIL else f"…{log[-_LOG_TAIL:]}",
    )


@router.get("/comparison")
def comparison(view: JobFrame, page: int = 1) -> HTMLResponse:
    compared, shown = view.report.comparison, sections(view.report, None, "comparison")
    return view.render(
        "comparison.html",
        chart=compared and comparison_chart(compared),
        sections=shown,
        page=page_of(shown["compared_points"].rows if "compared_points" in shown else [], page),
    )


@router.get("/points")
def points(view: JobFrame, page: int = 1) -> HTMLResponse:
    shown = sections(view.report, None, "points")
    section, rows = shown.pop("points", None), page_of(view.report.points, page)
    return view.render("points.html", section=section, others=shown.values(), page=rows)


@router.get("/layers")
def layers(view: JobFrame, find: str = "", page: int = 1) -> HTMLResponse:
    section = slowest(view.report, None)
    found = [x for x in section.rows if find.casefold() in f"{x.path} {x.type}".casefold()]
    return view.render("layers.html", section=section, find=find, page=page_of(found, page))


@dataclass(frozen=True)
class _Share:
    """One operator's segment of the bar that shows the whole forward pass."""

    name: str
    colour: str
    start: float
    share: float


def _shares_by_operator(layers: Sequence[Layer]) -> list[_Share]:
    totals: dict[str, float] = defaultdict(float)
    for layer in layers:
        for operator in layer.operators:
            totals[operator.name.removeprefix("aten::").lstrip("_")] += operator.share
    shares, start = [], 0.0
    for index, name in enumerate(sorted(totals, key=lambda name: -totals[name])[:_MOST_KINDS]):
        shares.append(_Share(name, colour(index), start, totals[name]))
        start += totals[name]
    if start < 0.999:
        shares.append(_Share("the rest", "series-rest", start, 1 - start))
    return shares


def _sample_shapes(report: Report) -> list[tuple[str, str]]:
    names = {point.sample: point.sample_name for point in report.points}
    rows = [
        (
            names.get(sample) or ("Inputs" if len(report.samples) == 1 else f"Sample {sample}"),
            ", ".join(f"{name} {units.shapes([shape])}" for name, shape in inputs.items()),
        )
        for sample, inputs in list(report.samples.items())[:_MOST_ROWS]
    ]
    left_out = len(report.samples) - len(rows)
    return [*rows, ("Other samples", units.count(left_out))] if left_out else rows
