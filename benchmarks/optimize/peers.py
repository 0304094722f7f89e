"""What an expert makes by hand, and what Olive makes, from the same float32 ONNX file."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
from onnxruntime import quantization
from onnxruntime.transformers.optimizer import optimize_model

_CALIBRATION_ROWS = 64
_LOADER = """
import numpy as np
import torch
from olive.data.registry import Registry


@Registry.register_dataset()
def rows(path):
    arrays = dict(np.load(path))
    return [({k: torch.from_numpy(v[i]) for k, v in arrays.items()}, 0) for i in range(%d)]
"""


def by_hand(folder: Path, is_text: bool) -> dict[str, Path]:
    source = folder / "float.onnx"
    made = {"hand: float32": source}
    names = (
        ("dynamic", "fused", "fused, dynamic") if is_text else ("static", "static, reduce_range")
    )
    made |= {f"hand: {name}": folder / f"hand-{index}.onnx" for index, name in enumerate(names)}
    if all(path.exists() for path in made.values()):
        return made
    if is_text:
        quantization.quantize_dynamic(source, made["hand: dynamic"], per_channel=True)
        optimize_model(str(source), "bert", 12, 384).save_model_to_file(str(made["hand: fused"]))
        extra = {"DefaultTensorType": 1}
        quantization.quantize_dynamic(
            made["hand: fused"], made["hand: fused, dynamic"], per_channel=True, extra_options=extra
        )
    for name in () if is_text else names:
        quantization.quantize_static(
            source,
            made[f"hand: {name}"],
            _Rows(folder),
            per_channel=True,
            reduce_range="reduce_range" in name,
            activation_type=quantization.QuantType.QUInt8,
        )
    return made


def by_olive(folder: Path, is_text: bool, python: Path) -> dict[str, Path]:
    """Olive's passes for CPUs: the transformer optimiser and dynamic int8, or static int8."""
    output = folder / "olive"
    if not list(output.glob("**/*.onnx")):
        (folder / "loader.py").write_text(_LOADER % _CALIBRATION_ROWS)
        workflow: dict[str, Any] = {
            "input_model": {"type": "ONNXModel", "model_path": str(folder / "float.onnx")},
            "output_dir": str(output),
            "cache_dir": str(folder / "olive-cache"),
        }
        if is_text:
            sizes = {"model_type": "bert", "num_heads": 12, "hidden_size": 384}
            workflow["passes"] = {
                "fuse": {"type": "OrtTransformersOptimization", **sizes},
                "int8": {"type": "OnnxDynamicQuantization", "per_channel": True},
            }
        else:
            loading = {"type": "rows", "params": {"path": str(folder / "rows.npz")}}
            workflow["data_configs"] = [
                {
                    "name": "rows",
                    "user_script": str(folder / "loader.py"),
                    "load_dataset_config": loading,
                    "dataloader_config": {"batch_size": 1},
                }
            ]
            options = {"data_config": "rows", "per_channel": True, "activation_type": "uint8"}
            workflow["passes"] = {"int8": {"type": "OnnxStaticQuantization", **options}}
        (folder / "olive.json").write_text(json.dumps(workflow))
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "OLIVE_DISABLE_TELEMETRY": "1",
        }
        command = [python.with_name("olive"), "run", "--config", folder / "olive.json"]
        subprocess.run(command, env=environment, cwd=folder, check=True)
    return {"Olive": next(output.glob("**/*.onnx"))}


class _Rows(quantization.CalibrationDataReader):
    def __init__(self, folder: Path) -> None:
        arrays = dict(np.load(folder / "rows.npz"))
        self._rows = (
            {k: v[i : i + 1] for k, v in arrays.items()} for i in range(_CALIBRATION_ROWS)
        )

    def get_next(self) -> dict[str, Any] | None:
        return next(self._rows, None)
