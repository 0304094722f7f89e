"""`batchgauge plan`, against a real service."""

import os
import subprocess

import httpx
import pytest

from harness.service import COMMAND, embedded_service
from tests.support.cases import good_file

UNMET = "No rate holds a p99 of 0.0001 ms: the least limit that can be met is"


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("service")
    (folder / "model.pt").write_bytes(good_file())
    with embedded_service(folder) as running:
        yield running


def plan(service, *flags, code=0):
    command = [*COMMAND, "plan", "model.pt", "--max-batch-size=2", "--url", service.url, *flags]
    environment = os.environ | {"COLUMNS": "400", "BATCHGAUGE_TOKEN": ""}
    done = subprocess.run(
        command, cwd=service.folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == code, done.stdout + done.stderr
    return " ".join((done.stdout + done.stderr).split())


def test_the_answer_is_in_the_terminal_in_markdown_and_on_the_page(service):
    printed = plan(service, "--max-p99=0.0001", "--rate=200", "--markdown=plan.md")
    (job,) = httpx.get(f"{service.url}/jobs?limit=1").json()["jobs"]
    page = httpx.get(f"{service.url}/ui/jobs/{job['id']}/serving").text
    for text in (printed, (service.folder / "plan.md").read_text().replace("\\", ""), page):
        assert UNMET in text and "own overhead are not counted" in text
        assert "Serving plan" in text and "simulated" in text
    report = httpx.get(f"{service.url}/jobs/{job['id']}/report").json()
    assert (report["serving"]["max_request_rate"], report["serving"]["request_rate"]) == (0, 200)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--rate=200"], "--max-p99"),
        (["--max-p99="], "serving.max_p99_latency_ms"),
        (["--max-p99=50", "--set=serving.max_time_s=0.001"], "Raise `serving.max_time_s`"),
    ],
)
def test_no_answer_is_a_failure_that_names_its_cause(service, flags, cause):
    assert cause.replace("`", "") in plan(service, *flags, code=2).replace("`", "")
