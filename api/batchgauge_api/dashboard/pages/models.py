"""The Models page: a row for each name, with those that need attention first."""

from collections.abc import Sequence

from fastapi import Request
from fastapi.responses import HTMLResponse

from batchgauge.render import units
from batchgauge_api.dashboard.rendering import page_of, render
from batchgauge_api.dashboard.routing import PageStore, page_router
from batchgauge_store.results import history, overview
from batchgauge_store.results.overview import Concern

_MODELS_ON_A_PAGE = 30
_WIDTH, _HEIGHT = 96, 24
_LEAST_SPAN_PERCENT = 10

router = page_router()


@router.get("/ui/models")
def models(request: Request, store: PageStore, find: str = "", page: int = 1) -> HTMLResponse:
    names = [
        name
        for name in history.list_names(store, measured=False)
        if find.strip().casefold() in name.casefold() and not name.endswith(" (bisect)")
    ]
    shown = page_of(names, page, _MODELS_ON_A_PAGE)
    standings = overview.standings(store, shown.rows)
    return render(
        request,
        "models.html",
        standings=sorted(standings, key=lambda standing: standing.concern is None),
        page=shown,
        find=find,
        describe=_describe,
        sparkline=_sparkline,
        recent_jobs=overview.RECENT_JOBS,
    )


def _describe(concern: Concern) -> tuple[str, str, str]:
    """A badge's tone and text, and the words after it."""
    tone, title = {
        "failed": ("fail", "job failed"),
        "gate": ("fail", "gate failed"),
        "drift": ("fail", "drift"),
        "step": ("warning", "may be slower"),
        "inconclusive": ("warning", "gate inconclusive"),
    }[concern.kind]
    size = units.change(concern.change.change_percent) if concern.change else ""
    place = f"at {concern.commit[:10]}" if concern.commit else ""
    return tone, title, f"{size} {place}".strip()


def _sparkline(percents: Sequence[float]) -> list[tuple[float, float]]:
    """The line's corners. Its scale has a floor, so that noise looks flat."""
    low, high = min(percents), max(percents)
    span, middle = max(high - low, _LEAST_SPAN_PERCENT), (high + low) / 2
    step = _WIDTH / (len(percents) - 1)
    return [
        (round(index * step, 1), round(_HEIGHT * (0.5 - (percent - middle) / span), 1))
        for index, percent in enumerate(percents)
    ]
