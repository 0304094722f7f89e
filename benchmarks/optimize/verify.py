"""Time and score model files against a TorchScript file. It imports nothing of batchgauge.

python verify.py UPLOAD.pt ROWS.npz METRIC BATCH_SIZES NAME=FILE...
"""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime
import torch
from scipy.stats import gmean, spearmanr

_ROUNDS = 15


def load(path: str) -> Callable[[dict[str, Any]], Any]:
    if path.endswith(".onnx"):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(path, options)
        return lambda rows: session.run(None, rows)[0]
    if path.endswith(".pt2"):
        from torch._inductor import aoti_load_package, codecache  # noqa: F401

        model = aoti_load_package(path)
    else:
        model = torch.jit.load(path)
    is_half = "half-precision" in path

    def call(rows: dict[str, Any]) -> Any:
        tensors = [torch.from_numpy(array) for array in rows.values()]
        outputs = model(
            *(t.bfloat16() if is_half and t.is_floating_point() else t for t in tensors)
        )
        return (outputs if isinstance(outputs, torch.Tensor) else outputs[0]).float().numpy()

    return call


def score(metric: str, ours: Any, theirs: Any) -> float:
    if metric == "spearman":
        return float(spearmanr(ours.ravel(), theirs.ravel())[0])
    norms = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
    return float(np.mean((ours * theirs).sum(1) / norms))


@torch.inference_mode()
def main() -> None:
    upload, rows_file, metric, sizes_text, *named = sys.argv[1:]
    torch.set_num_threads(1)
    files = {"upload": upload} | dict(text.split("=", 1) for text in named)
    models, arrays = {name: load(path) for name, path in files.items()}, dict(np.load(rows_file))
    sizes, count = json.loads(sizes_text), len(next(iter(arrays.values())))

    def batch(start: int, size: int) -> dict[str, Any]:
        return {name: array[start : start + size] for name, array in arrays.items()}

    outputs = {
        name: np.concatenate([model(batch(i, sizes[-1])) for i in range(0, count, sizes[-1])])
        for name, model in models.items()
    }
    speedups: dict[str, list[float]] = {name: [] for name in models}
    for size in sizes:
        seconds: dict[str, list[float]] = {name: [] for name in models}
        for _ in range(_ROUNDS):
            for name, model in models.items():
                model(rows := batch(0, size))
                started = time.perf_counter()
                model(rows)
                seconds[name].append(time.perf_counter() - started)
        for name in models:
            speedups[name].append(float(np.median(np.divide(seconds["upload"], seconds[name]))))
    for name in list(models)[1:]:
        quality = score(metric, outputs[name], outputs["upload"])
        print(f"  {name}: {gmean(speedups[name]):.2f} times as fast, {metric} {quality:.4f}")


if __name__ == "__main__":
    main()
