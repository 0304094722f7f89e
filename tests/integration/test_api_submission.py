"""POST /jobs in both forms, and /artifacts."""

import resource
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from batchgauge_api.submit import bodies, forms
from batchgauge_store.queue import attempts
from harness.api import problem, sample_file, script_archive, sha256
from harness.records.jobs import a_worker, run_next
from harness.waiting import until

MODEL, OTHER = script_archive(), script_archive(b"other")
FORM = {"Content-Type": "multipart/form-data; boundary=b"}
PART_HEAD = b'--b\r\nContent-Disposition: form-data; name="package"; filename="m.pt"\r\n\r\n'


def assert_nothing_kept(api):
    assert (api.get("/jobs").json()["jobs"], api.stored_files()) == ([], [])


def test_a_package_alone_is_a_complete_request(api):
    response = api.submit()
    job = response.json()
    assert (response.status_code, response.headers["location"]) == (202, f"/jobs/{job['id']}")
    assert (job["name"], job["owner"], job["status"]) == ("model.pt", "local", "queued")
    assert job["config"]["runners"] == ["TorchScriptCPU"]
    assert job["queue"]["position"] == 1
    assert "batchgauge worker --device cpu" in job["queue"]["reason"]
    assert api.get(response.headers["location"]).json() == job
    assert api.accepted(job["config"])["config"] == job["config"]


def test_every_part_reaches_the_worker_whole_and_in_order(api):
    large = script_archive(b"\r\n--" * 900_000)
    samples = [sample_file(n % 11) for n in range(12)]
    parts = [("samples", ("s.safetensors", sample)) for sample in samples]
    config = ("config", ("c.yaml", "name: net\nlabels: {commit: 0123}"))
    job = api.accepted(None, large, *parts, config, ("baseline", ("old.pt", OTHER)))
    attempt = attempts.claim(api.store, a_worker(api.store))
    assert (job["name"], job["labels"]) == ("net", {"commit": "0123"})
    assert api.store.folder.path(attempt.package).read_bytes() == large
    assert (attempt.samples, attempt.baseline) == (list(map(sha256, samples)), sha256(OTHER))


def test_samples_keep_their_file_names_without_their_folders(api):
    names = ["data/short.npz", "long\x1b.npz"]
    files = [api.upload(sample_file(n)) for n in range(2)]
    body = {"package": api.upload(MODEL), "samples": files, "sample_names": names}
    assert api.post("/jobs", json=body).status_code == 202
    api.accepted(None, MODEL, ("samples", ("cat.safetensors", sample_file())))
    claimed = [attempts.claim(api.store, a_worker(api.store)).sample_names for _ in range(2)]
    assert claimed == [["short.npz", "long\ufffd.npz"], ["cat.safetensors"]]
    refused = api.post("/jobs", json=body | {"sample_names": ["one"]})
    assert problem(refused) == (422, "invalid_request")


def test_bad_input_names_its_part_and_leaves_nothing(api):
    two_baselines = ({"baseline": {"job": "j1"}}, None, ("baseline", ("b.pt", OTHER)))
    long_names = {"name": "😀" * 200, "labels": {"branch": "😀" * 500}}
    for arguments, part, words in [
        ((None, b"hello" * 50), "package", ""),
        (({"batch_size": [1]},), "config", "batch_sizes"),
        (({"baseline": {"job": "j1"}},), "config", "no such job"),
        ((long_names,), "config", "bytes together"),
        (two_baselines, "config", "two baselines"),
        ((None, None, ("samples", ("s.npz", b"junk"))), "samples", "s.npz"),
        ((None, None, ("baseline", ("b.pt", b"junk"))), "baseline", "The baseline"),
        ((None, None, ("baseline", (None, "old.pt"))), "baseline", "baseline=@FILE"),
        ((None, None, ("package", ("again.pt", MODEL))), None, "twice"),
        ((None, None, ("model", ("m.pt", MODEL))), None, "`model`"),
    ]:
        response = api.submit(*arguments)
        assert problem(response)[0] == 422
        assert response.json()["part"] == part
        assert words in response.json()["detail"]
    assert_nothing_kept(api)


