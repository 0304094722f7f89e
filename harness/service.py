"""The real service as real processes on loopback, for tests and benchmarks.

    with embedded_service(folder) as service:
        httpx.get(f"{service.url}/jobs")

Keyword arguments are environment variables. Add `**STANDIN` for a child without torch.
"""

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from harness.waiting import until

ROOT = Path(__file__).parents[1]
_INSTALLED = Path(sys.executable).with_name("batchgauge")
_FROM_CHECKOUT = [sys.executable, "-P", "-c", "from batchgauge_cli.main import main; main()"]
COMMAND = [str(_INSTALLED)] if _INSTALLED.exists() else _FROM_CHECKOUT
STANDIN = {
    "BATCHGAUGE_CHILD_MODULE": "harness.children.standin",
    "BATCHGAUGE_CHILD_VARIABLES": "STANDIN_JOURNAL,STANDIN_DEVICE",
    "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.getenv("PYTHONPATH")])),
}


class Part:
    """One `batchgauge` command, which can be stopped, broken and started again."""

    def __init__(self, arguments: list[str], environment: Mapping[str, str], log: Path) -> None:
        self.arguments = arguments
        self.environment = dict(environment)
        self._log = log
        self.start()

    def start(self) -> None:
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(
                [*COMMAND, *self.arguments],
                env=self.environment,
                cwd=self._log.parent,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    @property
    def running(self) -> bool:
        return self.process.poll() is None

    @property
    def output(self) -> str:
        return self._log.read_text(errors="replace")

    def freeze(self) -> None:
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self.process.send_signal(signal.SIGCONT)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def stop(self, timeout_s: float = 60) -> int:
        """Sends SIGTERM, and returns the exit code."""
        self.thaw()
        self.process.terminate()
        try:
            return self.process.wait(timeout_s)
        finally:
            self.kill()


class Service:
    """Processes that share a data folder and settings. Leaving the block stops them all."""

    def __init__(self, folder: Path, **variables: object) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.data_dir = folder / "data"
        self.port = _free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.parts: dict[str, Part] = {}
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("BATCHGAUGE_")}
        ours = {
            "BATCHGAUGE_DATA_DIR": self.data_dir,
            "BATCHGAUGE_DEFAULT_DEVICE": "cpu",
            "BATCHGAUGE_DRAIN_TIMEOUT_S": 1,
            "CUDA_VISIBLE_DEVICES": "",
        }
        self.environment = inherited | _text(ours | variables)
        token = self.environment.get("BATCHGAUGE_ADMIN_TOKEN")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=90, trust_env=False)

    def __enter__(self) -> "Service":
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self.stop()
        self.http.close()
        if error_type is not None:
            for name, part in self.parts.items():
                print(f"--- {name} ---\n{part.output[-6000:]}", file=sys.stderr)

    def command(self, *arguments: object, **variables: object) -> subprocess.CompletedProcess[str]:
        """Runs a command to its end with the service's settings."""
        return subprocess.run(
            [*COMMAND, *map(str, arguments)],
            env=self.environment | _text(variables),
            cwd=self.folder,
            capture_output=True,
            text=True,
            check=False,
        )

    def migrate(self) -> None:
        done = self.command("migrate")
        assert done.returncode == 0, done.stderr

    def start(self, name: str, *arguments: object, **variables: object) -> Part:
        environment = self.environment | _text(variables)
        self.parts[name] = Part(list(map(str, arguments)), environment, self.folder / f"{name}.log")
        return self.parts[name]

    def start_api(self) -> Part:
        return self.start("api", "api", "--port", self.port)

    def start_worker(self, name: str, device: str = "cpu", **variables: object) -> Part:
        """Each name is a host of its own, and so has a CPU device of its own."""
        host = {"BATCHGAUGE_HOST_NAME": name, "STANDIN_DEVICE": name}
        return self.start(name, "worker", "--device", device, **host | variables)

    def wait_until_ready(self, workers: int = 1) -> None:
        def ready() -> bool:
            for name, part in self.parts.items():
                assert part.running, f"{name} ended:\n{part.output[-3000:]}"
            with suppress(httpx.TransportError):
                if self.http.get("/readyz").is_success:
                    return not workers or len(self.working()) >= workers
            return False

        until(ready, "the service to be ready", timeout_s=180)

    def working(self) -> list[dict]:
        """The workers that are alive and have started."""
        answer = self.http.get("/workers")
        listed = answer.json()["workers"] if answer.is_success else []
        return [w for w in listed if w["alive"] and w["state"] in ("idle", "busy")]

    def stop(self) -> None:
        for part in self.parts.values():
            part.thaw()
            part.process.terminate()
        for part in self.parts.values():
            with suppress(subprocess.TimeoutExpired):
                part.process.wait(30)
            part.kill()


@contextmanager
def embedded_service(folder: Path, **variables: object) -> Iterator[Service]:
    """`batchgauge serve`, with its one CPU worker ready."""
    with Service(folder, **variables) as service:
        service.start("serve", "serve", "--port", service.port)
        service.wait_until_ready()
        yield service


@contextmanager
def service_in_parts(folder: Path, workers: int = 1, **variables: object) -> Iterator[Service]:
    """`migrate`, `api`, and workers named worker-0 and on. Give the database and broker URLs."""
    with Service(folder, **variables) as service:
        service.migrate()
        service.start_api()
        for number in range(workers):
            service.start_worker(f"worker-{number}")
        service.wait_until_ready(workers)
        yield service


def _text(variables: Mapping[str, object]) -> dict[str, str]:
    return {name: str(value) for name, value in variables.items()}


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
