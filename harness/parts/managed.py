"""What teams rent, on free loopback ports: a pooler, S3 storage, Sentinel and Redis with TLS."""

import json
import os
import select
import shutil
import signal
import socket
import socketserver
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from harness.parts.nginx import make_certificates
from harness.parts.servers import Postgres, Redis, Server, free_port
from harness.service import ROOT


def _which(name: str) -> str | None:
    folders = [os.environ["PATH"], "/usr/sbin", str(ROOT / ".tools/bin")]
    return shutil.which(name, path=os.pathsep.join(folders))


def _listens(port: int) -> bool:
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=2):
        return True
    return False


class PgBouncer(Server):
    """In transaction mode. It hands out its server connections in turn, as a busy one would."""

    INSTALL = "PgBouncer is not installed (apt-get install pgbouncer)."

    def __init__(self, postgres: Postgres) -> None:
        super().__init__()
        self._postgres = postgres
        self.folder.chmod(0o755)

    @staticmethod
    def program() -> str | None:
        return _which("pgbouncer")

    def before(self, direct_url: str) -> str:
        """The URL of the same database through the pooler."""
        return direct_url.replace(f":{self._postgres.port}/", f":{self.port}/")

    def start(self) -> None:
        assert self.program() is not None, self.INSTALL
        (self.folder / "users.txt").write_text('"batchgauge" ""\n')
        lines = [
            "[databases]",
            f"* = host=127.0.0.1 port={self._postgres.port}",
            "[pgbouncer]",
            "listen_addr = 127.0.0.1",
            f"listen_port = {self.port}",
            "unix_socket_dir =",
            "auth_type = trust",
            "auth_file = users.txt",
            "pool_mode = transaction",
            "server_round_robin = 1",
            "server_login_retry = 1",
            "query_wait_timeout = 10",
        ]
        (self.folder / "pgbouncer.ini").write_text("\n".join([*lines, ""]))
        user = ["--user", "nobody"] if os.geteuid() == 0 else []  # It refuses to run as root.
        self._launch([self.program(), *user, "pgbouncer.ini"], lambda: _listens(self.port))

    def stop(self) -> None:
        self._end(signal.SIGKILL)


class S3(Server):
    """SeaweedFS, with one bucket. It keeps its objects when it is killed."""

    INSTALL = "SeaweedFS is not installed (scripts/install-test-tools)."
    BUCKET = "models"

    def __init__(self) -> None:
        super().__init__()
        self._ports = {"s3.port": self.port}
        for option in ("master.port", "volume.port", "filer.port", "s3.port"):
            for name in (option, f"{option}.grpc"):
                while name not in self._ports:
                    if (port := free_port()) not in self._ports.values():
                        self._ports[name] = port

    @staticmethod
    def program() -> str | None:
        return _which("weed")

    def variables(self, prefix: str = "service") -> dict[str, str]:
        """Always use these together: without keys, obstore asks the cloud's metadata service."""
        return {
            "BATCHGAUGE_STORAGE_URL": f"s3://{self.BUCKET}/{prefix}",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_ACCESS_KEY_ID": "batchgauge",
            "AWS_SECRET_ACCESS_KEY": "test-secret",
            "AWS_REGION": "us-east-1",
        }

    def objects(self, prefix: str = "service") -> list[str]:
        listing = self._filer("GET", f"{prefix}/?limit=100000")
        entries = listing.json()["Entries"] if listing.is_success else None
        return sorted(Path(entry["FullPath"]).name for entry in entries or [])

    def start(self) -> None:
        assert self.program() is not None, self.INSTALL
        keys = {"accessKey": "batchgauge", "secretKey": "test-secret"}
        user = {"name": "batchgauge", "credentials": [keys], "actions": ["Read", "Write", "List"]}
        (self.folder / "s3.json").write_text(json.dumps({"identities": [user]}))
        options = self._ports | {
            "dir": self.folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.peers": "none",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 64,
            "filer.localSocket": self.folder / "filer.sock",
            "s3.localSocket": self.folder / "s3.sock",
            "s3.config": "s3.json",
            "s3.port.iceberg": 0,
        }
        command = [self.program(), "server", "-s3", *(f"-{k}={v}" for k, v in options.items())]
        self._launch(command, self._answers, stdin=subprocess.DEVNULL)

    def stop(self) -> None:
        self._end(signal.SIGKILL)

    def _filer(self, method: str, path: str, **options: object) -> httpx.Response:
        url = f"http://127.0.0.1:{self._ports['filer.port']}/buckets/{self.BUCKET}/{path}"
        headers = {"Accept": "application/json"}
        return httpx.request(method, url, headers=headers, trust_env=False, **options)

    def _answers(self) -> bool:
        """The first write also makes the bucket."""
        with suppress(httpx.TransportError):
            return _listens(self.port) and self._filer("PUT", "ready", content=b"1").is_success
        return False


class Sentinel(Redis):
    """Watches one Redis under the name `main`, and has a password of its own."""

    def __init__(self, master: Redis) -> None:
        super().__init__()
        self._master = master

    def url(self) -> str:
        return f"sentinel://127.0.0.1:{self.port}/0?master_name=main&sentinel_password=watch"

    def start(self) -> None:
        lines = [
            "bind 127.0.0.1",
            f"port {self.port}",
            "requirepass watch",
            f"sentinel monitor main 127.0.0.1 {self._master.port} 1",
        ]
        (self.folder / "sentinel.conf").write_text("\n".join([*lines, ""]))
        self._launch([self.program(), "sentinel.conf", "--sentinel"], lambda: _listens(self.port))


class TlsRedis(Redis):
    """Its certificate is for `localhost`, from the private CA in `ca_file`."""

    def __init__(self) -> None:
        super().__init__()
        self.ca_file = self.folder / "ca.pem"
        make_certificates(self.folder)

    def url(self) -> str:
        return f"rediss://localhost:{self.port}/0"

    def start(self) -> None:
        options = {
            "bind": "127.0.0.1",
            "port": 0,
            "tls-port": self.port,
            "tls-cert-file": "localhost.pem",
            "tls-key-file": "localhost.key",
            "tls-auth-clients": "no",
            "save": "",
        }
        arguments = [word for key, value in options.items() for word in (f"--{key}", value)]
        self._launch([self.program(), *arguments], lambda: _listens(self.port))


class Relay(socketserver.ThreadingTCPServer):
    """Passes connections on to a loopback port. Cutting it is an outage that ends at once."""

    daemon_threads = True

    def __init__(self, target_port: int) -> None:
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.port = self.server_address[1]
        self._target_port = target_port
        self._is_cut = False
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    @contextmanager
    def cut(self) -> Iterator[None]:
        self._is_cut = True
        try:
            yield
        finally:
            self._is_cut = False

    def finish_request(self, client: socket.socket, _address: object) -> None:
        target = ("127.0.0.1", self._target_port)
        with suppress(OSError), socket.create_connection(target) as server:
            while True:
                for source in select.select([client, server], [], [])[0]:
                    if not (data := source.recv(1 << 16)) or self._is_cut:
                        return
                    (server if source is client else client).sendall(data)

    def __exit__(self, *_exception: object) -> None:
        self.shutdown()
        self.server_close()
