"""How long the largest pages take: until their answer and tables are painted, and their charts.

python -m benchmarks.service.dashboard

A first visit has an empty cache, so it also fetches the styles, the scripts and Plotly.
"""

import argparse
import random
import statistics
import tempfile
from datetime import timedelta
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from playwright.sync_api import Browser, Page

from batchgauge_store.db import tables
from batchgauge_store.results.history import HistoryRow
from batchgauge_store.store import Store
from harness.parts.browser import chromium, wait_for_charts, watched_page
from harness.records.reports import a_point, an_audit, some_facts
from harness.records.showcase import api_and_store, ended_job

_TEXT_TARGET_S = 0.5
_CHARTS_TARGET_S = 2
_RUNNERS = ("TorchScriptCPU", "OnnxCPU", "TorchExportedProgramCPU", "TorchCompileCPU")
_SIZES = [2**power for power in range(10)]
_PAINTED_AT = """new Promise(requestAnimationFrame)
    .then(() => new Promise((done) => setTimeout(() => done(performance.now()))))"""

# The first paint may come before the last table is parsed, so the frame after that counts too.
_NOTE_WHEN_TEXT_IS_PAINTED = f"""window.textPainted = new Promise((parsed) =>
    document.addEventListener("readystatechange", parsed, {{once: true}})
).then(() => {_PAINTED_AT})"""
_FIRST_PAINT = """new Promise((done) => new PerformanceObserver((list) =>
    list.getEntriesByName("first-contentful-paint").forEach((paint) => done(paint.startTime))
).observe({type: "paint", buffered: true}))"""


def large_job(store: Store, point_count: int, layer_count: int, rng: random.Random) -> str:
    points = [
        a_point(size, rng.uniform(1, 1.2) * (2 + size / 4), runner=runner, sample=sample)
        for sample in range(1 + point_count // (len(_RUNNERS) * len(_SIZES)))
        for runner in _RUNNERS
        for size in _SIZES
    ][:point_count]
    facts = some_facts(points, layers=layer_count)
    return ended_job(store, points, facts, an_audit(), name="large")


def long_history(store: Store, count: int, rng: random.Random) -> None:
    """Jobs of three points each, on two devices, one in five of them off the main branch.

    Two run through the store. The rest are copies of their rows, which is far quicker.
    """
    originals = []
    for device in ("First CPU", "Second CPU"):
        points = [a_point(size, 2 + size) for size in _SIZES[:3]]
        job_id = ended_job(store, points, some_facts(points, device), name="long")
        with store.database.read() as connection:
            job = connection.execute(sa.select(tables.jobs).filter_by(id=job_id)).one()
            rows = connection.execute(sa.select(tables.history).filter_by(job_id=job_id)).all()
        originals.append((_columns(job), [_columns(row) for row in rows]))

    job_rows, history_rows = [], []
    for index in range(count - len(originals)):
        fields, rows = originals[index % 2]
        job_id, branch = f"copy{index}", "main" if index % 5 else f"change-{index}"
        commit, time = rng.randbytes(20).hex(), fields["created_at"] + timedelta(hours=index)
        job_rows.append(
            fields | {"id": job_id, "branch": branch, "commit": commit, "commit_time": time}
        )
        for row in rows:
            latency = row["p50_latency_ms"] * rng.gauss(1, 0.03)
            changes = {"job_id": job_id, "branch": branch, "time": time, "p50_latency_ms": latency}
            body = HistoryRow.model_validate_json(row["body"]).model_copy(
                update=changes | {"commit": commit, "commit_time": time}
            )
            history_rows.append(row | changes | {"body": body.model_dump_json()})
    with store.database.write() as connection:
        connection.execute(sa.insert(tables.jobs), job_rows)
        connection.execute(sa.insert(tables.history), history_rows)


def _columns(row: sa.Row[Any]) -> dict[str, Any]:
    return {key: value for key, value in row._mapping.items() if key != "number"}


def time_to_draw(page: Page, address: str, marks: int) -> tuple[float, float]:
    """Seconds until the text is painted, and until every chart is, with a scroll to each."""
    page.goto(address, wait_until="commit")
    text_ms = max(page.evaluate(_FIRST_PAINT), page.evaluate("textPainted"))
    page.wait_for_load_state("domcontentloaded")
    wait_for_charts(page)
    elapsed_ms = page.evaluate(_PAINTED_AT)
    drawn = page.locator(".plot").evaluate_all(
        "(plots) => plots.flatMap((plot) => plot.data).reduce((n, t) => n + t.x.length, 0)"
    )
    assert drawn >= marks, f"{address} drew {drawn} marks."
    assert page.locator("tbody tr").count(), f"{address} has no table."
    return text_ms / 1000, elapsed_ms / 1000


def visit_twice(browser: Browser, url: str, address: str, marks: int) -> tuple[float, ...]:
    with watched_page(browser, url) as (page, complaints):
        page.add_init_script(_NOTE_WHEN_TEXT_IS_PAINTED)
        times = *time_to_draw(page, address, marks), *time_to_draw(page, address, marks)
    assert not complaints, complaints
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=2000)
    parser.add_argument("--layers", type=int, default=5000)
    parser.add_argument("--jobs", type=int, default=10_000)
    parser.add_argument("--visits", type=int, default=5)
    given, rng = parser.parse_args(), random.Random(0)

    with tempfile.TemporaryDirectory() as folder, api_and_store(Path(folder)) as (service, store):
        job = f"/ui/jobs/{large_job(store, given.points, given.layers, rng)}"
        long_history(store, given.jobs, rng)
        usual = f"/ui/jobs/{large_job(store, 20, 200, rng)}"
        pages = [
            ("A job of 20 points and 200 layers", usual, 1),
            (f"A job of {given.points:,} points and {given.layers:,} layers", job, 1),
            ("  its points", f"{job}/points", 0),
            ("  its layers", f"{job}/layers", 0),
            (f"A history of {given.jobs:,} jobs", "/ui/history?name=long", given.jobs),
            ("The models", "/ui/models", 0),
            ("A search of the jobs", "/?q=LON", 0),
        ]
        print(
            f"Medians of {given.visits}. Targets on a first visit: a job's text under "
            f"{_TEXT_TARGET_S} s, and all charts under {_CHARTS_TARGET_S} s."
        )
        with chromium() as browser:
            for title, address, marks in pages:
                visits = [
                    visit_twice(browser, service.url, address, marks) for _ in range(given.visits)
                ]
                text, charts, later_text, later_charts = map(
                    statistics.median, zip(*visits, strict=True)
                )
                print(
                    f"{title}: text {text:.2f} s (later visit {later_text:.2f} s)"
                    + f", charts {charts:.2f} s (later visit {later_charts:.2f} s)" * bool(marks)
                )


if __name__ == "__main__":
    main()
