"""Every NVML call. A reading that the driver or the card does not support is None."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from batchgauge.job import GpuProcess

try:
    import pynvml
except ImportError:
    pynvml = None

# Why the clock is held down. Idling and the application clock setting are left out: the first is
# no limit, and the second is how an operator steadies a benchmark.
_THROTTLE_REASONS = {
    "sw_power_cap": "nvmlClocksThrottleReasonSwPowerCap",
    "hw_slowdown": "nvmlClocksThrottleReasonHwSlowdown",
    "sync_boost": "nvmlClocksThrottleReasonSyncBoost",
    "sw_thermal_slowdown": "nvmlClocksThrottleReasonSwThermalSlowdown",
    "hw_thermal_slowdown": "nvmlClocksThrottleReasonHwThermalSlowdown",
    "hw_power_brake_slowdown": "nvmlClocksThrottleReasonHwPowerBrakeSlowdown",
}


def _call(function: str, *arguments: object) -> Any:
    if pynvml is None:
        return None
    try:
        return getattr(pynvml, function)(*arguments)
    except pynvml.NVMLError:
        return None


def driver_version() -> str | None:
    _call("nvmlInit")
    version: str | None = _call("nvmlSystemGetDriverVersion")
    return version


def driver_cuda_version() -> tuple[int, int] | None:
    """The newest CUDA that the driver's library runs."""
    _call("nvmlInit")
    number = _call("nvmlSystemGetCudaDriverVersion_v2")
    return None if number is None else (number // 1000, number % 1000 // 10)


@dataclass(frozen=True)
class Gpu:
    """A whole GPU, or one MIG instance of it."""

    uuid: str
    name: str
    _device: Any = field(repr=False, compare=False)
    _board: Any = field(repr=False, compare=False)
    """Clocks and energy belong to the card, so a MIG instance reads its parent's."""

    @classmethod
    def all(cls) -> list[Gpu]:
        """In the order of `nvidia-smi -L`. A card in MIG mode is listed as its instances."""
        _call("nvmlInit")
        found = []
        for index in range(_call("nvmlDeviceGetCount") or 0):
            board = _call("nvmlDeviceGetHandleByIndex", index)
            if board is not None:
                found += [cls._of(device, board) for device in _instances(board)]
        return [gpu for gpu in found if gpu is not None]

    @classmethod
    def by_uuid(cls, uuid: str) -> Gpu | None:
        """Takes NVML's spelling (`GPU-...`, `MIG-...`) or torch's, which has no prefix."""
        names = (uuid, f"GPU-{uuid}", f"MIG-{uuid}")
        return next((gpu for gpu in cls.all() if gpu.uuid in names), None)

    @classmethod
    def _of(cls, device: Any, board: Any) -> Gpu | None:
        uuid = _call("nvmlDeviceGetUUID", device)
        name = _call("nvmlDeviceGetName", device) or "NVIDIA GPU"
        return cls(uuid, name, device, board) if uuid else None

    def clock_mhz(self) -> float | None:
        clock = _call("nvmlDeviceGetClockInfo", self._board, pynvml.NVML_CLOCK_SM)
        return None if clock is None else float(clock)

    def energy_joules(self) -> float | None:
        """The card's total since the driver was loaded."""
        millijoules = _call("nvmlDeviceGetTotalEnergyConsumption", self._board)
        return None if millijoules is None else millijoules / 1000

    def throttle_reasons(self) -> list[str] | None:
        mask = _call("nvmlDeviceGetCurrentClocksEventReasons", self._board)
        if mask is None:  # Older drivers know the call by its former name.
            mask = _call("nvmlDeviceGetCurrentClocksThrottleReasons", self._board)
        if mask is None:
            return None
        return [name for name, bit in _THROTTLE_REASONS.items() if mask & getattr(pynvml, bit)]

    def compute_capability(self) -> tuple[int, int] | None:
        pair: tuple[int, int] | None = _call("nvmlDeviceGetCudaComputeCapability", self._board)
        return pair

    def compute_mode(self) -> Literal["default", "exclusive", "prohibited"] | None:
        mode = _call("nvmlDeviceGetComputeMode", self._board)
        if mode is None:
            return None
        if mode == pynvml.NVML_COMPUTEMODE_DEFAULT:
            return "default"
        return "prohibited" if mode == pynvml.NVML_COMPUTEMODE_PROHIBITED else "exclusive"

    def total_memory_bytes(self) -> int | None:
        memory = _call("nvmlDeviceGetMemoryInfo", self._device)
        return None if memory is None else int(memory.total)

    def processes(self) -> list[GpuProcess] | None:
        """The processes with a compute context. In a container the pids may be the host's."""
        running = _call("nvmlDeviceGetComputeRunningProcesses", self._device)
        if running is None:
            return None
        return [GpuProcess(pid=p.pid, memory_bytes=p.usedGpuMemory) for p in running]


def _instances(board: Any) -> list[Any]:
    mig_enabled, _pending = _call("nvmlDeviceGetMigMode", board) or (0, 0)
    if not mig_enabled:
        return [board]
    slots = range(_call("nvmlDeviceGetMaxMigDeviceCount", board) or 0)
    handles = (_call("nvmlDeviceGetMigDeviceHandleByIndex", board, slot) for slot in slots)
    return [handle for handle in handles if handle is not None]
