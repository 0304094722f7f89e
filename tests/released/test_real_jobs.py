"""Today's service, started on the data folder of a release, and used by that release's client."""

import pytest

from batchgauge import Client
from harness.service import embedded_service
from tests.support.release_sample import RELEASES, install, known_part, read
from tests.support.released_client import (
    WITHOUT_COMPILER,
    released_source,
    run_client_script,
    save_models,
)


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def upgraded(request, tmp_path_factory):
    """The service, and what the release had answered from the same data."""
    folder = tmp_path_factory.mktemp("upgraded")
    url = f"sqlite:///{folder}/data/batchgauge.db"
    if request.param == "postgres":
        url = request.getfixturevalue("postgres").create_database()
    earlier = install(RELEASES / "0.1.0.jobs.tar.gz", folder, url)
    with embedded_service(folder, BATCHGAUGE_DATABASE_URL=url, **WITHOUT_COMPILER) as service:
        yield service, earlier


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return save_models(tmp_path_factory.mktemp("models"))


def test_stored_jobs_give_the_same_answers(upgraded):
    service, earlier = upgraded
    for path, answer in earlier["answers"].items():
        assert known_part(read(service.http, path), answer) == answer, path


def test_stored_jobs_render_as_pages_and_reports(upgraded):
    service, earlier = upgraded
    for job_id in earlier["jobs"].values():
        tabs = ("", "/comparison", "/fixes", "/serving", "/points", "/layers")
        others = (f"/submit?from={job_id}", f"/side-by-side?a={job_id}&b={job_id}", "/models")
        for page in (*(f"/jobs/{job_id}{tab}" for tab in tabs), *others, "/history"):
            assert service.http.get(f"/ui{page}").status_code == 200, page
        for format in ("markdown", "junit", "bencher"):
            query = {"format": format, "partial": True}
            assert service.http.get(f"/jobs/{job_id}/report", params=query).status_code == 200


def test_a_job_that_the_release_queued_runs(upgraded):
    service, earlier = upgraded
    with Client(service.url) as client:
        assert client.job(earlier["jobs"]["queued"]).wait(300).status == "succeeded"


def test_the_client_script_runs_with_the_released_client(upgraded, models, tmp_path):
    service, earlier = upgraded
    ids = run_client_script(service.url, models, source=released_source(tmp_path))
    assert not set(ids.values()) & set(earlier["jobs"].values())


def test_the_client_script_runs_with_todays_client(upgraded, models):
    assert run_client_script(upgraded[0].url, models).keys() == {"fixed", "gated", "failed"}


def test_a_stored_line_has_its_changes_and_goes_on_after_the_upgrade(upgraded):
    service, earlier = upgraded
    job_id = earlier["jobs"]["gated"]
    point = read(service.http, f"/jobs/{job_id}/report")["comparison"]["points"][0]
    with Client(service.url) as client:
        job = client.job(job_id)
        again = job.rerun({"labels": {"branch": "again"}}).wait(300)
        labelled = client.jobs(labels=job.state.labels).jobs
        stored, new = (each.report().environment for each in (job, again))
    assert job_id in [each.id for each in labelled]
    rows = read(service.http, f"/history?name={job.state.name}&batch_size={point['batch_size']}")[
        "rows"
    ]
    old_row, new_row = (next(r for r in rows if r["job_id"] == each.id) for each in (job, again))
    assert old_row["change_percent"] == point["change_percent"]
    assert old_row["index_percent"] == pytest.approx(point["change_percent"])
    assert old_row["settings"] == new_row["settings"]
    is_same_machine = (stored.device_name, stored.threads) == (new.device_name, new.threads)
    assert (old_row["series"] == new_row["series"]) == is_same_machine
