"""docker-compose.yml: what Compose makes of it, and its commands run as plain processes."""

import json
import subprocess
import sys

import pytest

from harness.deployment import PACKAGE
from harness.service import Service
from harness.waiting import is_asleep, until
from tests.support.compose import SECRETS, WITHOUT_GPU, Localised, compose_config, services


@pytest.mark.parametrize(
    ("variables", "workers"),
    [
        ({}, "gpu0"),
        ({"COMPOSE_PROFILES": "monitoring"}, "gpu0"),
        ({"COMPOSE_PROFILES": "4gpus,cpu"}, "gpu0 gpu1 gpu2 gpu3 cpu"),
        (WITHOUT_GPU, "cpu"),
        (WITHOUT_GPU | {"COMPOSE_PROFILES": "cpu"}, "cpu"),
    ],
)
def test_any_profile_gives_a_whole_service_that_publishes_only_its_api(variables, workers):
    found = services(**variables)
    named = {f"worker-{name}" for name in workers.split()}
    assert set(found) == {"postgres", "redis", "migrate", "api", *named}
    assert [name for name, service in found.items() if "ports" in service] == ["api"]
    assert [name for name, service in found.items() if "healthcheck" not in service] == ["migrate"]
    device = found["api"]["environment"].get("BATCHGAUGE_DEFAULT_DEVICE")
    assert device == ("cpu" if workers == "cpu" else None)
    for name in named - {"worker-cpu"}:
        [gpu] = found[name]["deploy"]["resources"]["reservations"]["devices"]
        assert gpu["device_ids"] == [name[-1]]


def test_each_kind_of_worker_gets_its_own_build_of_torch():
    older = "https://download.pytorch.org/whl/cu126"
    found = services(COMPOSE_PROFILES="cpu", TORCH_INDEX_URL=older)
    assert found["worker-gpu0"]["build"]["args"]["TORCH_INDEX_URL"] == older
    assert found["worker-cpu"]["build"]["args"]["TORCH_INDEX_URL"].endswith("/whl/cpu")


@pytest.mark.parametrize("missing", SECRETS)
def test_no_secret_has_a_default(missing):
    done = compose_config({k: v for k, v in SECRETS.items() if k != missing})
    assert (done.returncode != 0, missing in done.stderr) == (True, True)


def is_healthy(containers, name):
    program, *words = containers.health_check(name)
    command = [sys.executable if program == "python" else program, *words]
    return subprocess.run(command, env={}, capture_output=True, check=False).returncode == 0


def test_a_job_runs_through_every_part_and_its_results_outlive_them_all(
    postgres, redis_server, tmp_path
):
    # Without polling, only Celery can start a job.
    settings = {"BATCHGAUGE_POLL_INTERVAL_S": 3600, "BATCHGAUGE_DEFAULT_DEVICE": ""}
    with Service(tmp_path, **SECRETS, **settings) as service:
        paths = {"/data": service.data_dir, "/tmp/healthy": service.folder / "healthy"}
        urls = postgres.create_database(), redis_server.url()
        containers = Localised(services(**WITHOUT_GPU), service.port, *urls, paths)

        def up():
            done = service.command(
                *containers.command("migrate"), **containers.variables("migrate")
            )
            assert done.returncode == 0, done.stderr
            for name in ("api", "worker-cpu"):
                variables = containers.variables(name) | {"BATCHGAUGE_LOG_LEVEL": "debug"}
                service.start(name, *containers.command(name), **variables)
            service.wait_until_ready()
            until(lambda: all(is_healthy(containers, n) for n in service.parts), "good health")
            worker = service.parts["worker-cpu"]
            until(lambda: is_asleep(worker.output), "the worker to find the queue empty")

        def profile():
            files = {"package": (PACKAGE.name, PACKAGE.read_bytes())}
            posted = service.http.post("/jobs", files=files, data={"config": "batch_sizes: [1, 2]"})
            job = posted.raise_for_status().headers["Location"]
            assert service.http.get(job, params={"wait": 60}).json()["status"] == "succeeded"
            return job

        def answers(job):
            routes = ("", "/results", "/report", "/audit", "/logs")
            return [service.http.get(job + route).raise_for_status().text for route in routes]

        assert not is_healthy(containers, "api") and not is_healthy(containers, "worker-cpu")
        up()
        job = profile()
        before = answers(job)
        [runner] = json.loads(before[1])["models"]["torchscript-script"]["runners"].values()
        assert [point["batch_size"] for point in runner["detailed"]["0"]] == [1, 2]

        assert [part.stop() for part in service.parts.values()] == [0, 0]
        for server in (postgres, redis_server):
            server.stop()
            server.start()
        up()
        assert answers(job) == before

        # A running worker, too, must find a restarted Redis again.
        redis_server.stop()
        redis_server.start()
        profile()
