"""Model formats: how each is loaded, and written from the others. One entry in FORMATS each."""

import contextlib
import importlib
import re

import torch

from batchgauge.config.runners import Format
from batchgauge.errors import BatchgaugeError
from batchgauge_profiling.failures import explain_load
from batchgauge_profiling.formats import exported, onnx, torchscript, transformers
from batchgauge_profiling.formats.base import LoadedModel, ModelFile, ModelFormat

FORMATS: dict[Format, ModelFormat] = {
    "torchscript": torchscript.FORMAT,
    "torch-exportedprogram": exported.FORMAT,
    "onnx": onnx.FORMAT,
}
BUILDERS = {"transformers": transformers.build}
"""By `PackedModel.builder`: what makes a model file from an upload that holds none."""

_OPERATOR_LIBRARIES = re.compile(r"\b(torchvision|torchaudio|torch_scatter|torch_sparse|torchao)\b")
"""Imported when a model needs their operators. A file never chooses any other module to import."""


def load_model(file: ModelFile, device: torch.device) -> LoadedModel:
    load = FORMATS[file.format].load
    try:
        try:
            return load(file, device)
        except RuntimeError as error:
            if not _import_operators(str(error)):
                raise
            return load(file, device)
    except BatchgaugeError:
        raise
    except Exception as error:
        raise explain_load(error) from error


def _import_operators(error: str) -> bool:
    if found := _OPERATOR_LIBRARIES.search(error):
        with contextlib.suppress(ImportError):
            return bool(importlib.import_module(found[1]))
    return False
