"""`batchgauge serve`: the API in this process, and a worker process for each device."""

import os
import signal
import sys
from collections.abc import Sequence
from importlib.util import find_spec

from batchgauge.errors import BatchgaugeError
from batchgauge_api.serve import run
from batchgauge_migrations import upgrade
from batchgauge_store.settings import Settings
from batchgauge_worker.devices import WorkerDevice, find_device, visible_gpus
from batchgauge_worker.pool import WorkerPool
from batchgauge_worker.settings import WorkerSettings

# Short, since Ctrl-C should be quick. An interrupted job runs again on restart.
_DRAIN_TIMEOUT_S = 5


def require_torch() -> None:
    """Check for torch now, or its absence would show only as a traceback in a job's log."""
    if find_spec("torch") is None:
        raise ModuleNotFoundError(name="torch")


def serve_all(settings: Settings, host: str, port: int, device_names: Sequence[str]) -> None:
    require_torch()
    drain_timeout_s = WorkerSettings().drain_timeout_s
    devices = [find_device(name) for name in device_names]
    devices = devices or [WorkerDevice.of(gpu) for gpu in visible_gpus()] or [find_device("cpu")]
    if "default_device" not in settings.model_fields_set and all(d.kind == "cpu" for d in devices):
        settings = settings.model_copy(update={"default_device": "cpu"})
    upgrade(settings.database)

    # BATCHGAUGE_URL is meant for clients. These workers share the API's data folder.
    environment = {k: v for k, v in os.environ.items() if k != "BATCHGAUGE_URL"} | {
        "BATCHGAUGE_DATA_DIR": str(settings.data_dir),
        "BATCHGAUGE_DRAIN_TIMEOUT_S": str(
            _DRAIN_TIMEOUT_S if drain_timeout_s is None else drain_timeout_s
        ),
    }
    names = list(dict.fromkeys("cpu" if d.kind == "cpu" else d.id for d in devices))
    # uvicorn stops on a signal and then raises it again, for these handlers.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit())
    pool = WorkerPool(names, environment, lambda: os.kill(os.getpid(), signal.SIGTERM))
    try:
        with pool:
            run(settings, host, port)
    finally:
        if pool.failed:
            raise BatchgaugeError(
                "no_worker",
                "No worker could start.",
                "The log above says why. To do without a GPU, add --device cpu.",
            )
