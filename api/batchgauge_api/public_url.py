"""Makes each request look as it did where people reach the service: at BATCHGAUGE_PUBLIC_URL."""

from collections.abc import Iterable
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Receive, Scope, Send

from batchgauge.errors import InputError
from batchgauge_store.settings import Settings


class PublicUrl:
    """Sets the scheme, the host and `root_path`, from which every link and redirect is built.

    A path may come with the prefix or without it. So a proxy may strip it or not, and health
    checks and workers that call the API directly need not know it.
    """

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._settings = settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and self._settings.public_url:
            scheme, host, prefix, _, _ = urlsplit(self._settings.public_url)
            path = without_prefix(scope["path"], prefix)
            scope.update(scheme=scheme, root_path=prefix, path=prefix + path)
            MutableHeaders(scope=scope)["host"] = host
        await self._app(scope, receive, send)


def without_prefix(path: str, prefix: str) -> str:
    return (path.removeprefix(prefix) or "/") if f"{path}/".startswith(f"{prefix}/") else path


def check_prefix(prefix: str, routes: Iterable[str]) -> None:
    """Under the prefix /jobs, the path /jobs would be both the queue's page and the listing."""
    first = prefix.split("/")[1]
    if any(route.split("/")[1] == first for route in routes):
        raise InputError(
            "invalid_prefix",
            f"The path of BATCHGAUGE_PUBLIC_URL starts with /{first}, as the service's own do.",
            "Choose another prefix, such as /batchgauge.",
        )
