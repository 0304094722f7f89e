import signal
import subprocess
import sys
import textwrap

import pytest

from batchgauge.errors import ModelError
from batchgauge_profiling.system.forks import Fork, in_fork, time_limit


def python(code):
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_preloading_never_asks_about_cuda_and_a_fork_crashes_alone():
    assert python("""
        import ctypes, signal, torch
        torch.cuda.is_available = torch.cuda.device_count = lambda: print("asked")
        from batchgauge.errors import ModelError
        from batchgauge_profiling import child
        from batchgauge_profiling.system.forks import in_fork
        child.preload()
        for work in ((ctypes.string_at, 0), (signal.raise_signal, signal.SIGKILL)):
            try:
                in_fork(*work)
            except ModelError as error:
                print(error.code, "SIGSEGV" in error.message)
        print(in_fork(abs, -7))
    """) == ["model_crashed True", "out_of_memory False", "7"]


def test_a_call_that_outlasts_its_time_limit_is_killed():
    with Fork() as fork, time_limit(0.05), pytest.raises(ModelError) as error:
        fork.run(signal.pause)
    assert error.value.code == "timeout"
    assert in_fork(abs, -7) == 7
