"""Builds and runs Compose's services with buildah, on this machine's network."""

import json
import os
import signal
import subprocess
from contextlib import suppress

import psutil

from harness.service import ROOT


def buildah(*arguments):
    done = subprocess.run(["buildah", *arguments], capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    return done.stdout.strip()


def build(service):
    """The name of the image that the service's `build` section describes."""
    section = service["build"]
    image = f"localhost/batchgauge-{section['target']}"
    buildah(
        "build",
        *(f"--build-arg={k}={v}" for k, v in section["args"].items() if v is not None),
        f"--target={section['target']}",
        f"--tag={image}",
        "--volume=/etc/ssl/certs:/etc/ssl/certs:ro",
        str(ROOT),
    )
    return image


class Container:
    """One service. It runs as its image's user, with Compose's settings and no capability."""

    def __init__(self, compose, name, image, volume):
        self._compose, self._name = compose, name
        self._id = buildah("from", "--pull=never", image)
        self.root = buildah("mount", self._id)
        config = json.loads(buildah("inspect", "--type=image", image))["OCIv1"]["config"]
        self._entrypoint = config["Entrypoint"]
        service = compose.services[name]
        [mount] = service["volumes"]
        if not volume.exists():  # A new volume starts as the image's folder, with its owner.
            subprocess.run(["cp", "--archive", self.root + mount["target"], volume], check=True)
        self._run = [
            *("buildah", "run", f"--volume={volume}:{mount['target']}"),
            *(f"--cap-drop={each}" for each in service["cap_drop"]),
            *(f"--env={key}={value}" for key, value in compose.variables(name).items()),
            *(self._id, "--"),
        ]
        self._log = volume.with_name(f"{name}.log")
        self.process = None

    @property
    def output(self):
        return self._log.read_text()

    def exec(self, *command):
        return subprocess.run([*self._run, *command], capture_output=True, text=True, check=False)

    def start(self):
        command = [*self._run, *self._entrypoint, *self._compose.command(self._name)]
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def is_healthy(self):
        assert self.process.poll() is None, self.output
        return self.exec(*self._compose.health_check(self._name)).returncode == 0

    def stop(self):
        """Sends SIGTERM to the command, as an engine does, and returns its exit code."""
        with suppress(psutil.NoSuchProcess, StopIteration):
            below = psutil.Process(self.process.pid).children(recursive=True)
            os.kill(next(p.pid for p in below if p.name() == "batchgauge"), signal.SIGTERM)
        return self.process.wait(120)

    def close(self):
        if self.process and self.process.poll() is None:
            self.stop()
        buildah("rm", self._id)
