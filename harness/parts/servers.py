"""A Postgres and a Redis of the tests' own, on free loopback ports."""

import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import psutil
import psycopg
import redis

from harness.waiting import until


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


class Server:
    """Starts on entering a `with` block. In between it may be stopped and started again."""

    def __init__(self) -> None:
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="batchgauge-test-"))
        self.process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        raise NotImplementedError

    def stop(self) -> None:
        """Stop at once, as a crash would."""
        raise NotImplementedError

    def freeze(self) -> None:
        self._signal_all(signal.SIGSTOP)

    def thaw(self) -> None:
        self._signal_all(signal.SIGCONT)

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_exception: object) -> None:
        self.stop()
        shutil.rmtree(self.folder)

    def _launch(self, command: list[Any], answers: Callable[[], bool], **options: Any) -> None:
        log = self.folder / "server.log"
        with log.open("ab") as output:
            process = self.process = subprocess.Popen(
                list(map(str, command)), stdout=output, stderr=output, cwd=self.folder, **options
            )
        until(lambda: process.poll() is not None or answers(), str(command[0]))
        if process.poll() is not None:
            raise RuntimeError(f"{command[0]} ended:\n{log.read_text()}")

    def _end(self, number: signal.Signals) -> None:
        if self.process is not None:
            self.thaw()
            self.process.send_signal(number)
            self.process.wait(60)
            self.process = None

    def _signal_all(self, number: signal.Signals) -> None:
        assert self.process is not None
        if self.process.poll() is None:
            self.process.send_signal(number)
            for child in psutil.Process(self.process.pid).children():
                with suppress(psutil.NoSuchProcess):
                    child.send_signal(number)


class Postgres(Server):
    INSTALL = "Postgres is not installed (apt-get install postgresql)."

    def __init__(self, *, durable: bool = False) -> None:
        """Without `durable` it survives its own crash but not the machine's, and is quicker."""
        super().__init__()
        self._durable = durable
        self._user: dict[str, Any] = {}
        if os.geteuid() == 0:  # Postgres refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self._user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    @staticmethod
    def program() -> Path | None:
        found = shutil.which("postgres")
        debian = Path("/usr/lib/postgresql").glob("*/bin/postgres")
        return Path(found).resolve() if found else max(debian, default=None)

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://batchgauge@127.0.0.1:{self.port}/{database}"

    def create_database(self) -> str:
        """The URL of a new, empty database."""
        name = f"test_{secrets.token_hex(4)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def start(self) -> None:
        program, data = self.program(), self.folder / "data"
        assert program is not None, self.INSTALL
        if not data.exists():
            options = ["-U", "batchgauge", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync"]
            initdb = [program.with_name("initdb"), "-D", data, *options]
            subprocess.run(initdb, check=True, capture_output=True, cwd=self.folder, **self._user)
        settings = [
            "listen_addresses=127.0.0.1",
            f"unix_socket_directories={self.folder}",
            "max_connections=200",
            f"fsync={'on' if self._durable else 'off'}",
        ]
        command = [program, "-D", data, "-p", self.port, *(f"--{each}" for each in settings)]
        self._launch(command, self._answers, **self._user)

    def stop(self) -> None:
        self._end(signal.SIGQUIT)

    def _answers(self) -> bool:
        with suppress(psycopg.OperationalError), psycopg.connect(self.url(), connect_timeout=2):
            return True
        return False


class Redis(Server):
    """It keeps nothing, so it always starts empty."""

    INSTALL = "Redis is not installed (apt-get install redis-server)."

    @staticmethod
    def program() -> str | None:
        return shutil.which("redis-server")

    def url(self) -> str:
        return f"redis://127.0.0.1:{self.port}/0"

    def start(self) -> None:
        assert self.program() is not None, self.INSTALL
        command = [self.program(), "--bind", "127.0.0.1", "--port", self.port, "--save", ""]
        self._launch(command, self._answers)

    def stop(self) -> None:
        self._end(signal.SIGKILL)

    def _answers(self) -> bool:
        with suppress(redis.ConnectionError), redis.Redis.from_url(self.url()) as client:
            return bool(client.ping())
        return False
