import hashlib

import httpx
import pytest

from batchgauge.client.connection import Connection
from batchgauge_worker.attempt.transfers import ThroughApi
from batchgauge_worker.launcher.child_process import WorkerError

FILES = {hashlib.sha256(data).hexdigest(): data for data in (b"a" * 10, b"b" * 10, b"c" * 10)}
A, B, C = FILES


class Api:
    """Gives the scripted answers first, and then the right ones."""

    def __init__(self, folder, *answers, max_cache_bytes=100, patience_s=60):
        self.requests = []
        self._answers = list(answers)
        transport = httpx.MockTransport(self._answer)
        connection = Connection("http://127.0.0.1", None, transport, patience_s, None)
        self.files = ThroughApi(connection, folder, max_cache_bytes=max_cache_bytes)

    def fetch(self, *wanted, check=lambda: None):
        return self.files.fetch(wanted, check)

    def _answer(self, request):
        self.requests.append(request)
        if not self._answers:
            return httpx.Response(200, content=FILES[request.url.path.rpartition("/")[2]])
        if isinstance(answer := self._answers.pop(0), Exception):
            raise answer
        return answer


@pytest.mark.parametrize(
    "fault",
    [httpx.ConnectError("refused"), httpx.Response(503), httpx.Response(200, content=b"damaged")],
)
def test_a_failed_download_is_repeated_and_then_cached(tmp_path, fault):
    api = Api(tmp_path, fault)
    assert api.fetch(A)[A].read_bytes() == FILES[A]
    api.fetch(A)
    assert (len(api.requests), [path.name for path in tmp_path.iterdir()]) == (2, [A])


def test_a_refusal_is_not_repeated_and_gives_the_apis_reason(tmp_path):
    api = Api(
        tmp_path, httpx.Response(403, json={"code": "forbidden", "detail": "A read token cannot."})
    )
    with pytest.raises(WorkerError, match=r"403: A read token cannot.*worker scope"):
        api.fetch(A)
    assert len(api.requests) == 1


def test_patience_runs_out(tmp_path):
    api = Api(tmp_path, *[httpx.Response(200, content=b"damaged")] * 9, patience_s=0.05)
    with pytest.raises(WorkerError, match="does not match its SHA-256"):
        api.fetch(A)
    assert not (tmp_path / A).exists()


def test_a_cancelled_job_ends_the_retries(tmp_path):
    def cancelled():
        raise InterruptedError

    with pytest.raises(InterruptedError):
        Api(tmp_path, httpx.Response(503)).fetch(A, check=cancelled)


def test_the_cache_drops_what_was_used_longest_ago_but_never_the_jobs_own(tmp_path):
    api = Api(tmp_path, max_cache_bytes=20)
    for sha256 in (A, B, A, C):
        api.fetch(sha256)
    assert {path.name for path in tmp_path.iterdir()} == {A, C}
    assert all(path.exists() for path in api.fetch(A, B, C).values())


def test_an_upload_is_repeated_whole(tmp_path):
    (tmp_path / "trace").write_bytes(FILES[A])
    api = Api(tmp_path / "cache", httpx.Response(404), httpx.Response(503))
    assert api.files.put(tmp_path / "trace", lambda: None) == A
    assert [(r.method, r.content) for r in api.requests[1:]] == [("PUT", FILES[A])] * 2
