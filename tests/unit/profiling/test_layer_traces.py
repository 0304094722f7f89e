"""Dividing a profiler's trace among operators, on traces written by hand."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batchgauge_profiling.graph.ops import Op, Place, TensorInfo
from batchgauge_profiling.graph.reader import RANGE_PREFIX
from batchgauge_profiling.graph.source import exported_line, script_line
from batchgauge_profiling.layers.table import tabulate
from batchgauge_profiling.layers.trace import PASS_RANGE, read_pass, relabel


def span(category, name, start, duration, **args):
    return {"ph": "X", "cat": category, "name": name, "ts": start, "dur": duration, "args": args}


def op(index, start, duration, category="user_annotation"):
    return span(category, f"{RANGE_PREFIX}{index}", start, duration)


def launch(number, at, start, duration, api="cuda_runtime", work="kernel"):
    return [
        span(api, "cudaLaunchKernel", at, 3, correlation=number),
        span(work, "gemm", start, duration, correlation=number, stream=7),
        {"ph": "s", "cat": "ac2g", "name": "ac2g", "id": number, "ts": at},
    ]


WHOLE = span("user_annotation", PASS_RANGE, 1000, 9000)
METADATA = {"ph": "M", "name": "process_name", "args": {"name": "python"}}


def test_host_time_includes_the_gap_before_an_operator_and_sums_over_a_loop():
    rehearsal = op(0, 10, 900)
    events = [METADATA, rehearsal, WHOLE, op(0, 1100, 400), op(1, 1600, 100), op(0, 1700, 200)]
    times = read_pass([*events, span("cpu_op", "aten::addmm", 1110, 380)])
    assert times.op_ms == pytest.approx({0: 0.6, 1: 0.2})
    assert (times.total_ms, times.on_device) == (pytest.approx(0.8), False)


def test_a_kernel_belongs_to_the_operator_that_launched_it_whenever_it_runs():
    times = read_pass(
        [
            op(0, 10, 50),
            *launch(1, at=20, start=900, duration=700),
            WHOLE,
            op(0, 1100, 50),
            op(1, 1200, 50),
            op(2, 1300, 50),
            *launch(2, at=1110, start=2000, duration=3000),
            *launch(3, at=1120, start=5000, duration=100, work="gpu_memset"),
            *launch(4, at=1310, start=6000, duration=400, api="cuda_driver"),
            op(0, 2000, 3100, category="gpu_user_annotation"),
            span("gpu_user_annotation", PASS_RANGE, 2000, 4400),
            span("cuda_runtime", "cudaDeviceSynchronize", 1400, 5000, correlation=5),
        ]
    )
    assert times.op_ms == pytest.approx({0: 3.1, 2: 0.4})
    assert (times.total_ms, times.on_device) == (pytest.approx(3.5), True)


@pytest.mark.parametrize(
    "named", [span("cpu_op", "aten::detach", 1105, 40), WHOLE], ids=["unrelated", "the whole pass"]
)
def test_a_launch_is_placed_by_its_own_time_whichever_caller_it_names(named):
    caller = {"External id": 77}
    events = [
        WHOLE,
        named | {"args": caller},
        op(0, 1100, 50),
        op(1, 1151, 50),
        span("cuda_runtime", "cudaLaunchKernel", 1160, 3, correlation=1, **caller),
        span("kernel", "gemm", 2000, 500, correlation=1, **caller),
    ]
    assert read_pass(events).op_ms == {1: 0.5}


def test_overlapping_streams_count_once_in_the_gpus_busy_time():
    kernels = [
        *launch(1, 1110, 2000, 1000),
        *launch(2, 1120, 2500, 1000),
        *launch(3, 1130, 2600, 9),
    ]
    assert read_pass([WHOLE, op(0, 1100, 50), *kernels]).total_ms == pytest.approx(1.5)


def test_a_trace_without_the_pass_is_refused():
    with pytest.raises(ValueError, match="recorded nothing"):
        read_pass([METADATA])


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(1, 300)), min_size=1, max_size=20))
def test_layers_account_for_every_kernel(calls):
    events, expected = [WHOLE], {}
    for turn, (index, duration) in enumerate(calls):
        at = 1010 + 20 * turn
        events += [op(index, at, 10), *launch(turn, at + 2, 2000 + 300 * turn, duration)]
        expected[f"layer{index % 2}"] = expected.get(f"layer{index % 2}", 0) + duration / 1000
    times = read_pass(events[::-1])
    layers = tabulate([Op(i, "aten::mm", f"layer{i % 2}") for i in times.op_ms], times.op_ms)
    assert {layer.path: layer.time_ms for layer in layers} == pytest.approx(expected)
    assert sum(layer.time_ms for layer in layers) == pytest.approx(times.total_ms)
    assert sum(layer.share for layer in layers) == pytest.approx(1)


def test_ranges_are_renamed_after_their_layers():
    place = Place('odd "name"', "Linear", "net.py:3")
    head = Op(0, "aten::linear", place.module, place, {"input": TensorInfo((1, 8))}, flops=64)
    metadata, renamed = relabel([METADATA, op(0, 1, 2)], [head])
    assert metadata == METADATA
    assert (renamed["name"], renamed["args"]["source"]) == ('odd "name"', "net.py:3")


LIBRARY = "/env/torch/nn/modules/conv.py"
GENERATED = 'Serialized   File "code/__torch__.py", line 16\n'


@pytest.mark.parametrize(
    ("source_range", "caller", "line"),
    [
        (f'  File "/a b/net.py", line 7\n    x = f(x)\n{GENERATED}', "other.py:1", "/a b/net.py:7"),
        (f'  File "{LIBRARY}", line 5\n{GENERATED}', "net.py:9", "net.py:9"),
        (f'  File "{LIBRARY}", line 5\n{GENERATED}', None, f"{LIBRARY}:5"),
        (
            f"{LIBRARY}(5): forward\n/torch/models/net.py(3): forward\n",
            None,
            "/torch/models/net.py:3",
        ),
        ("C:\\env\\torch\\nn\\x.py(5): forward\nC:\\net.py(3): forward\n", None, "C:\\net.py:3"),
        (f"{LIBRARY}(5): f\n/env/torch/jit/_trace.py(1): f\nsave.py(2): f\n", None, f"{LIBRARY}:5"),
        ("/env/site-packages/timm/vit.py(4): forward\n", None, "timm/vit.py:4"),
        ("/env/site-packages/torch/nn/x.py(4): forward\n", "net.py:9", "net.py:9"),
        (GENERATED, None, None),
    ],
)
def test_the_source_is_the_users_innermost_line(source_range, caller, line):
    assert script_line(source_range, caller) == line


def test_an_exported_stack_has_its_innermost_frame_last():
    frames = [("outer.py", 1), ("inner.py", 2), (LIBRARY, 3)]
    stack = "".join(f'  File "{file}", line {n}, in forward\n    code\n' for file, n in frames)
    assert (exported_line(stack), exported_line(None)) == ("inner.py:2", None)
