"""What the API and the workers both need: valid settings, the database, the broker and storage."""

from collections.abc import Callable, Iterator
from pathlib import Path

from batchgauge.errors import BatchgaugeError
from batchgauge_cli.doctor.finding import Finding, skipped
from batchgauge_migrations import require_current
from batchgauge_store import checks
from batchgauge_store.settings import Settings
from batchgauge_store.store import Store

CHECKS = ("database", "broker", "storage")


def examine(data: Path | None) -> Iterator[Finding]:
    settings = Settings(data_dir=data) if data else Settings()
    # A Store would make the folder, in which a later command would find an empty service.
    if settings.database_url is None and not settings.data_dir.is_dir():
        absent = f"There is no data folder at {settings.data_dir}"
        if "data_dir" in settings.model_fields_set:
            cure = "Name the service's folder, or make a new one with `batchgauge migrate`."
            yield Finding("database", "fail", f"{absent}.", cure)
            yield from skipped("It needs the data folder.", *CHECKS[1:])
        else:
            yield from skipped(f"{absent}, and no BATCHGAUGE_DATABASE_URL.", *CHECKS)
        return
    try:
        store = Store(settings)
    except BatchgaugeError as error:
        yield from skipped("It needs storage.", *CHECKS[:2])
        yield Finding.of_error("storage", error)
        return
    with store:
        yield _attempt("database", _check_database, store)
        yield _attempt("broker", checks.check_broker, store)
        yield _attempt("storage", checks.check_storage, store)


def _check_database(store: Store) -> str:
    description = checks.check_database(store)
    require_current(store.database)
    return description


def _attempt(name: str, check: Callable[[Store], str], store: Store) -> Finding:
    try:
        return Finding(name, "ok", f"{check(store).rstrip('.')}.")
    except BatchgaugeError as error:
        return Finding.of_error(name, error)
