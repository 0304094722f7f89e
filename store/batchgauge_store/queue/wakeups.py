"""Celery messages that tell a worker to look for work. They carry nothing and may be lost."""

import logging
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

from celery import Celery

from batchgauge_store.errors import Unavailable, disk_errors_named
from batchgauge_store.queue.broker_url import parse_broker_url
from batchgauge_store.settings import Settings

log = logging.getLogger(__name__)

WAKE_TASK = "batchgauge.wake"

_IMPATIENT = {"socket_connect_timeout": 1, "socket_timeout": 1, "max_retries": 0}
# kombu wraps every error in one class. For each message: the cause, and the cure.
_WRONG_SETTINGS = {
    r"CERTIFICATE_VERIFY_FAILED": (
        "The broker's certificate cannot be verified",
        "Use the name that it is for, and add ?ssl_ca_certs=FILE to BATCHGAUGE_BROKER_URL for a "
        "private CA.",
    ),
    r"No such file": ("A file that the broker's URL names is missing", "Correct its path."),
    r"No master found": (
        "No Sentinel names a master",
        "Check the Sentinels, and `master_name` and `sentinel_password` in BATCHGAUGE_BROKER_URL.",
    ),
    r"(?i)password|authenticat": (
        "The broker refused the user or the password",
        "Correct them in BATCHGAUGE_BROKER_URL.",
    ),
}


def queue_name(device_id: str) -> str:
    """Each device has its own queue, so that no other worker consumes its wake-ups."""
    return "batchgauge-" + re.sub(r"[^A-Za-z0-9-]", "_", device_id)


def celery_app(settings: Settings) -> Any:
    """An app on this service's broker. A worker adds `WAKE_TASK` and consumes its own queue."""
    app = Celery("batchgauge", set_as_current=False, fixups=[])
    app.conf.update(
        task_ignore_result=True,
        task_publish_retry=False,
        broker_connection_timeout=1,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_heartbeat=0,
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        worker_redirect_stdouts=False,
    )
    if settings.broker_url:
        url, options = parse_broker_url(settings.broker_url)
        app.conf.update(broker_url=url, broker_transport_options=options)
        return app
    folder = settings.data_dir / "broker"
    with disk_errors_named("the broker"):
        folder.mkdir(parents=True, exist_ok=True)
    app.conf.broker_url = "filesystem://localhost//"
    app.conf.broker_transport = "batchgauge_store.queue.file_broker:Transport"
    app.conf.broker_transport_options = {
        "data_folder_in": str(folder),
        "data_folder_out": str(folder),
        "polling_interval": 0.05,
    }
    return app


def require_broker(settings: Settings) -> None:
    """Raises `Unavailable` with the reason why the broker cannot be used. Only for operators."""
    app = celery_app(settings)
    try:
        with app.connection_for_write(transport_options=_IMPATIENT) as connection:
            connection.ensure_connection(max_retries=0)
    except Exception as error:  # Transports raise their own errors.
        cause, cure = next(
            (words for pattern, words in _WRONG_SETTINGS.items() if re.search(pattern, str(error))),
            (
                "The broker is not answering",
                "Check that it runs, and the host, port and scheme in BATCHGAUGE_BROKER_URL.",
            ),
        )
        message = f"{cause}: {str(error).rstrip('.')}."
        raise Unavailable("broker_unavailable", message, cure) from error


class Waker:
    """Publishes on a thread of its own, so that a broker that hangs holds up no request."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="waker")
        self._lock = threading.Lock()
        self._due: set[str] = set()

    def wake(self, device_id: str) -> None:
        with self._lock:
            if device_id not in self._due:
                self._due.add(device_id)
                self._thread.submit(self._publish, device_id)

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    @cached_property
    def _app(self) -> Any:
        return celery_app(self._settings)

    def _publish(self, device_id: str) -> None:
        with self._lock:
            self._due.discard(device_id)
        try:
            # A new connection each time, because a kept one may have outlived its broker.
            with self._app.connection_for_write(transport_options=_IMPATIENT) as connection:
                self._app.send_task(WAKE_TASK, queue=queue_name(device_id), connection=connection)
        except Exception as error:  # Transports raise their own errors. Workers also poll.
            log.warning("Could not wake %s, which will find the job itself: %s", device_id, error)
