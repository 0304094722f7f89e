"""Model formats: how each is loaded, and written from the others. One entry in FORMATS each."""

import contextlib
import importlib
import re
from pathlib import Path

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


def stored_files(file: ModelFile, scratch: Path) -> dict[str, Path]:
    """A model's own file and then its weights' files, by the names to give them elsewhere."""
    format, folder = FORMATS[file.format], file.path.parent
    files = {f"model{format.suffix}": file.path}
    # A bare upload stays where it was stored, among files that are not its own.
    if format.has_side_files and folder.parent.is_relative_to(scratch):
        beside = (path for path in sorted(folder.rglob("*")) if path.is_file())
        files |= {path.relative_to(folder).as_posix(): path for path in beside if path != file.path}
    return files
