"""Check a Triton repository against Triton's own protobuf, and the rules that it leaves out."""

import importlib.util
import json
import runpy
import sys
import types
import zipfile
from functools import cache
from pathlib import Path
from unittest import mock

from google.protobuf import text_format

FILES = {"pytorch": "model.pt", "onnxruntime": "model.onnx", "python": "model.py"}


@cache
def schema():
    """Loaded by its path: `tritonclient.grpc` would need gRPC, and an older protobuf."""
    package = Path(importlib.util.find_spec("tritonclient").origin).parent
    return types.SimpleNamespace(**runpy.run_path(str(package / "grpc/model_config_pb2.py")))


def checked_config(text):
    config = text_format.Parse(text, schema().ModelConfig())
    assert config.name and config.backend in FILES
    assert config.max_batch_size >= 0
    assert config.max_batch_size > 0 or not config.HasField("dynamic_batching")
    for tensors in (config.input, config.output):
        assert tensors and len({tensor.name for tensor in tensors}) == len(tensors)
        for tensor in tensors:
            assert tensor.name and tensor.data_type != schema().TYPE_INVALID
            assert tensor.dims and all(size >= 1 or size == -1 for size in tensor.dims)
            if tensor.HasField("reshape"):
                assert config.max_batch_size > 0
                assert (tensor.dims, tensor.reshape.shape) == (
                    [1],
                    [],
                )
    (group,) = config.instance_group
    assert group.count >= 1 and group.kind in (group.KIND_CPU, group.KIND_GPU)
    if config.backend == "pytorch":
        assert [int(t.name.split("__", 1)[1]) for t in config.output] == [
            *range(len(config.output))
        ]
    return config


def unpacked(path, folder):
    """The model's config, and the folder of its one version."""
    with zipfile.ZipFile(path) as archive:
        assert all(member.external_attr >> 16 & 0o004 for member in archive.infolist())
        archive.extractall(folder)
    (model,) = Path(folder).iterdir()
    config = checked_config((model / "config.pbtxt").read_text())
    assert config.name == model.name and (model / "1" / FILES[config.backend]).is_file()
    return config, model / "1"


def execute(version, max_batch_size, requests, kind="CPU"):
    """Call a model.py as the Python back end does. Requests and responses are dicts of arrays."""
    utilities = types.SimpleNamespace(
        get_input_tensor_by_name=lambda request, name: mock.Mock(as_numpy=lambda: request[name]),
        Tensor=lambda name, array: (name, array),
        InferenceResponse=dict,
    )
    sys.modules["triton_python_backend_utils"] = utilities
    model = runpy.run_path(str(version / "model.py"))["TritonPythonModel"]()
    config = json.dumps({"max_batch_size": max_batch_size, "parameters": {}})
    model.initialize(
        {"model_config": config, "model_instance_kind": kind, "model_instance_device_id": "0"}
    )
    return model.execute(requests)
