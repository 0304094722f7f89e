"""Baselines, the chained history, and finding and repeating jobs, on both databases."""

from datetime import timedelta
from xml.etree import ElementTree

import pytest

from batchgauge.job import Job
from batchgauge_cli.history.bisection import Bisection
from batchgauge_store.queue import attempts, jobs
from harness.api import problem, sample_file, script_archive, sha256
from harness.records.histories import finish_next, push
from harness.records.jobs import a_worker

PASSING = {"branch": "main", "passing": True}


@pytest.fixture
def api(api_on_each_database):
    return api_on_each_database


def rows(api, **query):
    return api.get("/history", params={"name": "net", **query}).raise_for_status().json()["rows"]


def changes(api):
    found = api.get("/history/changes?name=net").raise_for_status().json()["changes"]
    return [(c["kind"], c["commit"], round(c["change_percent"])) for c in reversed(found)]


def test_small_steps_are_chained_and_their_sum_is_a_drift_until_it_is_accepted(api):
    push(api, "c0")
    for number in (1, 2, 3):
        push(api, f"c{number}", 2)
    last = rows(api)[0]
    assert (last["change_percent"], last["high_percent"], last["baseline_commit"]) == (2, 2.3, "c2")
    assert last["index_percent"] == pytest.approx(6.1208)
    assert last["index_high_percent"] == pytest.approx(6.66, abs=0.01)
    steps = [("step", f"c{number}", 2) for number in (1, 2, 3)]
    assert sorted(changes(api)) == [("drift", "c3", 6), *steps]
    second = rows(api)[1]["job_id"]
    assert api.post(f"/jobs/{second}/accept").json()["accepted_by"] == "local"
    assert changes(api) == steps


def test_a_rerun_is_not_compared_with_itself_and_keeps_its_commits_place(api):
    push(api, "a")
    failed = push(api, "b", 9)
    assert push(api, "b", 9)["baseline_commit"] == failed["baseline_commit"] == "a"
    push(api, "c", 0)
    assert push(api, "b", 9)["baseline_commit"] == "a"
    assert push(api, "d", 0)["baseline_commit"] == "c"
    assert changes(api) == [("step", "b", 9)]
    in_order = sorted(rows(api), key=lambda row: row["commit_time"])
    assert [row["commit"] for row in in_order] == list("abbbcd")


def test_a_passing_baseline_waits_for_acceptance_and_outlives_retention(api):
    old, good = push(api, "old"), push(api, "good", 0)
    push(api, "slow", 9, baseline=PASSING)
    later = push(api, "later", 9, baseline=PASSING)
    assert later["baseline_commit"] == "good"
    assert changes(api) == [("step", "slow", 9)]
    jobs.delete_expired(api.store, timedelta(0))
    assert [job["id"] for job in api.get("/jobs").json()["jobs"]] == [later["id"], good["id"]]
    assert problem(api.post(f"/jobs/{old['id']}/accept")) == (404, "job_not_found")
    assert api.post(f"/jobs/{later['id']}/accept").json()["verdict"] == "fail"
    assert push(api, "next", 0, baseline=PASSING)["baseline_commit"] == "later"
    assert problem(api.post(f"/jobs/{api.accepted()['id']}/accept")) == (422, "not_acceptable")


def test_a_baseline_by_owner_commit_or_file(api):
    ci, other = api.bearer("ci"), api.bearer("other")
    ours = push(api, "abc1", headers=ci)
    push(api, "abc2", headers=other)

    def chosen(**baseline):
        return push(api, "new", branch="pr", baseline=baseline, headers=ci)["baseline_commit"]

    assert (chosen(branch="main"), chosen(branch="main", owner="ci")) == ("abc2", "abc1")
    assert (chosen(commit="abc1"), chosen(commit="ab", owner="ci")) == ("abc1", "abc1")
    assert (chosen(commit="ABC1"), chosen(commit="a%")) == (None, None)
    unclear = api.submit({"name": "net", "baseline": {"commit": "abc"}}, headers=ci)
    assert problem(unclear) == (422, "ambiguous_commit")
    assert problem(api.post(f"/jobs/{ours['id']}/accept", headers=other)) == (403, "forbidden")
    file = ("baseline", ("old.pt", script_archive(b"abc1")))
    assert api.accepted({"name": "net"}, None, file, headers=ci)["baseline_commit"] == "abc1"
    jobs.delete_expired(api.store, timedelta(0))
    assert jobs.get(api.store, ours["id"]).labels["commit"] == "abc1"


def test_an_upgrade_splits_no_series_and_a_new_torch_is_a_mark(api):
    for commit, ours, torch in (("a", "1", "2.13"), ("b", "2", "2.13"), ("c", "2", "2.14")):
        push(api, commit, versions={"batchgauge": ours, "torch": torch})
    found = rows(api, series=rows(api)[0]["series"])
    assert [row["mark"] for row in found] == ["torch 2.13 → 2.14", None, None]
    assert "torch 2.13" in api.get("/ui/history?name=net").text


