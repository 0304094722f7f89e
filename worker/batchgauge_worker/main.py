"""The worker's entry point: set-up, signal handling and shutdown."""

import logging
import os
import secrets
import signal
import tempfile
import threading
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import tenacity

from batchgauge.client.connection import Connection
from batchgauge_migrations import require_current
from batchgauge_store.db.urls import parse_url
from batchgauge_store.errors import Unavailable, disk_errors_named
from batchgauge_store.queue.maintenance import run_maintenance
from batchgauge_store.queue.workers import WorkerStatus
from batchgauge_store.settings import Settings
from batchgauge_store.store import Store
from batchgauge_worker import wakeups
from batchgauge_worker.attempt.transfers import Artifacts, Cache, FromStorage, ThroughApi
from batchgauge_worker.claim_loop import ClaimLoop
from batchgauge_worker.devices import WorkerDevice, check_compute_mode, find_device
from batchgauge_worker.heartbeat import Heartbeat
from batchgauge_worker.launcher.folders import own_folder
from batchgauge_worker.launcher.supervisor import ChildOptions, Supervisor
from batchgauge_worker.settings import WorkerSettings
from batchgauge_worker.shutdown import Shutdown

log = logging.getLogger(__name__)


def run(device_name: str, settings: Settings, *, until_stdin_closes: bool = False) -> None:
    """Serves one device until SIGTERM or SIGINT, and then finishes the running job."""
    own = WorkerSettings()
    device = find_device(device_name, own.host_name)
    check_compute_mode(device)
    shutdown = Shutdown(own.drain_timeout_s)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: shutdown.request())
    if until_stdin_closes:
        threading.Thread(target=_follow_stdin, args=[shutdown], daemon=True).start()
    status = WorkerStatus(
        id=secrets.token_hex(6),
        host=own.host_name,
        device_kind=device.kind,
        device_id=device.id,
        device_name=device.name,
        memory_bytes=device.memory_bytes,
    )
    with disk_errors_named("the worker's files"):
        settings.data_dir.mkdir(parents=True, exist_ok=True, mode=0o700)
    with ExitStack() as stack:
        store = stack.enter_context(Store(settings))
        _wait_for_store(store, shutdown)
        with disk_errors_named("the worker's files"):
            folder = stack.enter_context(own_folder(settings.data_dir / "work"))
        supervisor = Supervisor(device, folder, _child_options(settings, own))
        stack.callback(supervisor.close)
        heartbeat = stack.enter_context(Heartbeat(store, status, shutdown, own.health_file))
        stack.enter_context(run_maintenance(store))
        wakeups.listen(settings, device.id, shutdown.wake)
        artifacts = _artifacts(stack, store, own, device)
        lock_dir = own.lock_dir or _default_lock_dir(device, settings)
        ClaimLoop(store, own, status, supervisor, artifacts, heartbeat, shutdown, lock_dir).run()
    log.info("The worker has stopped.", extra={"device_id": device.id})


def _follow_stdin(shutdown: Shutdown) -> None:
    while os.read(0, 1024):
        pass
    shutdown.request(at_once=True)


def _wait_for_store(store: Store, shutdown: Shutdown) -> None:
    """A worker with wrong settings claims nothing, or it would use up the jobs' attempts."""

    def require_usable() -> None:
        require_current(store.database)
        if store.bucket and store.settings.url is None:
            store.bucket.require_reachable()

    def warn(state: tenacity.RetryCallState) -> None:
        log.warning("The worker is waiting. %s", state.outcome and state.outcome.exception())

    tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(Unavailable),
        stop=lambda _: shutdown.requested,
        wait=tenacity.wait_fixed(2),
        before_sleep=warn,
        sleep=shutdown.sleep,
        retry_error_callback=lambda _: None,
    )(require_usable)


def _child_options(settings: Settings, own: WorkerSettings) -> ChildOptions:
    hidden = [settings.data_dir]
    if (url := parse_url(settings.database)).get_backend_name() == "sqlite":
        hidden += [Path(f"{url.database}{suffix}") for suffix in ("", "-wal", "-shm")]
    return ChildOptions(
        module=own.child_module,
        sandbox=own.sandbox,
        limits=settings.limits,
        max_memory_bytes=own.max_job_memory_bytes,
        max_disk_bytes=own.max_job_disk_bytes,
        variables=own.child_variables,
        readable=own.child_readable,
        hidden=hidden,
    )


def _artifacts(
    stack: ExitStack, store: Store, own: WorkerSettings, device: WorkerDevice
) -> Artifacts:
    url, token = store.settings.url, store.settings.token
    cache = store.settings.data_dir / "cache" / device.filename
    if url is None:
        return FromStorage(store, Cache(cache, own.max_cache_bytes) if store.bucket else None)
    secret = token.get_secret_value() if token else None
    connection = Connection(url, secret, None, own.transfer_timeout_s, partial(log.warning, "%s"))
    stack.callback(connection.close)
    return ThroughApi(connection, cache, max_cache_bytes=own.max_cache_bytes)


def _default_lock_dir(device: WorkerDevice, settings: Settings) -> Path:
    # Two services on one host share its GPUs, whatever their data folders.
    if device.kind == "cuda":
        return Path(tempfile.gettempdir())
    return settings.data_dir / "locks"
