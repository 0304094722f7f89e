"""One forward pass of a Transformers model, with named tensors in and named tensors out."""

import contextlib
import inspect
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from batchgauge.client.export import with_parameters
from batchgauge.report import Notice
from batchgauge_profiling.formats.transformers.example import read_json

_FULL_ATTENTION = {"albert", "bert", "camembert", "distilbert", "electra", "roberta", "xlm-roberta"}
"""In these encoders every token attends to all others, so a mask says nothing but the padding."""
_POOLINGS = {
    "cls_token": "cls",
    "mean_tokens": "mean",
    "max_tokens": "max",
    "lasttoken": "lasttoken",
}


class ForwardPass(nn.Module):
    def __init__(self, model: Any, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names
        self.pooling: str | None = None
        self.normalizes = self.adds_mask = False
        takes_cache = "use_cache" in inspect.signature(model.forward).parameters
        self.options = {"return_dict": True} | ({"use_cache": False} if takes_cache else {})

    def forward(self, *tensors: Tensor) -> dict[str, Tensor]:
        inputs = dict(zip(self.names, tensors, strict=True))
        mask: Any = inputs.get("attention_mask")
        if self.adds_mask:
            dtype = self.model.dtype
            padding = 1.0 - mask.unsqueeze(1).unsqueeze(2).to(dtype)
            inputs["attention_mask"] = padding * torch.finfo(dtype).min
        outputs = self.model(**inputs, **self.options)
        if self.pooling:
            embedding = _pool(outputs["last_hidden_state"], mask, self.pooling)
            if self.normalizes:
                # ONNX Runtime's optimiser can't infer the shapes in `F.normalize`'s own form.
                norms = (embedding * embedding).sum(-1, keepdim=True).sqrt()
                embedding = embedding / norms.clamp(min=torch.finfo(norms.dtype).tiny)
            return {"sentence_embedding": embedding}
        return {name: value for name, value in outputs.items() if isinstance(value, Tensor)}


def forward_pass(
    model: Any, folder: Path, example: dict[str, Tensor], notices: list[Notice]
) -> nn.Module:
    module = with_parameters(ForwardPass, list(example))(model, list(example)).eval()
    if "attention_mask" in example and (folder / "modules.json").exists():
        _add_pooling(module, folder, notices)
    if model.config.model_type in _FULL_ATTENTION and not getattr(
        model.config, "is_decoder", False
    ):
        module.adds_mask = _takes_added_mask(module, example)
    return module


def _takes_added_mask(module: ForwardPass, example: dict[str, Tensor]) -> bool:
    """ONNX Runtime fuses attention where the mask is (1 - mask) * lowest, added to the scores.

    Transformers builds its own in a form that it doesn't know, but may accept a finished one.
    """
    short = [tensor[:, -8:] for tensor in example.values()]
    expected = module(*short)
    module.adds_mask = True
    with contextlib.suppress(Exception):
        torch.testing.assert_close(module(*short), expected)
        return True
    return False


def _add_pooling(module: ForwardPass, folder: Path, notices: list[Notice]) -> None:
    """A sentence-transformers folder lists what follows the model."""
    kinds = [part["type"].rpartition(".")[2] for part in read_json(folder / "modules.json")][1:]
    settings = read_json(folder / "1_Pooling/config.json")
    modes = [mode for key, mode in _POOLINGS.items() if settings.get(f"pooling_mode_{key}")]
    modes = modes or [settings.get("pooling_mode", "")]
    is_known = len(modes) == 1 and modes[0] in _POOLINGS.values()
    if is_known and kinds in (["Pooling"], ["Pooling", "Normalize"]):
        module.pooling, module.normalizes = modes[0], "Normalize" in kinds
    elif kinds:
        message = "The steps after the model in modules.json were left out, its pooling among them."
        notices.append(Notice(code="pooling_left_out", message=message))


def _pool(tokens: Tensor, mask: Tensor, mode: str) -> Tensor:
    if mode == "cls":
        return tokens[:, 0]
    weights = mask.unsqueeze(-1).to(tokens.dtype)
    if mode == "max":
        return tokens.masked_fill(weights == 0, torch.finfo(tokens.dtype).min).amax(1)
    if mode == "lasttoken":
        is_last = mask.cumsum(1) == mask.sum(1, keepdim=True)
        weights = weights * is_last.unsqueeze(-1).to(tokens.dtype)
    return (tokens * weights).sum(1) / weights.sum(1).clamp(min=1)
