"""A job's pages: its overview, comparison, fixes, serving plan, points and layers."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import yaml
from fastapi import Depends, Request
from fastapi.responses import HTMLResponse

from batchgauge.comparison import DEFAULT_QUALITY
from batchgauge.job import Job
from batchgauge.render import units
from batchgauge.render.sections import sections
from batchgauge.render.sections.layers import slowest
from batchgauge.render.sections.speed import point_namer
from batchgauge.report import Layer, Report
from batchgauge.serving import TRITON_REPOSITORY
from batchgauge_api.dashboard.charts.comparison import comparison_chart
from batchgauge_api.dashboard.charts.fixes import fixes_chart
from batchgauge_api.dashboard.charts.model import colour
from batchgauge_api.dashboard.charts.roofline import roofline_chart
from batchgauge_api.dashboard.charts.serving import serving_chart
from batchgauge_api.dashboard.charts.sweep import sweep_charts
from batchgauge_api.dashboard.job_form import suggestion
from batchgauge_api.dashboard.rendering import page_of, render
from batchgauge_api.dashboard.routing import PageStore, Visitor, page_router
from batchgauge_api.security.access import may_change, may_download_model
from batchgauge_store.queue import jobs
from batchgauge_store.queue.jobs import NewJob
from batchgauge_store.results import outcomes
from batchgauge_store.tokens import Grant

_LOG_TAIL = 20_000
_MOST_KINDS = 6
_MOST_ROWS = 10

router = page_router(prefix="/ui/jobs/{job_id}")


@dataclass(frozen=True)
class _JobFrame:
    """The job that a page shows, and the template variables that all its pages need."""

    request: Request
    visitor: Grant
    job: Job
    report: Report
    submitted: NewJob

    def render(self, template: str, **context: Any) -> HTMLResponse:
        has_baseline = self.submitted.baseline is not None
        context |= {
            "job": self.job,
            "report": self.report,
            "files": {file.name: file for file in self.report.files},
            "is_gated": self.submitted.config.is_gated(has_baseline=has_baseline),
            "can_change": may_change(self.visitor, self.job),
            "can_download_models": may_download_model(self.visitor, self.job),
        }
        return render(self.request, f"job/{template}", **context)


def _job_page(request: Request, store: PageStore, visitor: Visitor, job_id: str) -> _JobFrame:
    job = jobs.get(store, job_id)
    report, submitted = outcomes.report(store, job), jobs.as_submitted(store, job_id)
    return _JobFrame(request, visitor, job, report, submitted)


JobFrame = Annotated[_JobFrame, Depends(_job_page)]


@router.get("")
def overview(view: JobFrame, store: PageStore) -> HTMLResponse:
    job, report = view.job, view.report
    log, audit = outcomes.log_text(store, job.id), outcomes.audit(store, job.id)
    return view.render(
        "overview.html",
        audit=audit,
        has_suggestion=bool(suggestion(job.error, store.settings.limits)),
        sections=sections(report, audit, "overview"),
        charts=sweep_charts(report),
        shares=_shares_by_operator(report.layers),
        sample_shapes=_sample_shapes(report),
        stages=", ".join(f"{name} {units.duration(s)}" for name, s in report.stages.items()),
        config_text=yaml.safe_dump(job.config, sort_keys=False, allow_unicode=True),
        log=log if len(log) <= _LOG_TAIL else f"…{log[-_LOG_TAIL:]}",
    )


@router.get("/comparison")
def comparison(view: JobFrame, store: PageStore, page: int = 1) -> HTMLResponse:
    compared, shown = view.report.comparison, sections(view.report, None, "comparison")
    origin = view.submitted.baseline_job
    # The jobs of release 0.1.0 name their baseline's job only in the report.
    origin_id = origin.id if origin else compared and compared.baseline_job
    return view.render(
        "comparison.html",
        chart=compared and comparison_chart(compared),
        sections=shown,
        name_point=point_namer(compared.points if compared else []),
        has_baseline=view.submitted.baseline is not None,
        origin=origin,
        origin_id=origin_id,
        origin_exists=bool(origin_id and jobs.by_id(store, [origin_id])),
        page=page_of(shown["compared_points"].rows if "compared_points" in shown else [], page),
    )


@router.get("/fixes")
def fixes(view: JobFrame) -> HTMLResponse:
    config, found = view.submitted.config, view.report.fixes
    return view.render(
        "fixes.html",
        chart=fixes_chart(found, config.quality.min or DEFAULT_QUALITY),
        sections=sections(view.report, None, "fixes"),
        offered=sorted((f for f in found if f.best or f.best_lossless), key=lambda f: not f.best),
        asked=config.try_fixes,
    )


@router.get("/serving")
def serving(view: JobFrame) -> HTMLResponse:
    plan = view.report.serving
    return view.render(
        "serving.html",
        chart=plan and serving_chart(plan),
        sections=sections(view.report, None, "serving"),
        repository=TRITON_REPOSITORY,
        asked=view.submitted.config.serving is not None,
    )


@router.get("/points")
def points(view: JobFrame, page: int = 1) -> HTMLResponse:
    shown = sections(view.report, None, "points")
    section, rows = shown.pop("points", None), page_of(view.report.points, page)
    return view.render("points.html", section=section, others=shown.values(), page=rows)


@router.get("/layers")
def layers(view: JobFrame, find: str = "", page: int = 1) -> HTMLResponse:
    section, wanted = slowest(view.report, None), find.strip().casefold()
    found = [x for x in section.rows if wanted in f"{x.path} {x.type}".casefold()]
    return view.render(
        "layers.html",
        section=section,
        find=find,
        chart=roofline_chart(found),
        page=page_of(found, page),
    )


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
