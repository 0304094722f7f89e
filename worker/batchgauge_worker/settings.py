"""The settings that only a worker reads. Each is BATCHGAUGE_ and its name in capitals."""

import socket
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from batchgauge.limits import GIB
from batchgauge_worker.launcher.supervisor import ChildOptions
from batchgauge_worker.sandbox import Mode


def _split(value: object) -> object:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return value


class WorkerSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="BATCHGAUGE_", env_ignore_empty=True)

    host_name: str = Field(default_factory=socket.gethostname, max_length=100)
    lock_dir: Path | None = None
    health_file: Path | None = None
    poll_interval_s: PositiveFloat = 2
    drain_timeout_s: NonNegativeFloat | None = None
    gpu_wait_s: NonNegativeFloat = 60

    max_cache_bytes: PositiveInt = 50 * GIB
    transfer_timeout_s: PositiveFloat = 300

    sandbox: Mode = "auto"
    max_job_memory_bytes: PositiveInt | None = None
    max_job_disk_bytes: PositiveInt = ChildOptions.max_disk_bytes
    child_module: str = ChildOptions.module
    child_variables: Annotated[list[str], NoDecode, BeforeValidator(_split)] = []
    child_readable: Annotated[list[Path], NoDecode, BeforeValidator(_split)] = []
