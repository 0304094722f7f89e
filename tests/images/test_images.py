"""The images, built and run as Compose describes them. scripts/test-images runs this."""

import os
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace

import pytest

import batchgauge
from harness.parts.servers import free_port
from harness.waiting import until
from tests.images.containers import Container, build
from tests.support.compose import SECRETS, WITHOUT_GPU, Localised, services
from tests.support.whole_jobs import run_a_job_of_each_kind

TOKEN = SECRETS["BATCHGAUGE_ADMIN_TOKEN"]


@pytest.fixture(scope="module")
def up(postgres, redis_server):
    given = {name: os.environ.get(name, "") for name in ("BASE_IMAGE", "TORCH_CPU_INDEX_URL")}
    port = free_port()
    described = services(**WITHOUT_GPU, **given)
    compose = Localised(described, port, postgres.create_database(), redis_server.url())
    assert described["migrate"]["build"] == described["api"]["build"]
    images = {name: build(described[name]) for name in ("api", "worker-cpu")}
    with ExitStack() as stack:
        volume = Path(stack.enter_context(tempfile.TemporaryDirectory()), "data")
        migrate, api, worker = (
            stack.enter_context(closing(Container(compose, name, image, volume)))
            for name, image in {"migrate": images["api"], **images}.items()
        )
        migrate.start()
        assert migrate.process.wait() == 0, migrate.output
        api.start()
        worker.start()
        until(lambda: api.is_healthy() and worker.is_healthy(), "the health checks", 600)
        yield SimpleNamespace(url=f"http://127.0.0.1:{port}", api=api, worker=worker)
        assert [worker.stop(), api.stop()] == [0, 0]


def test_jobs_run_through_both_images(up, tmp_path):
    with batchgauge.Client(up.url, TOKEN) as client:
        run_a_job_of_each_kind(client, tmp_path)


def test_both_run_as_their_own_user(up):
    assert [part.exec("id", "-u").stdout for part in (up.api, up.worker)] == ["10001\n"] * 2


def test_the_api_has_no_torch_and_the_cpu_worker_no_cuda(up):
    def packages(part):
        listed = part.exec("pip", "list", "--format=freeze").stdout.lower().split()
        return {line.partition("==")[0] for line in listed}

    api, worker = packages(up.api), packages(up.worker)
    assert {"fastapi", "obstore"} <= api and "torch" not in api
    assert {"torch", "obstore"} <= worker
    assert {name for name in worker if name.startswith(("nvidia", "cuda"))} == {"nvidia-ml-py"}


def test_doctor_finds_nothing_wrong_in_either(up):
    for part, line in ((up.api, "storage"), (up.worker, "sandbox")):
        done = part.exec("batchgauge", "doctor", "--url", up.url, "--token", TOKEN)
        assert done.returncode == 0, done.stdout + done.stderr
        outcomes = {words[1]: words[0] for words in map(str.split, done.stdout.splitlines())}
        assert outcomes[line] in ("ok", "warn"), done.stdout
