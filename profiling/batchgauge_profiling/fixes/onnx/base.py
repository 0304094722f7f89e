"""What the fixes of ONNX files share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from batchgauge_profiling.fixes.base import FileFix
from batchgauge_profiling.system.environment import require

_LARGEST_INLINE_BYTES = 1_500_000_000
"""Protobuf holds at most 2 GB, so larger weights go into a file beside the model."""


@dataclass(frozen=True)
class OnnxFix(FileFix):
    formats = ("onnx",)

    def load(self, path: Path) -> Any:
        """The model, in which each node has a name of its own."""
        require(self.name, "onnx", "onnxruntime", extra="onnx")
        import onnx

        model, seen = onnx.load(path), set()
        for index, node in enumerate(model.graph.node):
            if not node.name or node.name in seen:
                node.name = f"{node.op_type}_{index}"
            seen.add(node.name)
        return model


def is_large(path: Path) -> bool:
    files = (file for file in path.parent.rglob("*") if file.is_file())
    return sum(file.stat().st_size for file in files) > _LARGEST_INLINE_BYTES


def save(model: Any, target: Path, *, large: bool) -> None:
    import onnx

    onnx.save(model, target, save_as_external_data=large, location=f"{target.name}.data")


def operators(model: Any) -> set[str]:
    return {node.op_type for node in model.graph.node}
