import os
import re
import subprocess
import sys

import pynvml
import pytest

from batchgauge.errors import InputError
from batchgauge.host.nvml import Gpu, driver_version
from batchgauge.job import GpuProcess
from batchgauge_worker.devices import device_lock, find_device, visible_gpus
from batchgauge_worker.launcher.child_process import WorkerError
from batchgauge_worker.launcher.supervisor import Supervisor
from batchgauge_worker.torch_build import TorchBuild
from tests.support.nvml import BARE, FULL, LARGE_INSTANCE, SMALL_INSTANCE, build_nvml, loaded_nvml


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return build_nvml(tmp_path_factory.mktemp("nvml"))


@pytest.fixture
def nvml(library, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with loaded_nvml(library):
        yield


def test_readings_come_in_our_units(nvml):
    gpu = Gpu.by_uuid(FULL)
    assert (gpu.name, driver_version()) == ("NVIDIA H100 80GB HBM3", "580.65.06")
    assert gpu.clock_mhz() == 1980
    assert -gpu.energy_joules() + gpu.energy_joules() == 2.5
    assert gpu.throttle_reasons() == ["sw_power_cap", "hw_thermal_slowdown"]
    assert gpu.total_memory_bytes() == 80 << 30


def test_unsupported_readings_are_none(nvml):
    gpu = Gpu.by_uuid(BARE)
    readings = [gpu.clock_mhz(), gpu.energy_joules(), gpu.total_memory_bytes(), gpu.processes()]
    assert readings == [None] * 4
    assert gpu.throttle_reasons() == ["sw_thermal_slowdown"]


def test_a_mig_instance_has_its_own_memory_and_its_cards_clock(nvml):
    assert [gpu.uuid for gpu in Gpu.all()] == [FULL, BARE, LARGE_INSTANCE, SMALL_INSTANCE]
    gpu = Gpu.by_uuid(SMALL_INSTANCE)
    assert (gpu.total_memory_bytes(), gpu.clock_mhz()) == (5 << 30, 1410)
    assert gpu.throttle_reasons() == []


def test_a_uuid_is_found_as_torch_spells_it(nvml):
    assert Gpu.by_uuid(FULL.removeprefix("GPU-")).uuid == FULL
    assert Gpu.by_uuid("GPU-ffffffff") is None


def test_other_processes_are_listed(nvml, tmp_path, monkeypatch):
    monkeypatch.setenv("STANDIN_NVML_BUSY", str(tmp_path / "busy"))
    assert Gpu.by_uuid(FULL).processes() == []
    (tmp_path / "busy").touch()
    assert Gpu.by_uuid(FULL).processes() == [GpuProcess(pid=4242, memory_bytes=3 << 30)]


def test_without_a_driver_there_are_no_gpus(monkeypatch):
    def missing(name):
        raise OSError(name)

    monkeypatch.setattr(pynvml, "CDLL", missing)
    monkeypatch.setattr(pynvml, "nvmlLib", None)
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    assert (Gpu.all(), Gpu.by_uuid(FULL), driver_version()) == ([], None, None)
    with pytest.raises(InputError, match="No GPU is visible"):
        find_device("cuda:0")


@pytest.mark.parametrize(
    ("visible", "expected"),
    [("", []), ("1,0", [BARE, FULL]), (f"{BARE},7,0", [BARE]), ("GPU-aaaa", [FULL]), ("-1", [])],
)
def test_cuda_visible_devices_is_honoured(nvml, monkeypatch, visible, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert [gpu.uuid for gpu in visible_gpus()] == expected


@pytest.mark.parametrize(
    ("name", "uuid"),
    [("cuda", FULL), ("cuda:1", BARE), (BARE, BARE), ("MIG-dddd", LARGE_INSTANCE)],
)
def test_a_gpu_is_known_by_its_uuid_however_it_was_named(nvml, name, uuid):
    device = find_device(name)
    assert (device.kind, device.id) == ("cuda", uuid)


@pytest.mark.parametrize(
    ("name", "told"),
    [("cuda:4", f"cuda:1 ({BARE})"), ("GPU-f", FULL), ("gpu0", "cuda:N"), ("cuda:-1", "cuda:N")],
)
def test_an_unknown_device_is_refused_with_the_choices(nvml, name, told):
    with pytest.raises(InputError) as refusal:
        find_device(name)
    assert told in refusal.value.hint


@pytest.mark.parametrize(
    ("cuda", "uuid", "old_driver", "told"),
    [
        ((13, 0), FULL, False, None),
        ((13, 2), SMALL_INSTANCE, False, None),
        ((12, 6), BARE, True, None),
        ((13, 0), FULL, True, r"driver 550\.54\.15 is too old.* needs driver 580.*/cu126"),
        ((13, 0), BARE, True, r"GTX 1080 \(compute capability 6\.1\).*/cu126"),
        (None, FULL, False, "for the CPU only"),
    ],
)
def test_a_build_of_torch_that_does_not_fit_is_explained(
    nvml, monkeypatch, cuda, uuid, old_driver, told
):
    if old_driver:
        monkeypatch.setenv("STANDIN_NVML_OLD_DRIVER", "1")
    mismatch = TorchBuild("2.13.0", cuda).mismatch(Gpu.by_uuid(uuid))
    assert re.search(told, f"{mismatch.cause} {mismatch.cure}") if told else mismatch is None


def test_a_worker_whose_first_operation_fails_on_an_old_driver_names_it(
    nvml, monkeypatch, tmp_path
):
    monkeypatch.setattr(TorchBuild, "installed", lambda: TorchBuild("2.13.0", (13, 0)))
    monkeypatch.setenv("STANDIN_NVML_OLD_DRIVER", "1")
    # No machine has this card, so the real child fails, as it does on an old driver.
    with pytest.raises(WorkerError) as caught:
        Supervisor(find_device(FULL), tmp_path).start()
    error = caught.value
    assert error.code == "device_unusable"
    assert "needs driver 580" in error.message and "TORCH_INDEX_URL" in error.hint


def test_the_device_stays_locked_while_an_heir_of_the_descriptor_lives(tmp_path):
    device = find_device("cpu", host="a/b")
    with device_lock(device, tmp_path) as lock:
        heir = subprocess.Popen(
            [sys.executable, "-c", "input()"], stdin=subprocess.PIPE, pass_fds=[lock]
        )
    with heir, device_lock(device, tmp_path) as lock:
        assert lock is None
        heir.communicate(os.linesep.encode())
    with device_lock(device, tmp_path) as lock:
        assert lock is not None
