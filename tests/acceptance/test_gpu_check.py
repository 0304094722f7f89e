"""scripts/gpu-check on a CPU. tests/cuda runs the steps that need a GPU."""

import json
import os
import subprocess
import sys

import pytest

from harness.service import ROOT


def check(folder, *arguments, program=(ROOT / "scripts/gpu-check",), **variables):
    environment = os.environ | {"PYTHON": sys.executable} | variables
    command = [*program, "--device", "cpu", *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def written(folder):
    return json.loads((folder / "gpu-check.json").read_text())


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_steps_hold_on_a_cpu(tmp_path):
    done = check(tmp_path, "--time-limit", "800")
    assert done.returncode == 0, done.stdout + done.stderr
    document = written(tmp_path)
    assert (document["passed"], document["rehearsal"], document["not_run"]) == (True, True, [])
    others = {name for name, step in document["steps"].items() if step["status"] != "passed"}
    assert others == {"sensors", "traced_on_gpu"}


FAULTY_STEPS = {
    "hangs": "SECONDS = 1\ndef run(rig):\n    rig.on_device(__import__('time').sleep, 600)",
    "raises": "SECONDS = 2\ndef run(rig):\n    raise KeyError('planted')",
    "misses": "SECONDS = 3\ndef run(rig):\n    rig.expect(False, 'no'); rig.expect(True, 'yes')",
    "last": "SECONDS = 200\ndef run(rig):\n    rig.expect_of_card(False, 'not judged')",
}


def test_it_goes_on_after_a_step_that_hangs_raises_or_misses(tmp_path):
    for name, source in FAULTY_STEPS.items():
        (tmp_path / f"{name}.py").write_text(source)
    with_those_steps = (
        "import runpy; from benchmarks.gpu_check import steps; "
        f"steps.__path__[:] = [{str(tmp_path)!r}]; "
        "runpy.run_module('benchmarks.gpu_check', run_name='__main__')"
    )
    program = (sys.executable, "-c", with_those_steps)
    done = check(tmp_path, "--time-limit", "240", program=program, PYTHONPATH=str(ROOT))
    assert done.returncode == 1, done.stdout + done.stderr
    steps = written(tmp_path)["steps"]
    statuses = {name: step["status"] for name, step in steps.items()}
    assert statuses == {
        "hangs": "timed_out",
        "raises": "failed",
        "misses": "failed",
        "last": "passed",
    }
    assert "KeyError: 'planted'" in steps["raises"]["error"]
    assert [check["held"] for check in steps["misses"]["checks"]] == [False, True]
    assert not written(tmp_path)["passed"]


def test_steps_that_the_time_did_not_reach_are_no_pass(tmp_path):
    done = check(tmp_path, "--time-limit", "1", "--step", "results")
    assert done.returncode == 1, done.stdout + done.stderr
    assert (written(tmp_path)["passed"], written(tmp_path)["not_run"]) == (False, ["results"])


def test_a_folder_without_wheels_is_named(tmp_path):
    done = check(tmp_path, "--wheels", "empty")
    assert done.returncode == 2
    assert "empty holds no wheels" in done.stderr
