"""Build a Transformers folder's model, and export it as a program. No code of the folder's runs."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch.export import Dim

from batchgauge.errors import BatchgaugeError, ModelError
from batchgauge.packages.formats.transformers import LENGTH
from batchgauge.quoting import listed, quoted
from batchgauge.report import Notice
from batchgauge_profiling.failures import gist, is_out_of_memory
from batchgauge_profiling.formats.base import ModelFile
from batchgauge_profiling.formats.transformers.example import example_inputs, read_json
from batchgauge_profiling.formats.transformers.forward_pass import forward_pass
from batchgauge_profiling.inputs.text import import_transformers
from batchgauge_profiling.task import Task

_SUBMIT_MODULE = "Build it in Python, and call `client.submit(model, example=example)`."


def build(task: Task, config_file: Path) -> tuple[ModelFile, list[Notice]]:
    """Only in a fork. It is exported on the CPU, and moved to a GPU as any program is."""
    folder, path = config_file.parent, task.new_folder() / "model.pt2"
    notices: list[Notice] = []
    with _failing_as("unloadable_model", "Transformers could not load the model"):
        model = _load(folder, notices)
    with _failing_as("export_failed", f"{type(model).__name__} could not be exported"):
        example, has_length = example_inputs(model, folder, task)
        axes = dict.fromkeys([0, 1] if has_length else [0], Dim.AUTO)
        with torch.no_grad():
            module = forward_pass(model, folder, example, notices)
            program = torch.export.export(
                module, tuple(example.values()), dynamic_shapes=[axes] * len(example)
            )
        torch.export.save(program, path)
    names = ("batch", LENGTH) if has_length else ()
    return ModelFile(path, "torch-exportedprogram", task.config.method, axis_names=names), notices


def _load(folder: Path, notices: list[Notice]) -> Any:
    transformers = import_transformers("A Transformers folder")
    if transformers.__version__.startswith("4."):
        _make_masks_exportable()
    saved = read_json(folder / "config.json")
    if saved["model_type"] not in transformers.CONFIG_MAPPING:
        has_code = " Its folder's own code is never run." if "auto_map" in saved else ""
        raise ModelError(
            "unknown_architecture",
            f"The worker's transformers {transformers.__version__} does not know the "
            f"architecture {quoted(saved['model_type'])}.{has_code}",
            f"Upgrade transformers on the worker. Or: {_SUBMIT_MODULE}",
        )
    name = next(iter(saved.get("architectures") or ()), None)
    kind = transformers.AutoModel if name is None else getattr(transformers, str(name), None)
    if name and not (isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel)):
        raise ModelError(
            "unknown_architecture",
            f"The worker's transformers {transformers.__version__} has no {quoted(name)}, and a "
            "folder's own code is never run.",
            _SUBMIT_MODULE,
        )
    assert kind is not None
    model, loading = kind.from_pretrained(
        folder,
        dtype="auto",
        attn_implementation=None,  # A config may name a kernel to download.
        use_safetensors=True,
        local_files_only=True,
        output_loading_info=True,
        **({} if name else {"trust_remote_code": False}),
    )
    if missing := sorted(loading["missing_keys"]):
        message = f"The folder has no weights for {listed(missing, 5)}, so those are random."
        notices.append(Notice(code="random_weights", message=message))
    if model.config.is_encoder_decoder:
        message = f"Only the encoder of {type(model).__name__} was profiled, not its decoder."
        notices.append(Notice(code="encoder_only", message=message))
        return model.get_encoder().eval()
    return model.eval()


def _make_masks_exportable() -> None:
    """Version 4 builds causal masks with vmap, which a saved program can't hold."""
    masking: Any = importlib.import_module("transformers.masking_utils")
    plain = importlib.import_module("transformers.integrations.executorch").sdpa_mask_without_vmap
    masking.ALL_MASK_ATTENTION_FUNCTIONS["sdpa"] = masking.sdpa_mask = plain


@contextmanager
def _failing_as(code: str, what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, BatchgaugeError) or is_out_of_memory(error):
            raise
        raise ModelError(code, f"{what}: {gist(error)}", _SUBMIT_MODULE) from error
