"""Requests that are under way when their token is revoked, or their session ends."""

import http.client
import json

import pytest

from batchgauge.limits import MIB
from batchgauge_api.security import revocation
from batchgauge_api.security.access import SESSION_COOKIE
from batchgauge_store import tokens
from harness.api import script_archive, sha256
from harness.waiting import until

MODEL = script_archive()
FORM = b'--b\r\nContent-Disposition: form-data; name="package"; filename="m.pt"\r\n\r\n%s\r\n--b--'
UPLOADS = {
    "POST /jobs": (FORM % MODEL, {"Content-Type": "multipart/form-data; boundary=b"}),
    f"PUT /artifacts/{sha256(MODEL)}": (MODEL, {}),
}


@pytest.fixture
def ann(api):
    """Her headers, and what revokes them."""
    token, secret = tokens.create(api.store, "ann", "submit")
    return {"Authorization": f"Bearer {secret}"}, lambda: tokens.revoke(api.store, token.id)


@pytest.fixture
def only_final_checks(monkeypatch):
    async def never_due(*_):
        pass

    monkeypatch.setattr(revocation.Rechecks, "if_due", never_due)


def answer_on(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response


def refusal_on(connection):
    with answer_on(connection) as response:
        return response.status, json.load(response).get("code")


def waiting(api, count=1):
    until(lambda: len(api.server.app.state.watcher._waiters) == count, "the requests to wait")


def test_idle_streams_and_long_polls_end_and_those_of_other_tokens_go_on(api, ann):
    headers, revoke = ann
    admin = api.bearer("root", "admin")
    job = f"/jobs/{api.accepted(headers=headers)['id']}"
    with (
        api.begin(f"GET {job}?wait=600", headers) as first,
        api.begin(f"GET {job}?wait=600", headers) as second,
        api.begin(f"GET {job}?wait=600", admin) as other,
        api.begin(f"GET {job}/events", headers) as stream,
    ):
        waiting(api, 4)
        revoke()
        assert refusal_on(first) == refusal_on(second) == (401, "unauthorized")
        assert b"event: end" not in answer_on(stream).read()
        api.post(f"{job}/cancel", headers=admin)
        assert json.load(answer_on(other))["status"] == "cancelled"


def test_nothing_that_happens_after_a_revocation_is_delivered(api, ann, only_final_checks):
    headers, revoke = ann
    admin = api.bearer("root", "admin")
    job = f"/jobs/{api.accepted(headers=headers)['id']}"
    with (
        api.begin(f"GET {job}?wait=600", headers) as poll,
        api.begin(f"GET {job}/events", headers) as stream,
    ):
        waiting(api, 2)
        revoke()
        api.post(f"{job}/cancel", headers=admin)
        assert refusal_on(poll) == (401, "unauthorized")
        assert b"cancelled" not in answer_on(stream).read()


def test_a_sign_out_and_the_first_token_end_a_long_poll_too(api):
    line = f"GET /jobs/{api.accepted()['id']}?wait=600"
    with api.begin(line) as poll:
        waiting(api)
        session = tokens.open_session(api.store, tokens.create(api.store, "ann", "read")[1])
        assert refusal_on(poll) == (401, "unauthorized")
    with api.begin(line, {"Cookie": f"{SESSION_COOKIE}={session}"}) as poll:
        waiting(api)
        tokens.close_session(api.store, session)
        assert refusal_on(poll) == (401, "unauthorized")


@pytest.mark.parametrize("line", UPLOADS)
@pytest.mark.parametrize("finished", [True, False])
def test_an_upload_that_was_begun_leaves_nothing(api, ann, request, line, finished):
    headers, revoke = ann
    body, more = UPLOADS[line]
    if finished:
        request.getfixturevalue("only_final_checks")
    head = {**headers, **more, "Content-Length": len(body), "Expect": "100-continue"}
    with api.begin(line, head) as upload:
        assert upload.recv(100).startswith(b"HTTP/1.1 100")
        revoke()
        upload.sendall(body if finished else body[:-20])
        assert refusal_on(upload) == (401, "unauthorized")
    assert api.stored_files() == []
    assert api.get("/jobs", headers=api.bearer("root", "admin")).json()["jobs"] == []


def test_a_download_is_cut_off(api, ann, monkeypatch):
    monkeypatch.setattr(revocation, "RECHECK_S", 0)
    headers, revoke = ann
    digest = api.upload(bytes(32 * MIB), headers=headers)
    with api.begin(f"GET /artifacts/{digest}", headers) as download, answer_on(download) as file:
        assert file.status == 200
        revoke()
        with pytest.raises(http.client.IncompleteRead):
            file.read()
