"""From a worker's peaks to a job's report. No speed is asserted."""

import pytest
import torch
from torch import nn

from batchgauge.render.sections.layers import slowest
from harness.models.networks import QUICK, mlp, trace
from harness.profiler import open_profiler


def test_a_job_is_held_against_the_peaks_of_its_own_threads(profiler, tmp_path):
    network = nn.Sequential(nn.Linear(1024, 1024), nn.ReLU(), nn.Flatten())
    path = trace(tmp_path / "m.pt", network, torch.ones(1, 1024))
    report = profiler.run(path, QUICK | {"batch_sizes": [512], "threads": 1}).report
    roofline, linear = report.layer_pass.roofline, report.layers[0]
    assert roofline.peaks == profiler.supervisor.peaks[0] and roofline.peaks.threads == 1
    assert [layer.bound for layer in report.layers[:2]] == ["compute", "memory"]
    rate = roofline.peaks.flops_per_s["float32"]
    assert linear.roofline_share == pytest.approx(linear.flops_per_s / rate)
    assert roofline.time_ms == report.points[0].p50_latency
    note = slowest(report, None).note
    assert f"reaches {roofline.share:.1%} of" in note and "on 1 thread" in note


CHILD = """
from harness.children.standin import preload, prove, run

def measure_peaks(device_kind):
    raise MemoryError("no room for the buffer")
"""


def test_a_worker_whose_peaks_cannot_be_measured_still_runs_jobs(tmp_path, monkeypatch, caplog):
    (tmp_path / "no_peaks.py").write_text(CHILD)
    monkeypatch.syspath_prepend(tmp_path)
    with open_profiler(tmp_path / "work", module="no_peaks") as profiler:
        outcome = profiler.run(trace(tmp_path / "m.pt", mlp(), torch.ones(1, 8)))
    assert outcome.error is None and "no room for the buffer" in caplog.text
