"""The models, and real rows for them: sentences of Python's manual, and crops of photographs."""

import random
import re
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from harness.models.networks import trace


@dataclass(frozen=True)
class Case:
    repository: str
    metric: str
    batch_sizes: list[int]
    other_batch_sizes: list[int]
    """For the separate check, which also has other rows and, for text, another length."""


CASES = {
    "minilm": Case("sentence-transformers/all-MiniLM-L6-v2", "cosine", [1, 8], [2, 5]),
    "reranker": Case("cross-encoder/ms-marco-MiniLM-L6-v2", "spearman", [1, 8], [2, 5]),
    "resnet50": Case("microsoft/resnet-50", "cosine", [1], [2]),
}
_ROWS, _OTHER_ROWS = 256, 100
_LENGTH, _OTHER_LENGTH = 48, 56


class Embedder(nn.Module):
    def __init__(self, net: Any) -> None:
        super().__init__()
        self.net = net

    def forward(self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor) -> Any:
        tokens = self.net(input_ids, attention_mask, token_type_ids, return_dict=False)[0]
        weights = attention_mask.unsqueeze(-1).to(tokens.dtype)
        return (tokens * weights).sum(1) / weights.sum(1).clamp(min=1)


class Reranker(Embedder):
    def forward(self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor) -> Any:
        return self.net(input_ids, attention_mask, token_type_ids, return_dict=False)[0]


class Classifier(Embedder):
    def forward(self, pixel_values: Tensor) -> Any:  # type: ignore[override]
        return self.net(pixel_values, return_dict=False)[0]


def prepare(name: str, folder: Path) -> None:
    """Writes rows.npz, other.npz, and the model as model.pt and, by hand, as float.onnx."""
    import transformers

    repository = CASES[name].repository
    if name == "resnet50":
        net = transformers.AutoModelForImageClassification.from_pretrained(repository)
        model: nn.Module = Classifier(net)
        rows, other = _crops(_ROWS, 0), _crops(_OTHER_ROWS, 1)
    else:
        is_pair = name == "reranker"
        kind = (
            transformers.AutoModelForSequenceClassification if is_pair else transformers.AutoModel
        )
        model = (Reranker if is_pair else Embedder)(kind.from_pretrained(repository))
        tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
        texts = _sentences(is_pair)
        rows = _tokens(tokenizer, texts[:_ROWS], _LENGTH)
        other = _tokens(tokenizer, texts[_ROWS : _ROWS + _OTHER_ROWS], _OTHER_LENGTH)
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(folder / "rows.npz", **rows)
    np.savez(folder / "other.npz", **other)
    example = tuple(torch.from_numpy(array[:2].copy()) for array in rows.values())
    if len(example) > 1:
        example[1][1, -3:] = 0  # So that the mask is traced.
    free = {0: "batch"} if name == "resnet50" else {0: "batch", 1: "seq"}
    with torch.no_grad():
        torch.onnx.export(
            model.eval(),
            example,
            str(folder / "float.onnx"),
            input_names=list(rows),
            dynamic_axes=dict.fromkeys(rows, free),
            opset_version=17,
            dynamo=False,
        )
        trace(folder / "model.pt", model, *example)


def _sentences(as_pairs: bool) -> list[tuple[str, ...]]:
    """A pair is a few words of a sentence, and that sentence or another."""
    prose = " ".join(" ".join(topics.values()).split())
    found = sorted(set(re.findall(r"[A-Z][a-z]+ [A-Za-z ,\"()-]{60,220}\.", prose)))
    draw = random.Random(0)
    draw.shuffle(found)
    if not as_pairs:
        return [(sentence,) for sentence in found]
    return [(" ".join(s.split()[2:8]), draw.choice([s, draw.choice(found)])) for s in found]


def _tokens(tokenizer: Any, texts: list[tuple[str, ...]], length: int) -> dict[str, Any]:
    columns = map(list, zip(*texts, strict=True))
    options = {"padding": "max_length", "truncation": True, "max_length": length}
    encoded = tokenizer(*columns, **options, return_tensors="np")
    return {name: encoded[name] for name in ("input_ids", "attention_mask", "token_type_ids")}


def _crops(count: int, seed: int) -> dict[str, Any]:
    from sklearn.datasets import load_sample_images

    photographs, draw, crops = load_sample_images().images, random.Random(seed), []
    for _ in range(count):
        image = torch.tensor(draw.choice(photographs)).permute(2, 0, 1) / 255
        side = draw.randint(160, image.shape[1])
        top, left = (draw.randint(0, size - side) for size in image.shape[1:])
        crop = image[None, :, top : top + side, left : left + side]
        crops.append(nn.functional.interpolate(crop, 224, mode="bilinear", antialias=True))
    mean, spread = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    return {"pixel_values": ((torch.cat(crops) - mean) / spread).numpy()}
