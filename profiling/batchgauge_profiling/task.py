"""What every step of one job needs to know."""

import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from batchgauge.config.schema import Config
from batchgauge.limits import Limits
from batchgauge.packages.contents import Package
from batchgauge_profiling.system.devices import Device, open_device


@dataclass(frozen=True)
class UploadedPackage:
    """An uploaded file, and what it holds."""

    path: Path
    sha256: str
    package: Package


@dataclass(frozen=True)
class Task:
    config: Config
    samples: list[Path]
    scratch: Path
    device_id: str
    limits: Limits
    dataset: list[Path] = field(default_factory=list)
    started: float = field(default_factory=time.monotonic)

    @property
    def deadline(self) -> float:
        return self.started + self.config.timeout_s

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def open_device(self) -> Device:
        """Only in a fork."""
        return open_device(self.config.target_device, self.device_id, self.config.threads)
