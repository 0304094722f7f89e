"""A stored file that is lost or damaged is the service's fault, and its next upload repairs it."""

import pytest

from batchgauge import Client
from batchgauge.config.schema import Config
from batchgauge.report import Facts
from batchgauge.stats.gate import judge
from batchgauge_store.queue import jobs
from batchgauge_worker.attempt.transfers import FromStorage
from batchgauge_worker.launcher.child_process import WorkerError
from harness.api import problem, script_archive, sha256
from harness.records.jobs import run_next

MODEL = script_archive(b"weights")
ON_MAIN = {"name": "net", "labels": {"branch": "main"}, "baseline": {"branch": "main"}}
DAMAGE = {
    "lost": lambda path: path.unlink(),
    "cut short": lambda path: path.write_bytes(MODEL[:100]),
    "overwritten": lambda path: path.write_bytes(bytes(len(MODEL))),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_the_storage_is_named_and_the_client_repairs_the_file(api, tmp_path, damage):
    path = api.store.folder.path(api.upload(MODEL))
    DAMAGE[damage](path)
    refusal = api.post("/jobs", json={"package": sha256(MODEL)})
    assert problem(refusal) == (422, "artifact_missing")
    assert "the service's storage" in refusal.json()["message"]
    assert problem(api.get(f"/artifacts/{sha256(MODEL)}")) == (404, "artifact_lost")

    (tmp_path / "net.pt").write_bytes(MODEL)
    with Client(str(api.base_url)) as client:
        client.submit(tmp_path / "net.pt")
    assert path.read_bytes() == MODEL


def test_a_worker_never_measures_a_model_whose_weights_have_changed(api):
    api.accepted(None, MODEL)
    api.store.folder.path(sha256(MODEL)).write_bytes(MODEL.replace(b"weights", b"wEights"))
    with pytest.raises(WorkerError, match="damaged in the service's storage"):
        FromStorage(api.store).fetch([sha256(MODEL)], lambda: None)
    assert api.head(f"/artifacts/{sha256(MODEL)}").status_code == 404


@pytest.mark.parametrize("damage", ["lost", "cut short"])
def test_a_branch_gets_a_new_baseline_and_no_false_pass(api, damage):
    api.accepted(ON_MAIN, MODEL)
    old = run_next(api.store)
    DAMAGE[damage](api.store.folder.path(sha256(MODEL)))
    assert problem(api.submit({"baseline": {"job": old}})) == (410, "artifact_lost")

    job = api.accepted(ON_MAIN, script_archive(b"next"))
    assert jobs.as_submitted(api.store, job["id"]).baseline is None
    gate = judge(Config.model_validate(job["config"]), Facts(), [])
    assert gate.verdict == "inconclusive"
    assert f"job {old}, is missing or damaged in the service's storage" in gate.checks[0].message
    run_next(api.store)
    assert api.accepted(ON_MAIN)["config"]["baseline"]["job"] == job["id"]


def test_a_form_that_brings_its_own_lost_baseline_repairs_it(api):
    api.accepted(ON_MAIN, MODEL)
    run_next(api.store)
    api.store.folder.path(sha256(MODEL)).unlink()
    job = api.accepted(ON_MAIN, MODEL)
    assert jobs.as_submitted(api.store, job["id"]).baseline == sha256(MODEL)
    assert api.get(f"/artifacts/{sha256(MODEL)}").content == MODEL