@pytest.mark.parametrize(("pairs", "expected"), [(6, []), (54, [("step", "last", -2)])])
def test_a_step_is_weighed_by_its_gates_pairs(api, pairs, expected):
    push(api, "first")
    for number in range(8):
        push(api, f"c{number}", 0, margin=0.9, pairs=54)
    push(api, "last", -2, margin=0.9, pairs=pairs)
    assert changes(api) == expected


def test_a_step_without_baselines_is_less_sure(api):
    for number in range(10):
        push(api, f"c{number}", latency_ms=(2 if number < 6 else 2.4) + 0.01 * (number % 3))
    (change,) = api.get("/history/changes?name=net&branch=main").json()["changes"]
    assert (change["commit"], change["sure"], round(change["change_percent"])) == ("c6", False, 20)


def test_jobs_are_found_by_verdict_label_and_prefix(api):
    push(api, "abc")
    push(api, "abd", 9)
    api.accepted({"labels": {"team": "a=b", "commit": "xyz", "long": "😀" * 500}})

    def found(**query):
        page = api.get("/jobs", params=query).raise_for_status().json()
        return [job["labels"]["commit"] for job in page["jobs"]]

    assert (found(verdict="fail"), found(commit="ab")) == (["abd"], ["abd", "abc"])
    assert found(label="team=a=b") == found(label=f"long={'😀' * 500}") == ["xyz"]
    assert found(label=["branch=main", "commit=abc"]) == ["abc"]
    assert found(label="team=a") == found(commit="a_") == []
    token = api.get("/jobs?label=branch=main&limit=1").json()["next_page_token"]
    assert found(label="branch=main", page_token=token) == ["abc"]
    assert problem(api.get("/jobs?label=team"))[0] == 422


def test_a_rerun_has_the_stored_files_and_the_changed_keys(api):
    ci, other = api.bearer("ci"), api.bearer("other")
    base = push(api, "base", headers=other)
    config = {"name": "net", "max_batch_size": 4, "baseline": {"branch": "main"}}
    config["gate"] = {"max_slowdown_percent": 2}
    parts = [
        (part, (f"{part}.safetensors", sample_file(n)))
        for n, part in enumerate(["samples", "dataset"])
    ]
    first = api.accepted(config, None, *parts, headers=ci)
    finish_next(api.store, 0)
    jobs.delete(api.store, base["id"])
    route = f"/jobs/{first['id']}/rerun"
    assert api.post(route, headers=ci).json()["config"] == first["config"]
    attempt = attempts.claim(api.store, a_worker(api.store))
    assert (attempt.baseline, attempt.dataset) == (
        sha256(script_archive(b"base")),
        [sha256(sample_file(1))],
    )
    assert attempt.sample_names == ["samples.safetensors"]

    body = {"config": {"batch_sizes": [8], "gate": {"max_time_s": 9}, "try_fixes": None}}
    keyed = ci | {"Idempotency-Key": "once"}
    changed, repeated = (api.post(route, json=body, headers=keyed).json() for _ in range(2))
    gate = changed["config"]["gate"]
    assert not changed["config"]["try_fixes"]
    assert (changed["id"], changed["baseline_commit"]) == (repeated["id"], "base")
    assert (changed["config"]["batch_sizes"], gate["max_time_s"], gate["max_slowdown_percent"]) == (
        [8],
        9,
        2,
    )
    for headers, body, expected in [
        (other, {}, (422, "artifact_missing")),
        (api.bearer("ci", "read"), {}, (403, "forbidden")),
        (ci, {"config": {"priority": 5}}, (403, "forbidden")),
        (ci, {"config": {"batch_size": 1}}, (422, "invalid_config")),
        (ci, {"package": "x"}, (422, "invalid_request")),
    ]:
        assert problem(api.post(route, json=body, headers=headers)) == expected


def test_reports_link_to_the_job_and_name_the_baselines_commit(api):
    push(api, "before")
    job = push(api, "after", 9)["id"]
    api.store.settings.public_url = "https://perf.example"
    markdown, junit = (
        api.get(f"/jobs/{job}/report?format={f}").text for f in ("markdown", "junit")
    )
    assert f"(https://perf.example/ui/jobs/{job})" in markdown and "baseline `before`" in markdown
    failure = ElementTree.fromstring(junit).find(".//failure").text
    assert failure.endswith(f"Baseline: before\nhttps://perf.example/ui/jobs/{job}")


def test_a_bisections_job_checks_only_the_slowdown(api):
    config = {"try_fixes": True, "gate": {"max_p99_latency_ms": 1}, "name": "net"}
    good = push(api, "good")
    bad = api.accepted(config | {"labels": {"branch": "main", "commit": "bad"}})
    commits = [Job.model_validate(job) for job in (good, bad)]
    body = {"config": Bisection(None, commits, 7)._changes(commits[1], 2, None)}
    job = api.post(f"/jobs/{bad['id']}/rerun", json=body).json()
    gate = job["config"]["gate"]
    assert (job["config"]["try_fixes"], gate["max_p99_latency_ms"]) == (False, None)
    assert (gate["max_slowdown_percent"], gate["max_time_s"]) == (2, 7)
    assert (job["baseline_commit"], job["labels"].get("branch")) == ("good", None)
