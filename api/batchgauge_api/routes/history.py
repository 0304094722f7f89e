from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import AfterValidator

from batchgauge.render import csv_text
from batchgauge_api import openapi
from batchgauge_api.security.access import store_of
from batchgauge_store.results import changes, history
from batchgauge_store.results.changes import HistoryChanges
from batchgauge_store.results.history import HistoryPage, HistoryRow

router = APIRouter(tags=["History"])


def _in_utc(moment: datetime) -> datetime:
    try:
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except OverflowError:
        raise ValueError("it is outside the years 1 to 9999") from None


Time = Annotated[datetime, AfterValidator(_in_utc)]
_TIME = Query(description="RFC 3339, or Unix time in s or ms.")
_INDEX = Query(ge=0, le=2**53)


@router.get("/history/changes")
def get_changes(request: Request, name: str, branch: str | None = None) -> HistoryChanges:
    """The steps and drifts in a name's latency, on each branch, the newest commit first."""
    return changes.list_changes(store_of(request), name, branch)


@router.get("/history", response_model=HistoryPage, responses=openapi.also("text/csv"))
def get_history(
    request: Request,
    name: str,
    branch: str | None = None,
    series: str | None = None,
    model: str | None = None,
    runner: str | None = None,
    sample: Annotated[int | None, _INDEX] = None,
    batch_size: Annotated[int | None, _INDEX] = None,
    since: Annotated[Time | None, _TIME] = None,
    until: Annotated[Time | None, _TIME] = None,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 1000,
    page_token: str | None = None,
    format: Literal["json", "csv"] = "json",
) -> Response:
    """One flat row for each measured point of a name's succeeded jobs, newest first."""
    page = history.list_rows(
        store_of(request),
        name,
        branch=branch,
        series=series,
        model=model,
        runner=runner,
        sample=sample,
        batch_size=batch_size,
        since=since,
        until=until,
        limit=limit,
        page_token=page_token,
    )
    headers = {}
    if page.next_page_token:
        following = request.url.include_query_params(page_token=page.next_page_token)
        headers["Link"] = f'<{request.base_url.path}history?{following.query}>; rel="next"'
    if format == "json":
        return Response(page.model_dump_json(), headers=headers, media_type="application/json")
    return Response(rows_as_csv(page.rows), headers=headers, media_type="text/csv")


def rows_as_csv(rows: Iterable[HistoryRow]) -> str:
    cells = (row.model_dump(mode="json").values() for row in rows)
    return csv_text(list(HistoryRow.model_fields), map(list, cells))
