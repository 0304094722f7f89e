"""Pretrained ResNet-50 and MiniLM on every CPU runner.

Models that the folder lacks are downloaded from Hugging Face and traced, which needs
`pip install transformers==4.57.6`.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from harness.models.networks import trace
from harness.profiler import open_profiler

RUNNERS = ["TorchScriptCPU", "OnnxCPU", "TorchExportedProgramCPU", "TorchCompileCPU"]
MINILM_LENGTHS = {
    "inputs": [{"name": name, "shape": [1, "seq"]} for name in ("input_ids", "attention_mask")],
    "dims": {"seq": [32, 64, 128]},
}


class ResNet(nn.Module):
    def __init__(self, transformers: Any) -> None:
        super().__init__()
        self.net = transformers.AutoModelForImageClassification.from_pretrained(
            "microsoft/resnet-50"
        )
        self.example: tuple[Tensor, ...] = (torch.randn(1, 3, 224, 224),)

    def forward(self, pixel_values: Tensor) -> Any:
        return self.net(pixel_values=pixel_values, return_dict=False)[0]


class MiniLM(nn.Module):
    def __init__(self, transformers: Any) -> None:
        super().__init__()
        self.net = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
        padded = (torch.arange(32) < torch.tensor([[32], [30]])).long()  # So the mask is traced.
        self.example: tuple[Tensor, ...] = (torch.randint(1000, 20000, (2, 32)), padded)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Any:
        tokens = self.net(input_ids=input_ids, attention_mask=attention_mask, return_dict=False)[0]
        weights = attention_mask.unsqueeze(-1).to(tokens.dtype)
        return (tokens * weights).sum(1) / weights.sum(1).clamp(min=1e-9)


def traced_model(folder: Path, name: str) -> Path:
    path = folder / f"{name}.pt"
    if not path.exists():
        import transformers

        model = {"resnet50": ResNet, "minilm": MiniLM}[name](transformers)
        folder.mkdir(parents=True, exist_ok=True)
        with torch.no_grad():
            trace(path, model, *model.example)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["export", "runners"])
    parser.add_argument("--folder", type=Path, default=Path("benchmarks/out"))
    parser.add_argument("--model", choices=["resnet50", "minilm"], action="append")
    options = parser.parse_args()
    paths = [traced_model(options.folder, name) for name in options.model or ["resnet50", "minilm"]]
    if options.step == "export":
        return print(*paths, sep="\n")
    with tempfile.TemporaryDirectory() as folder, open_profiler(folder) as profiler:
        for path in paths:
            config: dict[str, Any] = {"batch_sizes": [1], "runners": RUNNERS}
            config |= MINILM_LENGTHS if path.stem == "minilm" else {}
            outcome = profiler.run(path, config)
            report = outcome.report
            print(path.stem, outcome.error or "", outcome.warnings, report.stages)
            for run in report.runners:
                latencies = [p.p50_latency for p in report.points if p.runner == run.runner]
                print(" ", run.model_dump(exclude_none=True, exclude={"stop_reasons"}), latencies)
    return None


if __name__ == "__main__":
    main()
