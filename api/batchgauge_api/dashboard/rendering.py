"""Renders templates: their globals and filters, and every page's security headers."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any, Generic, TypeVar

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from batchgauge import text
from batchgauge.job import Job
from batchgauge.render import answer, units
from batchgauge_api.dashboard.addresses import Addresses
from batchgauge_api.dashboard.assets import plotly_style_ids
from batchgauge_api.download_names import download_name

_Row = TypeVar("_Row")

# Plotly adds an empty <style> and fills it through the CSS object model. This is the empty hash.
_EMPTY_SHEET = "'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='"
_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; script-src 'self'; style-src 'self' {_EMPTY_SHEET}; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    # Under `no-referrer` a browser posts our own forms with `Origin: null`.
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


@dataclass(frozen=True)
class Page(Generic[_Row]):
    """One page of a long table."""

    rows: Sequence[_Row]
    number: int
    count: int


def page_of(rows: Sequence[_Row], number: int, size: int = 200) -> Page[_Row]:
    count = max(1, ceil(len(rows) / size))
    number = min(max(number, 1), count)
    return Page(rows[(number - 1) * size : number * size], number, count)


def render(
    request: Request, template: str, /, status_code: int = 200, **context: Any
) -> HTMLResponse:
    context |= {
        "to": Addresses(request),
        "signed_in_as": getattr(request.state, "signed_in_as", None),
        "can_submit": getattr(request.state, "can_submit", False),
    }
    html = _templates.get_template(template).render(context)
    return HTMLResponse(html.encode(errors="replace"), status_code, _HEADERS)


def _seconds_run(job: Job) -> float | None:
    if job.started_at is None or job.finished_at is None:
        return None
    return (job.finished_at - job.started_at).total_seconds()


def _printable(value: object) -> object:
    return text.printable(value) if type(value) is str else value


_templates = Environment(
    loader=PackageLoader("batchgauge_api.dashboard"),
    autoescape=True,
    finalize=_printable,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
_templates.filters.update(seconds_run=_seconds_run)
_templates.globals.update(
    answer=answer,
    download_name=download_name,
    figures=units,
    one_line=text.one_line,
    spans=text.spans,
    plotly_style_ids=plotly_style_ids,
)
