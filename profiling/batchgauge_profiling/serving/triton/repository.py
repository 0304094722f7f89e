"""Zip a model, with its plan, in the folders that Triton reads."""

import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from batchgauge.serving import ServingPlan
from batchgauge_profiling.formats import FORMATS, stored_files
from batchgauge_profiling.inputs.plan import Sample
from batchgauge_profiling.runtimes import runtime_of
from batchgauge_profiling.runtimes.base import PYTHON, Variant
from batchgauge_profiling.serving.triton.config import Endpoint, config_text, model_name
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
    format, runtime = FORMATS[variant.file.format], runtime_of(variant.recipe.runner)
    name, file_name = model_name(task.config.name), f"model{format.suffix}"
    texts = {"config.pbtxt": config_text(name, endpoint, plan, variant.recipe, task.config.export)}
    if endpoint.backend == PYTHON:
        texts["1/model.py"] = model_script(variant, endpoint, sample, file_name, sizes)
    model = runtime.file_as_run(variant, sample, task.open_device(), task.config, task.new_folder())
    files = stored_files(replace(variant.file, path=model), task.scratch)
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
