"""A test's side of the stand-in's card: its settings, its counts, and how a process gets on it."""

import mmap
import struct
from dataclasses import dataclass
from pathlib import Path

from tests.cuda.standin.build import CUDNN, RUNTIME, TOOLKIT

UUID = "GPU-aaaaaaaa-0000-0000-0000-000000000000"
CHILD_MODULE = "tests.cuda.standin.child"
CHILD_VARIABLES = ("LD_PRELOAD", "STANDIN_CARD")
THROTTLE_REASONS = {"sw_power_cap": 0x04, "hw_slowdown": 0x08, "sw_thermal_slowdown": 0x20}

# As in card.h.
_SETTINGS = struct.Struct("8q")
_COUNTS = struct.Struct("3q")
_FILE_BYTES = 4096


@dataclass(frozen=True)
class Counts:
    contexts: int
    most_contexts: int
    """The most that were alive at once."""
    captures: int


class Card:
    def __init__(self, libraries: Path, file: Path) -> None:
        file.write_bytes(bytes(_FILE_BYTES))
        with file.open("r+b") as opened:
            self._memory = mmap.mmap(opened.fileno(), _FILE_BYTES)
        self.environment = {
            "LD_PRELOAD": f"{libraries / RUNTIME}:{libraries / CUDNN}",
            "LD_LIBRARY_PATH": str(libraries),
            "CUDA_HOME": str(libraries / TOOLKIT),
            "STANDIN_CARD": str(file),
            "CUDA_VISIBLE_DEVICES": UUID,
        }
        self.service_environment = self.environment | {
            "BATCHGAUGE_CHILD_MODULE": CHILD_MODULE,
            "BATCHGAUGE_CHILD_VARIABLES": ",".join(CHILD_VARIABLES),
        }
        self.reset()

    def reset(
        self,
        *,
        memory_mib: int = 80 * 1024,
        kernel_us: float = 5,
        exclusive: bool = False,
        prohibited: bool = False,
        mig: bool = False,
        other_processes: int = 0,
        throttle: str | None = None,
        throttled_readings: int | None = None,
    ) -> None:
        """Set the card, also for processes that are running, and zero its counts.

        NVML gives the reason `throttle` always, or for the first `throttled_readings`.
        """
        settings = _SETTINGS.pack(
            memory_mib << 20,
            round(kernel_us * 1000),
            exclusive,
            prohibited,
            mig,
            other_processes,
            THROTTLE_REASONS[throttle] if throttle else 0,
            -1 if throttled_readings is None else throttled_readings,
        )
        self._memory[: _SETTINGS.size + _COUNTS.size] = settings + bytes(_COUNTS.size)

    @property
    def counts(self) -> Counts:
        return Counts(*_COUNTS.unpack_from(self._memory, _SETTINGS.size))
