"""Jobs and their outcomes over HTTP, waiting for them, history, metrics and outages."""

import csv
import json
import socket
import subprocess
import sys
from contextlib import ExitStack

import yaml
from prometheus_client.parser import text_string_to_metric_families

from batchgauge.job import JobError
from batchgauge_migrations import upgrade
from batchgauge_store.queue import attempts
from batchgauge_store.settings import Settings
from harness.api import problem, serving
from harness.records.jobs import a_worker, measured_point, plain_facts, queue_job, run_next
from harness.records.reports import an_audit
from harness.waiting import until

FAILURE = JobError(code="model_failed", message="Shapes differ.", hint="Fix `inputs`.")


def events_in(lines):
    event = {}
    for line in lines:
        if line:
            event.update([line.split(": ", 1)])
        elif "event" in event:
            yield int(event["id"]), event.pop("event"), json.loads(event["data"])


def test_outcomes_follow_the_jobs_state(api):
    address = f"/jobs/{api.accepted()['id']}"
    attempt = attempts.claim(api.store, a_worker(api.store))
    attempt.save_facts(plain_facts())
    attempt.save_point(measured_point())
    attempt.save_audit(an_audit())
    attempt.append_log(b"<b>loading</b>\n")
    for outcome in ("results", "audit", "report"):
        early = api.get(f"{address}/{outcome}")
        assert (problem(early), early.headers["retry-after"]) == ((409, "not_finished"), "1")
    partial = api.get(f"{address}/results?partial=true").json()
    log = api.get(f"{address}/logs")
    assert (log.text, log.headers["content-type"]) == (
        "<b>loading</b>\n",
        "text/plain; charset=utf-8",
    )

    attempt.finish()
    results = api.get(f"{address}/results").json()
    assert results == partial
    [point] = results["models"]["torchscript"]["runners"]["TorchScriptCPU"]["detailed"]["0"]
    assert (point["throughput"], results["samples_data"]) == (500, {"0": {"x": [1, 32]}})
    assert yaml.safe_load(api.get(f"{address}/results?format=yaml").text)["models"].keys() == {
        "torchscript"
    }
    [row] = csv.DictReader(api.get(f"{address}/results?format=csv").iter_lines())
    assert row["runner"] == "TorchScriptCPU"
    assert api.get(f"{address}/audit?format=text").text == an_audit().tips
    assert api.get(f"{address}/report").json()["summary"][0]["best_throughput"] == 500
    for format, kind in [("markdown", "text/markdown"), ("junit", "xml"), ("bencher", "json")]:
        assert kind in api.get(f"{address}/report?format={format}").headers["content-type"]
    assert problem(api.get(f"{address}/report?format=pdf")) == (422, "invalid_request")
    assert problem(api.get(f"{address}/files/trace.json")) == (404, "file_not_found")
    assert api.post(f"{address}/cancel").json()["status"] == "succeeded"

    assert api.delete(address).status_code == 204
    assert api.stored_files() == []
    for tail in ("", "/results", "/audit", "/report", "/logs", "/events", "/files/x", "%00"):
        assert problem(api.get(address + tail)) == (404, "job_not_found")
    assert problem(api.get("/nowhere")) == (404, "not_found")
    assert problem(api.put("/jobs")) == (405, "method_not_allowed")


def test_a_failed_or_cancelled_job_says_so_and_keeps_its_points(api):
    failed, cancelled = (f"/jobs/{api.accepted()['id']}" for _ in range(2))
    attempt = attempts.claim(api.store, a_worker(api.store))
    attempt.save_point(measured_point())
    attempt.finish(FAILURE)
    api.post(f"{cancelled}/cancel")
    for outcome in ("results", "audit"):
        response = api.get(f"{failed}/{outcome}")
        assert problem(response) == (422, "job_failed")
        assert "Shapes differ. Fix `inputs`." in response.json()["detail"]
        assert problem(api.get(f"{cancelled}/{outcome}")) == (422, "job_cancelled")
    assert api.get(f"{failed}/results?partial=true").json()["models"]
    assert len(api.get(f"{failed}/report").json()["points"]) == 1


def test_pages_hold_still_while_jobs_arrive(api):
    ids = [queue_job(api.store, labels={"branch": f"b{n % 2}"}).id for n in range(5)]
    seen, token = [], ""
    while token is not None:
        page = api.get("/jobs", params={"branch": "b0", "limit": 1, "page_token": token}).json()
        seen += [job["id"] for job in page["jobs"]]
        token = page["next_page_token"]
        queue_job(api.store, labels={"branch": "b0"})
    assert seen == ids[::-2]
    assert problem(api.get("/jobs?page_token=x")) == (422, "invalid_page_token")
    assert problem(api.get("/jobs?status=done")) == (422, "invalid_request")