def test_malformed_bodies_are_named(api):
    as_json = {"Content-Type": "application/json"}
    for headers, content, expected in [
        ({}, MODEL, (415, "unsupported_media_type")),
        ({"Content-Type": "multipart/form-data"}, b"x", (400, "invalid_multipart")),
        (FORM, b"no boundary here", (400, "invalid_multipart")),
        (FORM, b"--b\r\nX: " + b"x" * 500_000, (400, "invalid_multipart")),
        (FORM, PART_HEAD + MODEL, (400, "invalid_multipart")),
        (FORM, PART_HEAD.replace(b"m.pt", b"") + b"\r\n--b--\r\n", (422, "package_required")),
        (as_json, b"{", (422, "invalid_config")),
        (as_json, b"\xff", (422, "invalid_config")),
        (as_json, b"[" * 100_000, (422, "config_too_deep")),
        (as_json, b"[]", (422, "invalid_request")),
        (as_json, b'{"package": "../x"}', (422, "invalid_request")),
        (as_json, b'{"\\ud800": 1}', (422, "invalid_request")),
        (as_json, b" " * (3 << 20), (413, "config_too_large")),
    ]:
        assert problem(api.post("/jobs", headers=headers, content=content)) == expected
    assert_nothing_kept(api)


def test_an_upload_that_is_dropped_or_stalls_leaves_nothing(api, monkeypatch):
    with api.begin("POST /jobs", {**FORM, "Content-Length": 9 << 20}) as connection:
        connection.sendall(PART_HEAD + bytes(2 << 20))
        until(api.stored_files, "the upload to begin")
    until(lambda: not api.stored_files(), "the upload to go")
    monkeypatch.setattr(bodies, "STALL_S", 0.05)
    with api.begin(f"PUT /artifacts/{sha256(MODEL)}", {"Content-Length": 9}) as connection:
        assert connection.recv(12) == b"HTTP/1.1 408"
    assert_nothing_kept(api)


def test_each_limit_is_refused_by_name(api, monkeypatch):
    def refusal(response, setting):
        assert setting in response.json()["detail"]
        return problem(response)[0]

    assert refusal(api.submit({"name": "x" * (2 << 20)}), "max_config_bytes") == 413
    assert refusal(api.submit({"timeout_s": 90_000}), "max_timeout_s") == 422
    many = {"batch_sizes": list(range(1, 10_002))}
    assert refusal(api.submit(many), "max_points") == 422
    monkeypatch.setattr(forms, "MAX_SAMPLE_PARTS", 2)
    samples = [("samples", ("s", sample_file()))] * 3
    assert problem(api.submit(None, None, *samples)) == (422, "too_many_samples")
    settings = api.store.settings
    for setting, status in [("max_archive_members", 422), ("max_unpacked_bytes", 413)]:
        with monkeypatch.context() as patch:
            patch.setattr(settings, setting, 2)
            assert refusal(api.submit(), setting) == status
    for line in ("POST /jobs", f"PUT /artifacts/{sha256(MODEL)}"):
        with api.begin(line, {**FORM, "Content-Length": 17 << 30}) as connection:
            assert connection.recv(12) == b"HTTP/1.1 413"
    settings.max_upload_bytes = len(MODEL)
    assert refusal(api.submit(None, script_archive(bytes(65))), "max_upload_bytes") == 413
    chunked = api.put(f"/artifacts/{sha256(MODEL)}", content=iter([MODEL, b"more"]))
    assert refusal(chunked, "max_upload_bytes") == 413
    assert_nothing_kept(api)

    settings.max_queued_jobs = 1
    first = api.accepted(headers={"Idempotency-Key": "1"})
    for headers in ({}, {"Idempotency-Key": "2"}):
        full = api.submit(None, OTHER, headers=headers)
        assert (refusal(full, "max_queued_jobs"), full.headers["retry-after"]) == (429, "10")
    assert api.accepted(headers={"Idempotency-Key": "1"})["id"] == first["id"]
    assert api.stored_files() == [sha256(MODEL)]


