"""The roofline's arithmetic, on a device of 1 GFLOP/ms and 1 MB/ms, with given times."""

import pytest

from batchgauge.roofline import Peaks, peaks_for
from batchgauge_profiling.graph.ops import Op, TensorInfo
from batchgauge_profiling.layers.roofline import PassCosts
from batchgauge_profiling.layers.table import tabulate
from batchgauge_profiling.system.peaks import unless_stalled

PEAKS = Peaks(flops_per_s={"float32": 1e12, "tf32": 4e12}, bytes_per_s=1e9, launch_ms=0.005)
MB = TensorInfo((500, 500))
TINY = TensorInfo((4,))


def op(name, *inputs, output=MB, index=0, **fields):
    arguments = dict(zip(("self", "weight"), inputs, strict=False))
    return Op(index, f"aten::{name}", name, arguments=arguments, outputs=(output,), **fields)


def placed(operator, time_ms, **options):
    (layer,) = tabulate([operator], {0: time_ms})
    layer = PassCosts([operator], {0: time_ms}, PEAKS, **options).of_layer(layer)
    return layer.roofline_share, layer.bound


@pytest.mark.parametrize(
    ("operator", "time_ms", "share", "bound"),
    [
        (op("linear", MB, MB, flops=8 * 10**9), 10, 0.8, "compute"),
        (op("linear", MB, MB, flops=10**9), 10, 0.3, "memory"),
        (op("relu", MB, calls=2), 8, 0.5, "memory"),
        (op("relu", MB), 0.5, 1, "memory"),  # From a cache.
        (op("relu", TINY, output=TINY), 0.032, 0.001, "launches"),
        (op("embedding", TensorInfo((10**6, 500))), 4, 0.5, "memory"),
        (op("transpose", MB, is_view=True), 0.01, 0, "launches"),
        (op("reshape", MB, is_view=True), 0.01, 0, "launches"),
        (op("reshape", MB, is_view=True), 4, 0.5, "memory"),
        (op("linear", MB, TensorInfo((500, 500), "qint8"), flops=10**9), 1, None, None),
        (Op(0, "onnxruntime::ReorderInput", "(ReorderInput)"), 1, None, None),
    ],
)
def test_a_layers_share_and_bound(operator, time_ms, share, bound):
    assert placed(operator, time_ms) == (pytest.approx(share), bound)


def test_only_the_products_that_use_tf32_get_its_peak():
    linear = op("linear", MB, MB, flops=16 * 10**9)
    assert placed(linear, 20, tf32=["matmul"])[0] == pytest.approx(0.2)
    assert placed(linear, 20, tf32=["convolution"])[0] == pytest.approx(0.8)


def test_a_call_is_bound_by_what_takes_most_of_its_time():
    ops = [op("linear", MB, MB, flops=8 * 10**9), op("relu", MB, index=1)]
    costs = PassCosts(ops, {0: 16, 1: 4}, PEAKS)
    assert (costs.of_call(20).share, costs.of_call(20).bound) == (0.5, "compute")
    assert costs.of_call(50, idle_ms=30).bound == "launches"
    assert PassCosts(ops, {0: 16, 1: 24}, PEAKS).of_call(40).bound == "memory"


def test_other_numbers_of_threads_are_scaled_up_to_the_whole_cpu():
    one = Peaks(flops_per_s={"float32": 10}, bytes_per_s=10, launch_ms=1, threads=1)
    eight = Peaks(flops_per_s={"float32": 70}, bytes_per_s=25, launch_ms=1, threads=8)
    assert [peaks_for([one, eight], n) for n in (1, 8)] == [one, eight]
    four = peaks_for([one, eight], 4)
    assert (four.flops_per_s, four.bytes_per_s, four.scaled) == ({"float32": 40}, 25, True)
    assert peaks_for([one, eight], 64).flops_per_s == eight.flops_per_s
    assert (peaks_for([PEAKS], 4), peaks_for([], 4)) == (PEAKS, None)


def test_threads_that_were_slower_than_one_are_no_peak():
    one = Peaks(flops_per_s={"float32": 80}, bytes_per_s=10, launch_ms=1, threads=1)
    two = Peaks(flops_per_s={"float32": 150}, bytes_per_s=9, launch_ms=1, threads=2)
    assert unless_stalled(two, one) == two
    mended = unless_stalled(two.model_copy(update={"flops_per_s": {"float32": 0.2}}), one)
    assert (mended.flops_per_s, mended.bytes_per_s, mended.scaled) == ({"float32": 160}, 10, True)
