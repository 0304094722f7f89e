"""Zip a model, with its plan, in the folders that Triton reads."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

from batchgauge.serving import ServingPlan
from batchgauge_profiling.formats import FORMATS, load_model
from batchgauge_profiling.inputs.batch import make_batch
from batchgauge_profiling.inputs.plan import Sample
from batchgauge_profiling.runtimes.base import Variant
from batchgauge_profiling.serving.triton.config import PYTHON, Endpoint, config_text, model_name
from batchgauge_profiling.serving.triton.python_model import model_script
from batchgauge_profiling.task import Task


def write_repository(
    task: Task,
    variant: Variant,
    endpoint: Endpoint,
    sample: Sample,
    plan: ServingPlan,
    sizes: Sequence[int],
) -> Path:
    """Only in a fork."""
    name, file_name = model_name(task.config.name), f"model{FORMATS[variant.file.format].suffix}"
    texts = {"config.pbtxt": config_text(name, endpoint, plan, variant.recipe, task.config.export)}
    if endpoint.backend == PYTHON:
        texts["1/model.py"] = model_script(variant, endpoint, sample, file_name, sizes)
    model = _as_measured(task, variant, sample)
    files = {file_name: model}
    if variant.file.format == "onnx" and model.parent.parent.is_relative_to(task.scratch):
        weights = (path for path in model.parent.rglob("*") if path.is_file() and path != model)
        files |= {path.relative_to(model.parent).as_posix(): path for path in weights}
    path = task.new_folder() / "repository.zip"
    with zipfile.ZipFile(path, "w", strict_timestamps=False) as archive:
        for member, text in texts.items():
            info = zipfile.ZipInfo(f"{name}/{member}")
            info.external_attr = 0o100644 << 16  # Triton may run as another user.
            archive.writestr(info, text)
        for member, source in files.items():
            archive.write(source, f"{name}/1/{member}")
            archive.getinfo(f"{name}/1/{member}").external_attr = 0o100644 << 16
    return path


def _as_measured(task: Task, variant: Variant, sample: Sample) -> Path:
    """Triton runs a file as it is, so what loading changed in it is saved."""
    file = variant.file
    if file.format not in ("torchscript", "torch-exportedprogram"):
        return file.path
    model = load_model(file, task.open_device().torch_device)
    if file.format == "torchscript" and not (model.retargeting.changes or model.was_training):
        return file.path
    if variant.recipe.autocast:
        model.allow_autocast()
    path = task.new_folder() / f"model{FORMATS[file.format].suffix}"
    FORMATS[file.format].write(model, make_batch(sample, None), task.config.export, path)
    return path