def test_events_arrive_live_and_resume(api):
    address = f"/jobs/{api.accepted()['id']}/events"
    with api.stream("GET", address) as response:
        stream = events_in(response.iter_lines())
        live = [next(stream)]
        attempt = attempts.claim(api.store, a_worker(api.store))
        attempt.save_stage("a\nb\u2028c", 0.5)
        live += [next(stream), next(stream)]
        attempt.finish(FAILURE)
        live += stream
    assert [(number, name, data["stage"]) for number, name, data in live] == [
        (1, "progress", "queued"),
        (2, "progress", "starting"),
        (3, "progress", "a\nb\u2028c"),
        (4, "end", "failed"),
    ]
    assert live[-1][2]["error"]["code"] == "model_failed"
    resumed = api.get(address, headers={"Last-Event-ID": "2"})
    assert list(events_in(resumed.iter_lines())) == live[2:]
    assert api.get(address, headers={"Last-Event-ID": "4"}).status_code == 204


def test_waiters_outnumber_threads_and_connections(api):
    settings = api.store.settings.model_copy(update={"database_connections": 1})
    with serving(settings) as api, ExitStack() as stack:
        address = f"/jobs/{api.accepted()['id']}"
        assert api.get(f"{address}?wait=0.05").json()["status"] == "queued"
        lines = [f"GET {address}?wait=600", f"GET {address}/events"] * 50
        waiting = [stack.enter_context(api.begin(line, {"Connection": "close"})) for line in lines]
        until(lambda: len(api.server.app.state.watcher._waiters) == 100, "all to wait")
        assert api.get("/jobs").is_success
        run_next(api.store)
        for connection in waiting:
            with connection.makefile("rb") as answer:
                assert b'"status":"succeeded"' in answer.read()


def test_a_stopping_server_answers_its_waiters(api):
    with api.begin(f"GET /jobs/{api.accepted()['id']}?wait=600") as connection:
        until(lambda: api.server.app.state.watcher._waiters, "it to wait")
        api.server.should_exit = True
        assert connection.recv(12, socket.MSG_WAITALL) == b"HTTP/1.1 200"


def test_history_is_flat_paged_and_safe_as_csv(api):
    for commit in ("=1+1", "c2"):
        api.accepted({"name": "net", "labels": {"branch": "main", "commit": commit}})
        run_next(api.store, batch_sizes=(1, 2))
    first = api.get("/history?name=net&batch_size=2&limit=1&branch=")
    [row] = first.json()["rows"]
    assert (row["commit"], row["throughput"], row["p50_latency_ms"]) == ("c2", 1000, 2)
    assert not any(isinstance(value, dict | list) for value in row.values())
    [older] = csv.DictReader(api.get(first.links["next"]["url"] + "&format=csv").iter_lines())
    assert (older.keys(), older["series"]) == (row.keys(), row["series"])
    assert older["commit"] == "'=1+1"
    since = api.get("/history", params={"name": "net", "since": row["time"]})
    assert {each["commit"] for each in since.json()["rows"]} == {"c2"}
    assert api.get("/history?name=net&until=1700000000000").json()["rows"] == []
    too_early = {"name": "net", "since": "0001-01-01T00:00:00+10:00"}
    assert problem(api.get("/history", params=too_early)) == (422, "invalid_request")


def test_metrics_count_outcomes_beyond_a_jobs_deletion(api):
    for _ in range(3):
        api.accepted()
    api.delete(f"/jobs/{run_next(api.store)}")
    worker = a_worker(api.store)
    attempt = attempts.claim(api.store, worker)
    values = {
        (sample.name.removeprefix("batchgauge_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(api.get("/metrics").text)
        for sample in family.samples
    }
    assert (values["queue_depth", "cpu"], values["queue_depth", "cuda"]) == (1, 0)
    assert values["jobs_ended_total", "cpu", "succeeded"] == 1
    assert values["queue_wait_seconds_count", "cpu"] == 2
    assert values["device_busy", worker.device_id, "cpu"] == 1
    listed = {each["id"]: each for each in api.get("/workers").json()["workers"]}
    assert (listed[worker.id]["state"], listed[worker.id]["current_job"]) == (
        "busy",
        attempt.job_id,
    )


def test_the_api_waits_out_its_database_and_needs_no_broker(postgres, redis_server, tmp_path):
    settings = Settings(
        data_dir=tmp_path,
        database_url=postgres.create_database(),
        broker_url=redis_server.url(),
        default_device="cpu",
    )
    with serving(settings) as api:
        for path in ("/readyz", "/jobs"):
            assert problem(api.get(path)) == (503, "database_not_migrated")
        upgrade(settings.database)
        a_worker(api.store)
        redis_server.freeze()
        try:
            address = f"/jobs/{api.accepted()['id']}"
        finally:
            redis_server.thaw()
        postgres.stop()
        try:
            for response in (api.get("/readyz"), api.get(address), api.submit()):
                assert problem(response) == (503, "database_unavailable")
                assert response.headers["retry-after"] == "2"
            assert api.get("/healthz").is_success
        finally:
            postgres.start()
        assert api.get(address).is_success
        # A restart that no request saw leaves dead connections in the pool.
        postgres.stop()
        postgres.start()
        assert api.get(address).is_success


def test_the_api_imports_neither_torch_nor_numpy(tmp_path):
    program = """
import sys
from batchgauge_api.app import Settings, create_app
create_app(Settings()).openapi()
sys.exit(" ".join({"torch", "numpy", "scipy"} & sys.modules.keys()) or 0)
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
