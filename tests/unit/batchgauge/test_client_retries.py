"""The client against answers that a real service can't be made to give on cue."""

import httpx
import pytest

import batchgauge
from harness.records.reports import a_job

JOB = a_job(status="queued").model_dump(mode="json")


def client_of(*answers, **options):
    """A client whose requests get these answers in turn, the last for ever; and its requests."""
    requests, left = [], list(answers)

    def answer(request):
        requests.append(request)
        status, *body = next_one = left.pop(0) if len(left) > 1 else left[0]
        if isinstance(status, BaseException):
            raise next_one[0]
        return httpx.Response(status, **({"json": body[0]} if body else {"text": "<html>"}))

    transport = httpx.MockTransport(answer)
    return batchgauge.Client("http://127.0.0.1/base", transport=transport, **options), requests


@pytest.fixture
def model(tmp_path):
    (tmp_path / "model.pt").write_bytes(b"model")
    return tmp_path / "model.pt"


def test_a_lost_answer_is_asked_for_again_under_the_same_key(model):
    told = []
    client, requests = client_of([httpx.ReadError("")], [502], [202, JOB], on_retry=told.append)
    assert client.submit(model).id == JOB["id"]
    assert len(requests) == 3
    assert len({(r.url.path, r.headers["Idempotency-Key"], r.content) for r in requests}) == 1
    assert requests[0].url.path == "/base/jobs"
    assert len(told) == 1


def test_a_broken_upload_starts_again_from_its_first_byte(model):
    missing = [422, {"code": "artifact_missing", "detail": "Missing."}]
    client, requests = client_of(missing, [404], [httpx.WriteError("")], [201], [202, JOB])
    client.submit(model)
    assert [r.content for r in requests if r.method == "PUT"] == [b"model", b"model"]


def test_ctrl_c_during_the_post_cancels_the_job_that_it_may_have_made(model):
    client, requests = client_of([KeyboardInterrupt()], [202, JOB])
    with pytest.raises(KeyboardInterrupt):
        client.submit(model)
    assert requests[-1].url.path == f"/base/jobs/{JOB['id']}/cancel"


def test_a_refusal_is_not_repeated():
    client, requests = client_of([403, {"code": "forbidden", "detail": "No.", "new": 1}])
    with pytest.raises(batchgauge.ServiceError) as caught:
        client.workers()
    assert (caught.value.status, caught.value.code, len(requests)) == (403, "forbidden", 1)


@pytest.mark.parametrize("answer", [[503], [500], [200], [httpx.ConnectError("refused")]])
def test_no_usable_answer_is_unreachable(answer):
    client, _ = client_of(answer, retry_s=0.1)
    with pytest.raises(batchgauge.UnreachableError, match=r"127\.0\.0\.1"):
        client.jobs()


def test_a_newer_service_may_add_keys():
    client, _ = client_of([200, JOB | {"new": 1, "config": {"new_key": 2}}])
    assert client.job("a").state.config == {"new_key": 2}


def test_names_never_become_other_routes_or_paths(tmp_path):
    client, requests = client_of([200, JOB])
    job = client.job("a")
    for name in ("../workers", "..", "a?wait=1", ""):
        with pytest.raises(batchgauge.InputError):
            client.job(name)
        with pytest.raises(batchgauge.InputError):
            job.download(name, tmp_path)
    assert len(requests) == 1


def test_a_pasted_token_loses_its_line_break():
    client, requests = client_of([200, JOB], token="secret\n")
    client.job("a")
    assert requests[0].headers["Authorization"] == "Bearer secret"
