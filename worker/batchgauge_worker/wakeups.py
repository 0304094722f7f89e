"""The Celery worker. Its one task wakes the claim loop, so a repeated message is harmless."""

import logging
import threading
import time
from collections.abc import Callable

from batchgauge_store.queue.wakeups import WAKE_TASK, celery_app, queue_name, require_broker
from batchgauge_store.settings import Settings

log = logging.getLogger(__name__)


def listen(settings: Settings, device_id: str, wake: Callable[[], None]) -> None:
    """Consumes the device's queue on a thread that neither jobs nor shutdown ever wait for."""
    arguments = (settings, queue_name(device_id), wake)
    threading.Thread(target=_consume, args=arguments, name="celery", daemon=True).start()


def _consume(settings: Settings, queue: str, wake: Callable[[], None]) -> None:
    def wake_up() -> None:  # Celery takes only a plain function with a name.
        wake()

    reported = None
    while True:
        try:
            require_broker(settings)
            reported = None
            app = celery_app(settings)
            app.conf.task_default_queue = queue
            app.task(name=WAKE_TASK, shared=False)(wake_up)
            app.set_current()
            app.WorkController(
                hostname=f"batchgauge@{queue}",
                pool_cls="solo",
                concurrency=1,
                without_gossip=True,
                without_heartbeat=True,
                without_mingle=True,
            ).start()
        except Exception as error:  # Each transport has its own errors.
            if str(error) != reported:
                log.warning("The broker cannot be used, so the worker polls for jobs: %s", error)
            reported = str(error)
        time.sleep(2)
