"""The Queue page: the devices, what waits for them, and what has run."""

from typing import Annotated, get_args

from fastapi import Query, Request, Response
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, ConfigDict

from batchgauge.job import JobQuery, JobStatus, Verdict
from batchgauge.quoting import quoted
from batchgauge_api.dashboard.addresses import Addresses
from batchgauge_api.dashboard.rendering import render
from batchgauge_api.dashboard.routing import PageStore, page_router
from batchgauge_store.queue import jobs, search, workers
from batchgauge_store.queue.search import Found
from batchgauge_store.store import Store

_MOST_ROWS = 25
_MOST_LABELS = 10
_OUTCOMES = {
    "": "Any",
    "fail": "Gate failed",
    "inconclusive": "Gate inconclusive",
    "pass": "Gate passed",
    "failed": "Job failed",
    "succeeded": "Job succeeded",
    "cancelled": "Cancelled",
    "running": "Running",
    "queued": "Queued",
}

router = page_router()


class _Filters(BaseModel):
    model_config = ConfigDict(str_strip_whitespace=True)

    q: str = ""
    status: str = ""
    """A job's status, or its gate's verdict."""
    verdict: str = ""
    name: str = ""
    branch: str = ""
    commit: str = ""
    owner: str = ""
    label: list[str] = []
    page_token: str = ""
    newer_token: str = ""

    @property
    def outcome(self) -> str:
        return (self.verdict or self.status).lower()

    @property
    def labels(self) -> list[str]:
        pairs = (label.split("=", 1) for label in self.label if label)
        return list(dict.fromkeys("=".join(map(str.strip, pair)) for pair in pairs))

    @property
    def fixed(self) -> list[tuple[str, str]]:
        """The filters that came by a link or were added before. The page lists them."""
        named = self.model_dump(include={"name", "branch", "commit", "owner"}).items()
        labels = [("label", label) for label in self.labels if "=" in label]
        return [(key, value) for key, value in named if value] + labels

    def mistake(self) -> str | None:
        if self.outcome not in _OUTCOMES:
            return f"{quoted(self.outcome)} is not an outcome. Choose one from the list."
        if bare := next((label for label in self.labels if "=" not in label), None):
            return f"Give the label {quoted(bare)} with its value, as in `team=search`."
        if len(self.labels) > _MOST_LABELS:
            return f"A list can be filtered by at most {_MOST_LABELS} labels."
        return None


@router.get("/")
def queue(request: Request, store: PageStore, form: Annotated[_Filters, Query()]) -> HTMLResponse:
    devices = [worker for worker in workers.list_workers(store) if worker.state != "stopped"]
    running = jobs.list_jobs(store, JobQuery(status="running", limit=min(len(devices) + 1, 1000)))
    waiting = jobs.waiting(store, _MOST_ROWS + 1)
    mistake = form.mistake()
    return render(
        request,
        "queue.html",
        422 if mistake else 200,
        workers=devices,
        running={job.id: job for job in running.jobs},
        waiting=waiting[:_MOST_ROWS],
        more_waiting=len(waiting) > _MOST_ROWS,
        recent=Found([], None, None) if mistake else _find(store, form),
        form=form,
        mistake=mistake,
        filtered=bool(form.q or form.outcome or form.fixed or mistake),
        outcomes=_OUTCOMES.items(),
    )


@router.get("/ui")
@router.get("/ui/")
@router.get("/ui/jobs")
def home(request: Request) -> Response:
    return Addresses(request).redirect("/")


def _find(store: Store, form: _Filters) -> Found:
    name, text = form.name, form.q
    if name and not text and not search.has_name(store, name):
        name, text = "", name
    wanted = JobQuery.model_validate(
        form.model_dump(include={"branch", "commit", "owner", "page_token"})
        | {"name": name, "label": form.labels, "limit": _MOST_ROWS}
        | {"status": form.outcome if form.outcome in get_args(JobStatus) else None}
        | {"verdict": form.outcome if form.outcome in get_args(Verdict) else None}
    )
    return search.search(store, wanted, text, form.newer_token)
