"""The History page: one point of one model, across its jobs."""

from collections.abc import Sequence

from fastapi import Request
from fastapi.responses import HTMLResponse

from batchgauge_api.dashboard.charts.history import MEASURES, history_chart, lines_of
from batchgauge_api.dashboard.charts.model import COLOURS
from batchgauge_api.dashboard.rendering import page_of, render
from batchgauge_api.dashboard.routing import PageStore, page_router
from batchgauge_store.results import history
from batchgauge_store.results.history import HistoryRow, Series

_MOST_JOBS_IN_A_LINE = 20_000

router = page_router()


@router.get("/ui/history")
def model_history(
    request: Request,
    store: PageStore,
    name: str = "",
    point: str = "",
    measure: str = "",
    branch: str = "",
    series: str = "",
    page: int = 1,
) -> HTMLResponse:
    names = [each.name for each in history.list_names(store)]
    name = name or next(iter(names), "")
    points = _by_point(history.list_series(store, name, branch=branch))
    # When the user picks another model, the form still sends the previous one's point.
    point = point if point in points else _most_measured(points)
    measure = measure if measure in MEASURES else next(iter(MEASURES))
    setups = points.get(point, [])
    drawn = [setup for setup in setups if setup.latest.series == series] or setups[:COLOURS]
    lines = lines_of(
        [
            history.list_rows(
                store, name, branch=branch, series=setup.latest.series, limit=_MOST_JOBS_IN_A_LINE
            ).rows
            for setup in drawn
        ]
    )
    rows = [row for line in lines for row in line.rows]
    return render(
        request,
        "history.html",
        name=name,
        names=[(each, each) for each in sorted({*names, name})] if names else [],
        point=point,
        points=[(each, each) for each in points],
        measure=measure,
        measures=[(key, each.title) for key, each in MEASURES.items()],
        branch=branch,
        series=series,
        setups=setups,
        lines=lines,
        colours={line.rows[0].series: line.colour for line in lines},
        chart=history_chart(lines, MEASURES[measure]),
        page=page_of(sorted(rows, key=lambda row: row.time, reverse=True), page, size=25),
    )


def _by_point(series: Sequence[Series]) -> dict[str, list[Series]]:
    """The points in order, each with its series, the most recently continued first."""
    points: dict[str, list[Series]] = {}
    for each in sorted(series, key=lambda each: _order(each.latest)):
        points.setdefault(_place(each.latest), []).append(each)
    return points


def _order(row: HistoryRow) -> tuple[str, str, int, int]:
    return row.model, row.runner, row.sample, row.batch_size or 0


def _place(row: HistoryRow) -> str:
    batch = "" if row.batch_size is None else f"batch {row.batch_size}, "
    return f"{batch}{row.sample_name or f'sample {row.sample}'}, {row.runner}, {row.model}"


def _most_measured(points: dict[str, list[Series]]) -> str:
    return max(points, key=lambda point: sum(each.rows for each in points[point]), default="")
