"""docker-compose.yml: what Compose makes of it, and its commands run as plain processes."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest
import yaml

from harness.deployment import PACKAGE
from harness.service import ROOT, Service
from harness.waiting import is_asleep, until

COMPOSE_FILE = ROOT / "docker-compose.yml"
SERVICES = yaml.safe_load(COMPOSE_FILE.read_text())["services"]
SECRETS = {"BATCHGAUGE_ADMIN_TOKEN": "a" * 32, "POSTGRES_PASSWORD": "b", "REDIS_PASSWORD": "c"}


def compose_config(*options, secrets=SECRETS):
    program = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    if not shutil.which(program[0]):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Docker Compose is not installed.")
    return subprocess.run(
        [
            *program,
            "-f",
            COMPOSE_FILE,
            "--env-file",
            os.devnull,
            *options,
            "config",
            "--format=json",
        ],
        env={"PATH": os.environ["PATH"], "HOME": os.environ.get("HOME", "/"), **secrets},
        capture_output=True,
        text=True,
        check=False,
    )


@pytest.mark.parametrize(
    ("options", "api", "gpus"),
    [([], "api", 1), (["--profile", "4gpus"], "api", 4), (["--profile", "cpu"], "api-cpu", 0)],
)
def test_each_profile_is_a_whole_service_that_publishes_only_its_api(options, api, gpus):
    services = json.loads(compose_config(*options).stdout)["services"]
    workers = [f"worker-gpu{number}" for number in range(gpus)] or ["worker-cpu"]
    assert set(services) == {"postgres", "redis", "migrate", api, *workers}
    assert [name for name, service in services.items() if "ports" in service] == [api]
    assert [name for name, service in services.items() if "healthcheck" not in service] == [
        "migrate"
    ]
    for number in range(gpus):
        [gpu] = services[f"worker-gpu{number}"]["deploy"]["resources"]["reservations"]["devices"]
        assert gpu["device_ids"] == [str(number)]


@pytest.mark.parametrize("missing", SECRETS)
def test_no_secret_has_a_default(missing):
    done = compose_config(secrets={k: v for k, v in SECRETS.items() if k != missing})
    assert (done.returncode != 0, missing in done.stderr) == (True, True)


class Containers:
    """Compose's commands and settings, with this machine's addresses in place of the network's."""

    def __init__(self, service, database_url, broker_url):
        self._service = service
        self._urls = {"postgresql": database_url, "redis": broker_url}

    def command(self, name):
        return [self._local(word) for word in SERVICES[name]["command"]]

    def variables(self, name):
        return {key: self._local(value) for key, value in SERVICES[name]["environment"].items()}

    def is_healthy(self, name):
        kind, *words = map(self._local, SERVICES[name]["healthcheck"]["test"])
        command = ["sh", "-c", *words] if kind == "CMD-SHELL" else [sys.executable, *words[1:]]
        return subprocess.run(command, env={}, capture_output=True, check=False).returncode == 0

    def _local(self, text):
        if (scheme := text.partition("://")[0]) in self._urls:
            return self._urls[scheme]
        text = re.sub(r"\$\{(\w+):[?-](.*?)\}", lambda m: SECRETS.get(m[1], m[2]), text)
        local = {
            "0.0.0.0": "127.0.0.1",
            "8000": self._service.port,
            "/data": self._service.data_dir,
            "/tmp/healthy": self._service.folder / "healthy",
        }
        return re.sub("|".join(map(re.escape, local)), lambda m: str(local[m[0]]), text)


def test_a_job_runs_through_every_part_and_its_results_outlive_them_all(
    postgres, redis_server, tmp_path
):
    # Without polling, only Celery can start a job.
    settings = {"BATCHGAUGE_POLL_INTERVAL_S": 3600, "BATCHGAUGE_DEFAULT_DEVICE": ""}
    with Service(tmp_path, **SECRETS, **settings) as service:
        containers = Containers(service, postgres.create_database(), redis_server.url())

        def up():
            done = service.command(
                *containers.command("migrate"), **containers.variables("migrate")
            )
            assert done.returncode == 0, done.stderr
            for name in ("api-cpu", "worker-cpu"):
                variables = containers.variables(name) | {"BATCHGAUGE_LOG_LEVEL": "debug"}
                service.start(name, *containers.command(name), **variables)
            service.wait_until_ready()
            until(lambda: all(map(containers.is_healthy, service.parts)), "the health checks")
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

        assert not containers.is_healthy("api-cpu") and not containers.is_healthy("worker-cpu")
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
