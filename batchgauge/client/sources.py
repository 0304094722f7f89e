"""Turn whatever names a model into a file to upload: a path, a folder, `hf:NAME` or a module."""

import os
import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from batchgauge.client import folders, hub
from batchgauge.errors import InputError


@dataclass(frozen=True)
class Source:
    path: Path
    name: str
    """The job's, unless the config gives one."""
    samples: list[Path] = field(default_factory=list)
    """A module's example, where its file does not keep the values."""
    is_trace: bool = False


@dataclass(frozen=True)
class Sources:
    scratch: Path
    example: Any = None
    example_kwargs: Mapping[str, Any] | None = None
    batch_dim: Any = 0
    require_extra: Callable[[str], None] = lambda _: None
    """Refuses a model that needs an extra which no worker has."""

    def prepare(self, model: Any) -> Source:
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        if not isinstance(model, str | os.PathLike):
            return self._save(model, folder)
        path = Path(model)
        if os.fspath(model).startswith(hub.PREFIX) and not path.exists():
            packed = hub.download(os.fspath(model), folder, self.require_extra)
        else:
            packed = folders.pack(path, folder, self.require_extra)
        return Source(packed, packed.stem if packed.parent == folder else packed.name)

    def _save(self, module: Any, folder: Path) -> Source:
        torch = sys.modules.get("torch")
        if torch is None or not isinstance(module, torch.nn.Module):
            message = (
                f"A model is a path, `hf:ORG/NAME` or an nn.Module, not {type(module).__name__}."
            )
            raise InputError("not_a_model", message, "Save it, and give the file's path.")
        has_example = self.example is not None or self.example_kwargs
        if not has_example and not isinstance(module, torch.jit.ScriptModule):
            raise InputError(
                "inputs_required",
                "An nn.Module can be saved only with an example of its inputs.",
                "Give one, as in `client.submit(model, example=(x,))` or `profile(model, [x])`.",
            )
        from batchgauge.client import export

        example = export.arguments_of(
            () if self.example is None else self.example, self.example_kwargs
        )
        axis = None if self.batch_dim is None else int(self.batch_dim)
        saved = export.save_module(module, example, folder, axis)
        print(f"batchgauge: {saved.summary}", file=sys.stderr)
        samples = export.write_sample(module, saved, example, folder)
        return Source(saved.path, saved.path.stem, samples, saved.is_trace)
