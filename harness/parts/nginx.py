"""A real nginx on a free loopback port, with the config that the project ships.

with Nginx([first_api_port, second_api_port], prefix="/perf", tls=True) as proxy:
    # Give the APIs BATCHGAUGE_PUBLIC_URL=proxy.url. They may start before or after nginx.
    httpx.get(f"{proxy.url}/jobs", verify=proxy.trust())
"""

import os
import shutil
import signal
import socket
import ssl
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from harness.parts.servers import Server
from harness.service import ROOT

SHIPPED = ROOT / "examples/nginx.conf"

# What a distribution's nginx.conf does, in one process and one folder.
_MAIN = """
daemon off;
master_process off;
pid nginx.pid;
error_log stderr;
events {{ worker_connections 1000; }}
http {{
    access_log off;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    scgi_temp_path scgi;
    uwsgi_temp_path uwsgi;
    {site}
}}
"""


class Nginx(Server):
    INSTALL = "nginx is not installed (apt-get install nginx)."

    def __init__(self, api_ports: Sequence[int], *, prefix: str = "", tls: bool = False) -> None:
        """With `tls` its certificate is for `localhost`, from the private CA in `ca_file`."""
        super().__init__()
        self.api_ports = list(api_ports)
        self.prefix = prefix
        self.tls = tls
        self.ca_file = self.folder / "ca.pem"

    @staticmethod
    def program() -> str | None:
        return shutil.which("nginx", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")

    @property
    def url(self) -> str:
        origin = "https://localhost" if self.tls else "http://127.0.0.1"
        return f"{origin}:{self.port}{self.prefix}"

    def trust(self) -> ssl.SSLContext:
        return ssl.create_default_context(cafile=self.ca_file if self.tls else None)

    def site(self) -> str:
        """The shipped config, with only the edits that its comments ask of an operator."""
        upstream = "server 127.0.0.1:8000 fail_timeout=2s;"
        certificate = "ssl_certificate /etc/ssl/batchgauge/fullchain.pem;"
        key = "ssl_certificate_key /etc/ssl/batchgauge/key.pem;"
        edits = {
            upstream: "\n".join(upstream.replace("8000", str(port)) for port in self.api_ports),
            "listen 443 ssl;": f"listen 127.0.0.1:{self.port}{' ssl' if self.tls else ''};",
            certificate: "ssl_certificate localhost.pem;" if self.tls else "",
            key: "ssl_certificate_key localhost.key;" if self.tls else "",
            "location / {": f"location {self.prefix}/ {{",
        }
        text = SHIPPED.read_text()
        for old, new in edits.items():
            assert text.count(old) == 1, f"{SHIPPED} no longer has `{old}`."
            text = text.replace(old, new)
        return text

    def start(self) -> None:
        assert self.program() is not None, self.INSTALL
        if self.tls and not self.ca_file.exists():
            make_certificates(self.folder)
        config = self.folder / "nginx.conf"
        config.write_text(_MAIN.format(site=self.site()))
        command = [self.program(), "-e", "stderr", "-p", self.folder, "-c", config]
        self._launch(command, self._answers)

    def stop(self) -> None:
        self._end(signal.SIGKILL)

    def _answers(self) -> bool:
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), timeout=2):
            return True
        return False


class PlainNginx(Nginx):
    """A bare `proxy_pass`, which strips the prefix, with nginx's defaults but for `directives`."""

    def __init__(self, api_port: int, *, prefix: str = "", directives: str = "") -> None:
        super().__init__([api_port], prefix=prefix)
        self._directives = directives

    def site(self) -> str:
        passing = f"proxy_pass http://127.0.0.1:{self.api_ports[0]}/; {self._directives}"
        return f"server {{ listen 127.0.0.1:{self.port}; location {self.prefix}/ {{ {passing} }} }}"


def make_certificates(folder: Path) -> None:
    def issue(name: str, *options: str) -> None:
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        files = ["-keyout", f"{name}.key", "-out", f"{name}.pem", "-subj", f"/CN={name}"]
        command = ["openssl", "req", "-x509", "-days", "2", *key, *files, *options]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    issue("ca", "-addext", "keyUsage=critical,keyCertSign")
    issue(
        "localhost",
        *("-CA", "ca.pem", "-CAkey", "ca.key"),
        *("-addext", "subjectAltName=DNS:localhost", "-addext", "basicConstraints=CA:FALSE"),
    )
