"""Runs the API under uvicorn."""

import gc
import logging
import socket

import uvicorn

from batchgauge.errors import BatchgaugeError
from batchgauge_api.app import create_app
from batchgauge_api.security.origin_check import is_loopback
from batchgauge_store import tokens
from batchgauge_store.settings import Settings

log = logging.getLogger(__name__)


class Server(uvicorn.Server):
    def __init__(self, settings: Settings) -> None:
        self.app = create_app(settings)
        super().__init__(
            uvicorn.Config(
                self.app,
                log_config=None,
                access_log=settings.log_level == "debug",
                server_header=False,
                # Longer than clients keep a connection, so that none is closed as it is reused.
                timeout_keep_alive=75,
                timeout_graceful_shutdown=10,
            )
        )

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self.app.state.watcher.close()
        await super().shutdown(sockets)


def run(settings: Settings, host: str, port: int) -> None:
    """Serve until SIGTERM or SIGINT."""
    server = Server(settings)
    with server.app.state.store as store:
        if not is_loopback(host) and not tokens.in_use(store):
            raise BatchgaugeError(
                "tokens_required",
                f"Without tokens the service listens on loopback only, not on {host}: "
                "anyone who reaches it can run programs here.",
                "Run `batchgauge token create` or set BATCHGAUGE_ADMIN_TOKEN first.",
            )
        proxied = settings.allow_proxy_without_tokens or settings.public_url
        if proxied and not tokens.in_use(store):
            log.warning("There are no tokens, so whoever reaches the service is an admin.")
        with listen(host, port) as listener:
            shown = f"[{host}]" if ":" in host else host
            log.info("Listening on http://%s:%d", shown, listener.getsockname()[1])
            # Or each full collection walks all that was imported, and delays an answer by 0.1 s.
            gc.freeze()
            server.run([listener])


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise BatchgaugeError(
            "cannot_listen",
            f"Cannot listen on {host}, port {port}: {error.strerror}.",
            "Stop what uses it, or give another --host or --port.",
        ) from error
    # Connections inherit this. Without it each answer waits 40 ms between its head and its body.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
