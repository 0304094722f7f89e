"""What Compose makes of the project's Compose files."""

import json
import os
import re
import shutil
import subprocess

import pytest

from harness.service import ROOT

SECRETS = {"BATCHGAUGE_ADMIN_TOKEN": "a" * 32, "POSTGRES_PASSWORD": "b", "REDIS_PASSWORD": "c"}
WITHOUT_GPU = {"COMPOSE_FILE": "docker-compose.yml:docker-compose.cpu.yml"}


def compose_config(variables):
    program = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    if not shutil.which(program[0]):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Docker Compose is not installed.")
    return subprocess.run(
        [*program, "--env-file", os.devnull, "config", "--format=json"],
        cwd=ROOT,
        env={"PATH": os.environ["PATH"], "HOME": os.environ.get("HOME", "/"), **variables},
        capture_output=True,
        text=True,
        check=False,
    )


def services(**variables):
    """Those that `docker compose up` would start, with these lines in .env."""
    done = compose_config(SECRETS | variables)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["services"]


class Localised:
    """Compose's commands and settings, with this machine's addresses in place of the network's."""

    def __init__(self, services, port, database_url, broker_url, paths=None):
        self.services = services
        self._urls = {"postgresql": database_url, "redis": broker_url}
        self._words = {"0.0.0.0": "127.0.0.1", "8000": port, **(paths or {})}

    def command(self, name):
        return [self._local(word) for word in self.services[name]["command"]]

    def variables(self, name):
        given = self.services[name]["environment"].items()
        return {key: self._local(value) for key, value in given if value is not None}

    def health_check(self, name):
        kind, *words = map(self._local, self.services[name]["healthcheck"]["test"])
        return ["sh", "-c", *words] if kind == "CMD-SHELL" else words

    def _local(self, text):
        if (scheme := text.partition("://")[0]) in self._urls:
            return self._urls[scheme]
        return re.sub("|".join(map(re.escape, self._words)), lambda m: str(self._words[m[0]]), text)
