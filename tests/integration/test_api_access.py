"""Tokens, scopes, sessions, and the guards of a service without tokens."""

import re

import pytest
from pydantic import SecretStr

from batchgauge.errors import BatchgaugeError
from batchgauge.report import File
from batchgauge_api.security.access import SESSION_COOKIE
from batchgauge_api.serve import run
from batchgauge_store import tokens
from batchgauge_store.blobs import artifacts
from batchgauge_store.queue import attempts
from harness.api import problem, script_archive, serving, sha256
from harness.records.jobs import a_worker

MODEL = script_archive()
FOREIGN = {"Origin": "https://pages.example"}


def test_once_a_token_exists_every_route_but_health_needs_one(api):
    description = api.get("/openapi.json").json()
    token, secret = tokens.create(api.store, "ann", "admin")
    assert api.get("/jobs", headers={"Authorization": f"bearer {secret}"}).is_success
    tokens.revoke(api.store, token.id)
    for path, operations in description["paths"].items():
        for method in operations:
            for headers in ({}, {"Authorization": f"Bearer {secret}"}):
                response = api.request(method, re.sub(r"\{\w+\}", "0" * 64, path), headers=headers)
                expected = 200 if path in ("/healthz", "/readyz") else 401
                assert response.status_code == expected, (method, path)
    assert api.get("/jobs").headers["www-authenticate"] == "Bearer"
    stored = b"".join(p.read_bytes() for p in api.store.settings.data_dir.glob("batchgauge.db*"))
    assert token.id.encode() in stored
    assert secret.encode() not in stored


def test_a_token_is_checked_before_the_body_is_read(api):
    head = {"Content-Type": "multipart/form-data; boundary=b", "Content-Length": 1 << 30}
    for line in ("POST /jobs", f"PUT /artifacts/{sha256(MODEL)}"):
        for headers, status in [({}, b"401"), (api.bearer("ann", "read"), b"403")]:
            with api.begin(line, {**head, **headers, "Expect": "100-continue"}) as connection:
                assert connection.recv(12) == b"HTTP/1.1 " + status


def test_only_the_owner_or_an_admin_changes_a_job(api):
    ann, admin = api.bearer("ann"), api.bearer("root", "admin")
    address = f"/jobs/{api.accepted(headers=ann)['id']}"
    for other in (api.bearer("bob"), api.bearer("ann", "read"), api.bearer("ann", "worker")):
        assert api.get(address, headers=other).json()["owner"] == "ann"
        assert problem(api.post(f"{address}/cancel", headers=other)) == (403, "forbidden")
        assert problem(api.delete(address, headers=other)) == (403, "forbidden")
    assert api.post(f"{address}/cancel", headers=ann).json()["status"] == "cancelled"
    assert api.delete(address, headers=admin).status_code == 204

    assert problem(api.submit({"priority": 1}, headers=ann)) == (403, "forbidden")
    assert problem(api.submit(headers=api.bearer("gpu1", "worker"))) == (403, "forbidden")
    api.accepted({"priority": -1}, headers=ann)
    api.accepted({"priority": 10}, headers=admin)


def test_a_hash_gives_no_way_to_another_owners_model(api, tmp_path):
    ann, bob = api.bearer("ann"), api.bearer("bob")
    job = api.accepted(headers=ann)
    attempt = attempts.claim(api.store, a_worker(api.store))
    for name, kind in [("tuned.pt", "model"), ("trace.json", "trace")]:
        (tmp_path / name).write_text(name)
        attempt.attach(
            File(name=name, kind=kind, sha256=artifacts.add_file(api.store, tmp_path / name))
        )
    upload, files = f"/artifacts/{sha256(MODEL)}", f"/jobs/{job['id']}/files"

    def statuses(headers):
        paths = (upload, f"{files}/tuned.pt", f"{files}/trace.json")
        return [api.get(path, headers=headers).status_code for path in paths]

    for allowed in (ann, api.bearer("gpu1", "worker"), api.bearer("root", "admin")):
        assert statuses(allowed) == [200, 200, 200]
    assert statuses(api.bearer("ann", "read")) == [403, 403, 200]

    own = api.upload(script_archive(b"bob's"), headers=bob)
    for body in ({"package": sha256(MODEL)}, {"package": own, "baseline": sha256(MODEL)}):
        assert problem(api.post("/jobs", json=body, headers=bob)) == (422, "artifact_missing")
    assert problem(api.put(upload, content=b"", headers=bob)) == (422, "hash_mismatch")
    compared = api.accepted({"baseline": {"job": job["id"]}}, script_archive(b"bob's"), headers=bob)
    assert api.get(f"/jobs/{compared['id']}/files/0", headers=bob).status_code == 404
    assert api.get(f"/artifacts/{sha256(b'tuned.pt')}", headers=bob).status_code == 404
    assert api.head(upload, headers=bob).status_code == 404
    assert statuses(bob) == [404, 403, 200]

    api.upload(MODEL, headers=bob)
    assert statuses(bob) == [200, 403, 200]