def test_a_full_disk_is_refused_and_survived(api):
    disk = shutil.disk_usage(api.store.settings.data_dir)
    api.store.settings.max_upload_bytes = 4 * disk.total
    with api.begin("POST /jobs", {**FORM, "Content-Length": 2 * disk.total}) as connection:
        assert connection.recv(12) == b"HTTP/1.1 507"
    # The kernel refuses the write itself, midway.
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (16 << 20, usual[1]))
    try:
        response = api.submit(None, script_archive(bytes(17 << 20)))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert (problem(response), response.headers["retry-after"]) == ((507, "disk_full"), "60")
    assert_nothing_kept(api)
    api.accepted()


def test_a_data_folder_that_cannot_be_written_is_named(api):
    api.store.folder.root.write_text("A file is in the way.")
    for response in (api.get("/readyz"), api.submit()):
        assert problem(response) == (503, "storage_unavailable")


def test_a_file_is_uploaded_once_and_used_by_hash(api):
    address = f"/artifacts/{sha256(MODEL)}"
    assert api.head(address).status_code == 404
    assert problem(api.post("/jobs", json={"package": sha256(MODEL)})) == (422, "artifact_missing")
    assert problem(api.put(address, content=OTHER)) == (422, "hash_mismatch")
    assert_nothing_kept(api)

    api.upload(MODEL)
    assert api.head(address).headers["content-length"] == str(len(MODEL))
    assert api.get(address).content == MODEL
    body = f'{{"package": "{sha256(MODEL)}", "config": {{"labels": {{"v": 1.10}}, "seed": 3}}}}'
    job = api.post("/jobs", content=body, headers={"Content-Type": "application/json"}).json()
    assert (job["labels"], job["config"]["seed"]) == ({"v": "1.10"}, 3)
    request = {"package": sha256(MODEL), "filename": "net.pt", "config": "seed: 4"}
    job = api.post("/jobs", json={**request, "samples": [api.upload(sample_file())]}).json()
    assert (job["name"], job["config"]["seed"]) == ("net.pt", 4)


def test_an_idempotency_key_makes_one_job_for_each_owner(api):
    ann = {**api.bearer("ann"), "Idempotency-Key": "build-7"}
    bob = {**api.bearer("bob"), "Idempotency-Key": "build-7"}
    with ThreadPoolExecutor(6) as pool:
        ids = set(pool.map(lambda _: api.accepted({"seed": 1}, headers=ann)["id"], range(6)))
    by_hash = {"package": sha256(MODEL), "config": {"seed": 1}}
    assert ids == {api.post("/jobs", json=by_hash, headers=ann).json()["id"]}
    for different in [({"seed": 2},), ({"seed": 1}, OTHER)]:
        assert problem(api.submit(*different, headers=ann)) == (422, "idempotency_key_reused")
    assert api.accepted({"seed": 1}, headers=bob)["id"] not in ids
    assert api.stored_files() == [sha256(MODEL)]


@pytest.mark.parametrize("by", ["branch", "job"])
def test_a_baseline_is_settled_at_submission_and_outlives_its_job(api, by):
    on_main = {"name": "net", "labels": {"branch": "main"}}
    gated = {"name": "net", "baseline": {"branch": "main"}}
    assert api.accepted(gated)["config"]["baseline"]["branch"] == "main"
    assert attempts.claim(api.store, a_worker(api.store)).baseline is None

    ids = []
    for config, package in [(on_main, MODEL), (on_main, OTHER), ({**on_main, "name": "x"}, MODEL)]:
        api.accepted(config, package)
        ids.append(run_next(api.store))
    api.post(f"/jobs/{api.accepted(on_main)['id']}/cancel")
    gated["baseline"] = {"branch": "main"} if by == "branch" else {"job": ids[1]}
    job = api.accepted(gated, headers={"Idempotency-Key": "k"})
    assert job["config"]["baseline"]["job"] == ids[1]

    assert api.delete(f"/jobs/{ids[1]}").status_code == 204
    assert api.accepted(gated, headers={"Idempotency-Key": "k"})["id"] == job["id"]
    attempt = attempts.claim(api.store, a_worker(api.store))
    assert api.store.folder.path(attempt.baseline).read_bytes() == OTHER
