"""Chooses the checks that apply here, from what is installed and what is set."""

import os
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from pydantic import ValidationError

from batchgauge.client.client import DEFAULT_URL
from batchgauge_cli.doctor import as_client
from batchgauge_cli.doctor.finding import Finding, skipped

_SERVER_LIBRARIES = ("alembic", "celery", "psycopg", "pydantic_settings")
_WORKER_LIBRARIES = (*_SERVER_LIBRARIES, "psutil", "pynvml", "torch")


def examine(url: str | None, token: str | None, data: Path | None) -> Iterator[Finding]:
    is_worker = all(map(find_spec, _WORKER_LIBRARIES))
    url = url or _variable("URL") or _variable("PUBLIC_URL")
    token = token or _variable("TOKEN")
    if not token and url in (None, _variable("PUBLIC_URL")):  # Never to another service.
        token = _variable("ADMIN_TOKEN")
    if not url and is_worker and not find_spec("fastapi") and _variable("DATABASE_URL"):
        reason = "This worker has no BATCHGAUGE_URL, and needs none with shared storage."
        yield from skipped(reason, "service")
    else:
        yield from as_client.examine(url or DEFAULT_URL, token)
    try:
        if all(map(find_spec, _SERVER_LIBRARIES)):
            from batchgauge_cli.doctor import as_server

            yield from as_server.examine(data)
        else:
            yield from skipped("Only the client is installed.", "database", "broker", "storage")
        if is_worker:
            from batchgauge_cli.doctor import as_worker

            yield from as_worker.examine()
        else:
            yield from skipped("No worker is installed.", "driver", "sandbox")
    except ValidationError as error:
        for fault in error.errors():
            name = f"BATCHGAUGE_{str(fault['loc'][0]).upper()}"
            yield Finding(
                "settings", "fail", f"{name}: {fault['msg']}.", "Correct it, or unset it."
            )


def _variable(name: str) -> str | None:
    return os.environ.get(f"BATCHGAUGE_{name}") or None
