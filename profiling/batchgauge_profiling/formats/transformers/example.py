"""The inputs that a Transformers model is exported with, and timed on if none are sent."""

import inspect
import json
from pathlib import Path
from typing import Any

import torch

from batchgauge.errors import ModelError
from batchgauge.packages.texts import is_text
from batchgauge.quoting import quoted
from batchgauge_profiling.inputs.dataset import columns_of
from batchgauge_profiling.task import Task

_ROWS = 2
"""An example of one row would fix the batch at 1."""
_TOKENS = 128
_IMAGE_SIDE = 224
_AUDIO_SECONDS = 5


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.exists() else {}


def example_inputs(model: Any, folder: Path, task: Task) -> tuple[dict[str, torch.Tensor], bool]:
    """The inputs by name, and whether their axis 1 is a length that is left free."""
    torch.manual_seed(task.config.seed)
    config, name = model.config, model.main_input_name
    parameters = inspect.signature(model.forward).parameters
    processor = read_json(folder / "preprocessor_config.json")
    if name == "input_ids" and "pixel_values" not in parameters:
        return _tokens(config, "token_type_ids" in parameters), True
    if name == "input_values":
        samples = _AUDIO_SECONDS * processor.get("sampling_rate", 16_000)
        return {name: torch.randn(_ROWS, samples, dtype=model.dtype)}, True
    shape: tuple[int, ...]
    if name == "pixel_values":
        shape = _sent_image(task) or (
            getattr(config, "num_channels", 3),
            *_sides(config, processor),
        )
    elif name == "input_features" and hasattr(config, "max_source_positions"):
        shape = config.num_mel_bins, 2 * config.max_source_positions
    else:
        raise ModelError(
            "unknown_architecture",
            f"{type(model).__name__} takes {quoted(name)} or several kinds of input, and only "
            "text, images and speech are made up for a folder.",
            "Build it in Python, and call `client.submit(model, example=example)`.",
        )
    return {name: torch.randn(_ROWS, *shape, dtype=model.dtype)}, False


def _tokens(config: Any, takes_types: bool) -> dict[str, torch.Tensor]:
    # RoBERTa counts positions from 2. A model with no limit may say -1.
    positions = getattr(config, "max_position_embeddings", None) or -1
    length = min(_TOKENS, positions - 2) if positions > 0 else _TOKENS
    ids = torch.randint(min(1000, config.vocab_size // 2), config.vocab_size, (_ROWS, length))
    mask = torch.ones_like(ids)
    mask[-1, -1] = 0  # Or an export could leave the mask out.
    inputs = {"input_ids": ids, "attention_mask": mask}
    if takes_types and getattr(config, "type_vocab_size", 0) > 1:
        inputs["token_type_ids"] = torch.zeros_like(ids)
    return inputs


def _sent_image(task: Task) -> tuple[int, ...] | None:
    """Many image models take only the size that they were exported with."""
    shapes = [tuple(spec.shape or ()) for spec in task.config.inputs or ()]
    for path in [path for path in (*task.samples, *task.dataset) if not is_text(path)][:1]:
        shapes += [column.shape for column in columns_of(task, path).values()]
    whole = (shape for shape in shapes if all(isinstance(size, int) for size in shape))
    return next((tuple(map(int, shape[1:])) for shape in whole if len(shape) == 4), None)


def _sides(config: Any, processor: dict[str, Any]) -> tuple[int, int]:
    crop = processor.get("crop_size") if processor.get("do_center_crop", True) else None
    size = crop or processor.get("size") or getattr(config, "image_size", _IMAGE_SIDE)
    if isinstance(size, dict):
        side = size.get("shortest_edge") or _IMAGE_SIDE
        return size.get("height") or side, size.get("width") or side
    return (size, size) if isinstance(size, int) else (size[0], size[1])
