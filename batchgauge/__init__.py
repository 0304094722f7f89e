"""The types that all parts of batchgauge share, and its Python client."""

from importlib import import_module
from typing import TYPE_CHECKING

from batchgauge.errors import BatchgaugeError, InputError, ServiceError, UnreachableError

__all__ = [
    "BatchgaugeError",
    "Client",
    "InputError",
    "RemoteJob",
    "ServiceError",
    "UnreachableError",
]

if TYPE_CHECKING:
    from batchgauge.client import Client, RemoteJob
else:
    # Imported on first use: httpx and pydantic would triple the time that `--help` takes.
    def __getattr__(name: str) -> object:
        if name not in ("Client", "RemoteJob"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.client"), name)
