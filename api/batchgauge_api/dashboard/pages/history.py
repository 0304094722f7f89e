"""The History page: one point of one model across its jobs, and what changed on the way."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request, Response
from fastapi.responses import HTMLResponse

from batchgauge_api.dashboard.charts.history import (
    INDEX,
    MEASURES,
    Event,
    events_of,
    history_chart,
    lines_of,
)
from batchgauge_api.dashboard.charts.model import COLOURS
from batchgauge_api.dashboard.rendering import page_of, render
from batchgauge_api.dashboard.routing import PageStore, Visitor, page_router
from batchgauge_api.download_names import file_stem
from batchgauge_api.routes.history import rows_as_csv
from batchgauge_api.security.access import may_change
from batchgauge_store.queue import jobs
from batchgauge_store.results import changes, history
from batchgauge_store.results.history import HistoryRow, Series
from batchgauge_store.store import Store

_MOST_JOBS_IN_A_LINE = 20_000

router = page_router()


@dataclass(frozen=True)
class _Choice:
    """What the page's form has chosen, with defaults for the rest."""

    names: list[str]
    name: str
    branch: str
    points: dict[str, list[Series]]
    point: str
    series: str

    @property
    def setups(self) -> list[Series]:
        return self.points.get(self.point, [])

    @property
    def chosen(self) -> list[Series]:
        return [each for each in self.setups if each.latest.series == self.series] or self.setups


def _choice(
    store: PageStore, name: str = "", point: str = "", branch: str = "", series: str = ""
) -> _Choice:
    names = history.list_names(store)
    name, branch = name or next(iter(names), ""), branch.strip()
    points = _by_point(history.list_series(store, name, branch=branch))
    # When the user picks another model, the form still sends the previous one's point.
    point = point if point in points else _most_measured(points)
    return _Choice(names, name, branch, points, point, series)


Choice = Annotated[_Choice, Depends(_choice)]


@router.get("/ui/history")
def model_history(
    request: Request,
    store: PageStore,
    visitor: Visitor,
    choice: Choice,
    measure: str = "",
    page: int = 1,
    changes_page: int = 1,
) -> HTMLResponse:
    name, branch = choice.name, choice.branch
    lines = lines_of(
        [
            history.list_rows(
                store, name, branch=branch, series=setup.latest.series, limit=_MOST_JOBS_IN_A_LINE
            ).rows
            for setup in choice.chosen[:COLOURS]
        ]
    )
    rows = [row for line in lines for row in line.rows]
    is_gated = any(row.index_percent is not None for row in rows)
    measure = measure if measure in MEASURES else ""
    events = events_of(rows, changes.list_changes(store, name, branch).changes)
    listed = page_of(events, changes_page, size=10)
    changed_jobs = jobs.by_id(store, [event.job_id for event in listed.rows])

    def can_accept(event: Event) -> bool:
        job = changed_jobs.get(event.job_id)
        return bool(job and event.is_setback and not job.accepted_at and may_change(visitor, job))

    return render(
        request,
        "history.html",
        choice=choice,
        names=[(each, each) for each in sorted({*choice.names, name})] if choice.names else [],
        points=[(each, each) for each in choice.points],
        # Only the default has no name, so that it can follow the model that is chosen next.
        measure=measure,
        measures=_measures(INDEX if is_gated else "p50", measure),
        lines=lines,
        colours={line.rows[0].series: line.colour for line in lines},
        chart=history_chart(lines, MEASURES[measure or (INDEX if is_gated else "p50")], events),
        is_gated=is_gated,
        events=listed,
        changed_jobs=changed_jobs,
        can_accept=can_accept,
        page=page_of(sorted(rows, key=lambda row: row.time, reverse=True), page, size=25),
    )


@router.get("/ui/history.csv")
def history_csv(store: PageStore, choice: Choice) -> Response:
    """Every row of the chosen model, point, branch and setup."""
    rows = sorted(_all_rows(store, choice), key=lambda row: row.time, reverse=True)
    name = file_stem(f"{choice.name} {choice.branch}")
    headers = {"Content-Disposition": f'attachment; filename="{name}-history.csv"'}
    return Response(rows_as_csv(rows), headers=headers, media_type="text/csv")


def _all_rows(store: Store, choice: _Choice) -> Iterator[HistoryRow]:
    for setup in choice.chosen:
        yield from history.list_rows(
            store, choice.name, branch=choice.branch, series=setup.latest.series, limit=2**31
        ).rows


def _measures(default: str, chosen: str) -> list[tuple[str, str]]:
    return [("" if key == default != chosen else key, each.title) for key, each in MEASURES.items()]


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
