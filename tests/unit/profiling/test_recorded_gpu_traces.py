"""Layer times from traces that real GPUs recorded, in the folder $BATCHGAUGE_GPU_TRACES.

They are HolisticTraceAnalysis's test data. Their outermost operators stand for a model's layers.
"""

import gzip
import json
import os
from collections import Counter
from pathlib import Path

import pytest

from batchgauge_profiling.graph.reader import RANGE_PREFIX
from batchgauge_profiling.layers.trace import PASS_RANGE, read_pass

FOLDER = os.environ.get("BATCHGAUGE_GPU_TRACES")
pytestmark = pytest.mark.skipif(not FOLDER, reason="BATCHGAUGE_GPU_TRACES is not set")

DEVICE_WORK = ("kernel", "gpu_memcpy", "gpu_memset")


def spans(name):
    trace = json.loads(gzip.decompress(Path(FOLDER, f"kineto_{name}.json.gz").read_bytes()))
    return [event for event in trace["traceEvents"] if event.get("ph") == "X"]


def end(event):
    return event["ts"] + event["dur"]


def outermost_operators(events):
    """Each outermost operator, with those inside it."""
    groups = []
    for event in sorted(events, key=lambda event: (event["ts"], -event["dur"])):
        if event["cat"] == "cpu_op":
            if not groups or event["ts"] >= end(groups[-1][0]):
                groups.append([])
            groups[-1].append(event)
    return groups


def divide(events, operators):
    def as_range(name, start, stop):
        return {"ph": "X", "cat": "user_annotation", "name": name, "ts": start, "dur": stop - start}

    ranges = [as_range(f"{RANGE_PREFIX}{i}", op["ts"], end(op)) for i, op in enumerate(operators)]
    whole = as_range(PASS_RANGE, operators[0]["ts"], end(operators[-1]))
    times = read_pass([*events, whole, *ranges])
    assert times.on_device
    return times


def work_ms(events, word=""):
    return sum(e["dur"] for e in events if e["cat"] in DEVICE_WORK and word in e["name"]) / 1000


def test_alexnets_kernels_go_to_the_operators_that_their_names_show():
    """Here a launch's `External id` is CUDA's own number, which unrelated operators also bear."""
    events = spans("alexnet")
    operators = [group[0] for group in outermost_operators(events)]
    by_name = Counter()
    for index, ms in divide(events, operators).op_ms.items():
        by_name[operators[index]["name"]] += ms
    assert by_name["aten::to"] == pytest.approx(work_ms(events, "Memcpy HtoD"))
    assert by_name["aten::relu_"] == pytest.approx(work_ms(events, "clamp"))
    assert by_name["aten::max_pool2d"] == pytest.approx(work_ms(events, "max_pool"))
    assert by_name["aten::detach"] == by_name["aten::uniform_"] == 0
    assert by_name.total() == pytest.approx(work_ms(events))


@pytest.mark.parametrize("thread", [1102, 1262], ids=["forward", "backward"])
def test_thousands_of_kernels_go_to_the_operators_that_torch_linked_them_to(thread):
    events = [e for e in spans("large") if e["cat"] in DEVICE_WORK or e["tid"] == thread]
    groups = outermost_operators(events)
    owners = {op["args"]["External id"]: i for i, group in enumerate(groups) for op in group}
    expected = Counter()
    for event in events:
        if event["cat"] in DEVICE_WORK and event["args"]["External id"] in owners:
            expected[owners[event["args"]["External id"]]] += event["dur"] / 1000
    times = divide(events, [group[0] for group in groups])
    assert len(expected) > 500
    assert times.op_ms == pytest.approx(dict(expected))
    assert times.total_ms == pytest.approx(expected.total(), rel=0.01)


def test_a_triton_kernel_is_found_through_the_drivers_launch():
    events = spans("triton")
    times = divide(events, [group[0] for group in outermost_operators(events)])
    assert list(times.op_ms.values()) == [pytest.approx(work_ms(events, "triton"))]
