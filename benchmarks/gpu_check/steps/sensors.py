"""NVML's clock, energy and throttling reach a point, from inside the sandbox."""

from benchmarks.gpu_check.models import millisecond_model
from benchmarks.gpu_check.rig import Rig

SECONDS = 14


def run(rig: Rig) -> None:
    rig.require_gpu()
    model = millisecond_model(rig)
    (point,) = rig.profile(model.path, model.config | {"nvtx": True}).points
    rig.expect(100 < (point.avg_gpu_clock or 0) < 5000, f"The clock is {point.avg_gpu_clock} MHz")
    rig.expect(point.throttling is not None, f"Throttling reads {point.throttling}")
    rig.expect(not point.shared_device, "The job had the GPU to itself")
    watts = 1000 * (point.energy_joules or 0) / point.avg_latency
    rig.record(clock_mhz=point.avg_gpu_clock, watts=watts)
    rig.expect(5 < watts < 2000, f"A call's energy amounts to {watts:.0f} W")
