"""The stand-in does what the other tests rely on."""

import os

import pytest
import torch

from batchgauge.host.nvml import Gpu
from harness.models import networks
from tests.cuda.standin.card import UUID


def convolve_and_select():
    torch.manual_seed(0)
    model, images = networks.conv_stack(2), torch.randn(2, 16, 4, 4)
    expected = model(images)
    found = model.cuda()(images.cuda())
    torch.testing.assert_close(found[found > 0].cpu(), expected[expected > 0])
    return str(found.device)


def mix_devices():
    torch.ones(2, device="cuda") + torch.ones(2)


def allocate(mib):
    torch.empty(mib << 20, dtype=torch.uint8, device="cuda")


def time_behind_a_spin():
    ones = torch.ones(8, 8, device="cuda")
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(1_500_000_000)
    start.record()
    (ones @ ones).relu()
    end.record()
    started_early = start.query()
    end.synchronize()
    return started_early, start.query(), start.elapsed_time(end)


def capture(synchronise):
    ones = torch.ones(8, device="cuda")
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        total = ones.sum()
        if synchronise:
            total.item()


def list_processes():
    torch.ones(1, device="cuda")
    return [process.pid == os.getpid() for process in Gpu.by_uuid(UUID).processes()]


def test_operators_give_the_cpus_values(gpu):
    assert gpu.call(convolve_and_select) == "cuda:0"


def test_mixed_devices_fail(gpu):
    with pytest.raises(RuntimeError, match="same device"):
        gpu.call(mix_devices)


def test_memory_runs_out(gpu):
    gpu.call(allocate, 60, memory_mib=64)
    with pytest.raises(torch.OutOfMemoryError):
        gpu.call(allocate, 66, memory_mib=64)


def test_events_follow_the_queue(gpu):
    assert gpu.call(time_behind_a_spin, kernel_us=1000) == (False, True, pytest.approx(2))


def test_a_capture_is_counted_and_may_not_synchronise(gpu):
    gpu.call(capture, False)
    assert gpu.card.counts.captures == 1
    with pytest.raises(RuntimeError, match="captur"):
        gpu.call(capture, True)


def test_nvml_lists_contexts_and_other_processes(gpu):
    assert gpu.call(list_processes, other_processes=1) == [True, False]


def test_an_exclusive_card_takes_one_context(gpu):
    gpu.call(allocate, 1, exclusive=True)
    with pytest.raises(RuntimeError, match="busy or unavailable"):
        gpu.call(allocate, 1, exclusive=True, other_processes=1)


def test_throttling_can_end(card):
    card.reset(throttle="sw_power_cap", throttled_readings=2)
    readings = [Gpu.by_uuid(UUID).throttle_reasons() for _ in range(3)]
    assert readings == [["sw_power_cap"], ["sw_power_cap"], []]


@pytest.mark.parametrize("mig", [False, True])
def test_a_job_runs_and_its_contexts_are_counted(gpu, tmp_path, mig):
    model = networks.trace(tmp_path / "model.pt", networks.mlp(), torch.ones(2, 8))
    outcome = gpu.run(model, networks.QUICK | {"batch_sizes": [1, 2]}, mig=mig)
    assert outcome.error is None, outcome.log
    assert outcome.statuses == [(1, "ok"), (2, "ok")]
    assert outcome.contexts >= outcome.most_contexts >= 1
