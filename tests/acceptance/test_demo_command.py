import os
import re
import signal
import subprocess

import httpx
import psutil
import pytest

from harness.service import COMMAND
from harness.waiting import is_gone


@pytest.mark.slow
def test_the_demo_shows_a_regression_a_faster_model_and_a_plan_and_keeps_serving(tmp_path):
    elsewhere = {"BATCHGAUGE_DATA_DIR": str(tmp_path / "real"), "BATCHGAUGE_TOKEN": "bg_real"}
    environment = os.environ | elsewhere | {"CUDA_VISIBLE_DEVICES": "", "TMPDIR": str(tmp_path)}
    printed, served = "", None
    with subprocess.Popen(
        [*COMMAND, "demo", "--keep"], env=environment, stdout=subprocess.PIPE, text=True
    ) as demo:
        try:
            while not served and (line := demo.stdout.readline()):
                printed += line
                served = re.search(r"dashboard is at (\S+)", line)
            assert served, printed
            with httpx.Client(base_url=served[1], trust_env=False, follow_redirects=True) as http:
                assert "convnet" in http.get("/").text
                jobs = http.get("/jobs").json()["jobs"]
                last, gated = (http.get(f"/jobs/{job['id']}/report").json() for job in jobs[:2])
            family = psutil.Process(demo.pid).children(recursive=True)
        finally:
            demo.send_signal(signal.SIGTERM)
    assert [job["verdict"] for job in jobs] == [None, "fail", None]
    assert "gate failed" in printed.partition("In short")[2]
    layers = gated["comparison"]["layers"]
    assert [layer["path"] for layer in layers if layer["change_flops"]] == ["block2.0"]
    assert any(fix["speedup"] for fix in last["fixes"])
    assert last["serving"]["settings_searched"] > 0
    assert demo.returncode == 0
    assert all(is_gone(process.pid) for process in family)
    assert not (tmp_path / "real").exists()
    assert not list(tmp_path.glob("batchgauge-demo-*"))
