"""The form for a new job, in Chromium and in Firefox, on a service that has no worker."""

import json
import os

import pytest

from batchgauge.job import JobError
from batchgauge_migrations import upgrade
from batchgauge_store.queue import jobs
from batchgauge_store.settings import Settings
from harness.api import sample_file, script_archive, serving, sha256
from harness.parts import tabs
from harness.records.showcase import claimed
from harness.waiting import until

FILES = {
    "model.pt": script_archive(b"new"),
    "old.pt": script_archive(b"old"),
    "a.safetensors": sample_file(1),
    "b.safetensors": sample_file(2),
    "rows.safetensors": sample_file(3),
}
HASHES = {name.partition(".")[0]: sha256(content) for name, content in FILES.items()}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    settings = Settings(data_dir=tmp_path_factory.mktemp("form"), default_device="cpu")
    upgrade(settings.database)
    with serving(settings) as api:
        yield api


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def any_tab(request):
    if not tabs.is_installed(request.param):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(tabs.INSTALL)
    with tabs.open_tab(request.param) as opened:
        yield opened


@pytest.fixture
def tab(any_tab, service, tmp_path):
    """The form with a model chosen. `tmp_path` holds the files."""
    for name, content in FILES.items():
        (tmp_path / name).write_bytes(content)
    any_tab.open(f"{service.base_url}/ui/submit")
    any_tab.choose("#package", tmp_path / "model.pt")
    yield any_tab
    for job in jobs.list_jobs(service.store).jobs:
        jobs.delete(service.store, job.id)


def read(tab, element_id, key="textContent"):
    return tab.evaluate(f"document.getElementById({json.dumps(element_id)})?.{key}")


def refusal(tab, part):
    tab.click("#send")
    return until(lambda: read(tab, f"{part}-error"), f"an error beside {part}")


def opened_job(tab):
    until(lambda: tab.evaluate("!!document.querySelector('.headline')"), "the job's page")
    return tab.evaluate("location.pathname").removeprefix("/ui/jobs/")


def sent(tab, service):
    tab.click("#send")
    return jobs.as_submitted(service.store, opened_job(tab))


def wait_for_form(tab):
    ready = (
        "document.readyState == 'complete' && document.getElementById('send')?.disabled === false"
    )
    until(lambda: tab.evaluate(ready), "the form")


def test_controls_box_and_files_make_one_job_and_back_has_them_all(tab, service, tmp_path):
    typed = {
        "name": "net",
        "labels.commit": "0123e4",
        "batch_sizes": "1, 8",
        "gate.max_slowdown_percent": "3",
        "quality.min": "0.98",
        "serving.max_p99_latency_ms": "20",
    }
    for name, text in typed.items():
        tab.type(f"[name='{name}']", text)
    tab.click("#try_fixes")
    tab.type("#config", "threads: 2\nlabels: {version: 1.10}")
    tab.choose("#baseline", tmp_path / "old.pt")
    tab.choose("#samples", tmp_path / "a.safetensors", tmp_path / "b.safetensors")
    tab.choose("#dataset", tmp_path / "rows.safetensors")
    first = sent(tab, service)
    config = first.config
    assert (config.name, config.labels) == ("net", {"version": "1.10", "commit": "0123e4"})
    assert (config.batch_sizes, config.threads, config.try_fixes) == ([1, 8], 2, True)
    assert (config.gate.max_slowdown_percent, config.quality.min) == (3, 0.98)
    assert config.serving.max_p99_latency_ms == 20
    files = [first.package, first.baseline, *first.samples, *first.dataset]
    assert files == list(HASHES.values())

    tab.back()
    wait_for_form(tab)
    assert {name: read(tab, name, "value") for name in typed} == typed
    assert sent(tab, service) == first
    assert len(jobs.list_jobs(service.store).jobs) == 2


def test_a_failed_job_is_edited_with_its_files_and_the_suggested_config(tab, service):
    samples = [("samples", (name, FILES[name])) for name in ("a.safetensors", "b.safetensors")]
    job = service.accepted({"seed": 7}, FILES["model.pt"], *samples, ("baseline", FILES["old.pt"]))
    hint = "Send this config:\ninputs:\n  - {name: x, shape: [1, 4]}"
    claimed(service.store).finish(JobError(code="inputs_required", message="No shapes.", hint=hint))
    tab.open(f"{service.base_url}/ui/jobs/{job['id']}")
    tab.click("main a[href*='submit?from']")
    wait_for_form(tab)
    tab.click("[aria-label='Remove a.safetensors']")
    again = sent(tab, service)
    assert (again.config.seed, again.config.inputs[0].shape) == (7, [1, 4])
    assert (again.package, again.baseline) == (HASHES["model"], HASHES["old"])
    assert (again.samples, again.sample_names) == ([HASHES["b"]], ["b.safetensors"])


def test_a_second_click_at_any_moment_makes_no_second_job(tab, service, tmp_path):
    tab.choose("#baseline", tmp_path / "old.pt")
    tab.choose("#samples", tmp_path / "a.safetensors", tmp_path / "b.safetensors")
    tab.click("[aria-label='Remove old.pt']")
    tab.click("[aria-label='Remove b.safetensors']")
    tab.evaluate("setInterval(() => document.getElementById('send').click(), 5)")
    job = jobs.as_submitted(service.store, opened_job(tab))
    assert len(jobs.list_jobs(service.store).jobs) == 1
    assert (job.baseline, job.samples) == (None, [HASHES["a"]])


def test_a_refused_file_is_named_and_can_be_saved_again_under_its_name(tab, service, tmp_path):
    model, sample = tmp_path / "model.pt", tmp_path / "b.safetensors"
    model.write_bytes(b"<html>Not found</html>")
    sample.write_bytes(b"not a sample")
    tab.choose("#package", model)
    tab.choose("#samples", tmp_path / "a.safetensors", sample)
    assert "HTML" in refusal(tab, "package")
    model.write_bytes(FILES["model.pt"])
    tab.choose("#package", model)
    message = refusal(tab, "samples")
    assert message.startswith("Sample file 2 (b.safetensors): ") and "`" not in message
    sample.write_bytes(FILES["b.safetensors"])
    tab.choose("#samples", sample)
    job = sent(tab, service)
    assert (job.package, job.samples) == (HASHES["model"], [HASHES["a"], HASHES["b"]])


def test_a_file_that_changed_after_it_was_chosen_is_asked_for_again(tab, service, tmp_path):
    model, content = tmp_path / "model.pt", script_archive(b"longer" * 100)
    model.write_bytes(content)
    assert "model.pt changed or moved after you chose it" in refusal(tab, "package")
    tab.choose("#package", model)
    assert sent(tab, service).package == sha256(content)


def test_a_mistake_shows_beside_its_control(tab):
    tab.type("#batch_sizes", "1, many")
    assert "many" in refusal(tab, "batch_sizes")
    assert tab.evaluate("document.activeElement.id") == "batch_sizes"
    tab.type("#batch_sizes", "1")
    tab.type("#config", "thread: 4")
    assert "`" not in refusal(tab, "config")
    assert "<code>threads</code>" in read(tab, "config-error", "innerHTML")
    assert read(tab, "batch_sizes-error") == ""
