"""An ONNX upload's latency against a bare ONNX Runtime loop, and a large one's memory."""

import argparse
import statistics
import tempfile
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper
from torch import nn

from batchgauge.client.folders import pack
from benchmarks.jobs.overhead import against_plain_timer
from benchmarks.jobs.reference_child import MODULE
from harness.memory import watching_children
from harness.models.networks import QUICK, export_onnx
from harness.profiler import Profiler, open_profiler

_WIDTH = 4096


def latency(profiler: Profiler, folder: Path, pairs: int) -> None:
    model = nn.Sequential(*(nn.Linear(256, 256) for _ in range(4)))
    path = export_onnx(folder / "model.onnx", model, torch.ones(2, 256))
    config = {"inputs": [{"shape": [128, 256]}], "batch_sizes": [128], "threads": 1}
    plain_ms, ratios = against_plain_timer(profiler, path, config, pairs)
    resampled = np.median(np.random.default_rng(0).choice(ratios, (2000, pairs)), axis=1)
    low, high = np.percentile(resampled, [2.5, 97.5])
    print(
        f"Bare loop {plain_ms:.3f} ms; ours over it {statistics.median(ratios):.3f} "
        f"(95%: {low:.3f} to {high:.3f}, {pairs} pairs); target within 2%"
    )


def write_large(folder: Path, layers: int) -> Path:
    """A chain of products, each with 64 MiB of external weights."""
    values = np.random.default_rng(0).normal(0, _WIDTH**-0.5, (_WIDTH, _WIDTH)).astype("f4")
    weights = []
    with (folder / "weights.bin").open("wb") as file:
        for index in range(layers):
            tensor = TensorProto(name=f"w{index}", data_type=TensorProto.FLOAT, dims=values.shape)
            tensor.data_location = TensorProto.EXTERNAL
            place = {"location": "weights.bin", "offset": file.tell(), "length": values.nbytes}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            file.write(np.roll(values, index).tobytes())
            weights.append(tensor)
    nodes = [helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"x{i + 1}"]) for i in range(layers)]
    ends = [
        [helper.make_tensor_value_info(f"x{index}", TensorProto.FLOAT, ["batch", _WIDTH])]
        for index in (0, layers)
    ]
    graph = helper.make_graph(nodes, "large", *ends, weights)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, folder / "large.onnx")
    return pack(folder / "large.onnx", folder)


def memory(profiler: Profiler, folder: Path, layers: int) -> None:
    """The proportional set size of all of the job's processes, with mapped files and torch."""
    path = write_large(folder, layers)
    with watching_children() as peaks:
        outcome = profiler.run(path, QUICK | {"batch_sizes": [1]})
    assert outcome.error is None and not outcome.warnings, (outcome.error, outcome.warnings)
    size = path.stat().st_size
    print(f"{size / 1e9:.2f} GB upload: peak {max(peaks) / size:.2f} times that; target under 2.5")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["latency", "memory"])
    parser.add_argument("--pairs", type=int, default=60)
    parser.add_argument("--layers", type=int, default=33)
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as name,
        open_profiler(f"{name}/w", module=MODULE) as profiler,
    ):
        if options.what == "latency":
            latency(profiler, Path(name), options.pairs)
        else:
            memory(profiler, Path(name), options.layers)


if __name__ == "__main__":
    main()