def test_without_tokens_other_hosts_and_origins_are_refused(api):
    for host in ("localhost:8000", "127.0.0.1", "[::1]:8000"):
        assert api.get("/jobs", headers={"Host": host, "Origin": f"http://{host}"}).is_success
    for host in ("pages.example", "localhost.pages.example", "["):
        for path in ("/jobs", "/", "/healthz"):
            assert problem(api.get(path, headers={"Host": host})) == (403, "foreign_host")
    for origin in ("https://pages.example", "null", "http://127.0.0.1:1"):
        assert problem(api.submit(headers={"Origin": origin})) == (403, "foreign_origin")
    assert problem(api.get("/jobs", headers=FOREIGN)) == (403, "foreign_origin")

    ann = api.bearer("ann")
    response = api.submit(headers={**ann, **FOREIGN, "Host": "gauge.example"})
    assert response.status_code == 202
    assert "access-control-allow-origin" not in response.headers


def test_without_tokens_it_will_not_listen_beyond_loopback(api, monkeypatch):
    monkeypatch.setattr("batchgauge_api.serve.listen", lambda *_: pytest.fail("It listened."))
    with pytest.raises(BatchgaugeError, match="token create"):
        run(api.store.settings, "0.0.0.0", 0)


def test_cors_lets_listed_origins_use_tokens_but_not_the_cookie(api):
    with serving(
        api.store.settings.model_copy(update={"cors_origins": [*FOREIGN.values()]})
    ) as api:
        _, secret = tokens.create(api.store, "ann", "submit")
        asked = {"Access-Control-Request-Method": "POST"}
        asked["Access-Control-Request-Headers"] = "authorization, idempotency-key"
        assert api.options("/jobs", headers=FOREIGN | asked).is_success
        response = api.submit(headers={**FOREIGN, "Authorization": f"Bearer {secret}"})
        assert response.headers["access-control-allow-origin"] == FOREIGN["Origin"]
        cookie = {"Cookie": f"{SESSION_COOKIE}={tokens.open_session(api.store, secret)}"}
        assert problem(api.submit(headers=FOREIGN | cookie)) == (403, "foreign_origin")
        own_page = {"Origin": str(api.base_url).rstrip("/")}
        assert api.accepted(headers=own_page | cookie)["owner"] == "ann"


def test_a_session_ends_with_its_token_its_time_or_a_sign_out(store, monkeypatch):
    store.settings.admin_token = SecretStr("the first secret")
    token, secret = tokens.create(store, "ann", "read")
    assert tokens.open_session(store, "wrong") is None
    sessions = [tokens.open_session(store, s) for s in (secret, secret, "the first secret")]

    def owners():
        return [(grant := tokens.find_session(store, s)) and grant.owner for s in sessions]

    assert owners() == ["ann", "ann", "admin"]
    tokens.close_session(store, sessions[0])
    store.settings.admin_token = SecretStr("another secret")
    assert owners() == [None, "ann", None]
    monkeypatch.setattr(tokens, "SESSION_LIFE", -tokens.SESSION_LIFE)
    assert tokens.find_session(store, tokens.open_session(store, secret)) is None
    tokens.revoke(store, token.id)
    assert owners() == [None, None, None]
