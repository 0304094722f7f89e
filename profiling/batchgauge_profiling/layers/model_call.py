"""A loaded model with one call's inputs, as the audit and the layer pass take it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from batchgauge.roofline import Peaks


@dataclass(frozen=True)
class ModelCall:
    module: torch.nn.Module
    """A ScriptModule, `program.module()` or an OnnxModule, already on the device."""
    method: str = "forward"
    args: Sequence[Any] | None = None
    """None when no inputs ran, which leaves only the code to read."""
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    autocast: torch.dtype | None = None
    batch_size: int | None = None
    latency_ms: float | None = None
    """What the sweep measured for these inputs."""
    device_time_ms: float | None = None
    retargeted: Sequence[str] = ()
    """The devices written in the file that the loader has already replaced."""
    batch_limit: str | None = None
    """Why the sweep saw larger batches fail or be ignored."""
    optimization: str = "default"
    """ONNX Runtime's level, as in the config."""
    peaks: Peaks | None = None
    copies_are_timed: bool = False
    """Whether `latency_ms` includes the copies to and from a GPU."""

    def fresh_inputs(self) -> tuple[Sequence[Any], Mapping[str, Any]]:
        """Copies, since a model may change its inputs."""
        if self.args is None:
            raise ValueError("The model can't be run without inputs.")
        inputs = tuple(self.args), dict(self.kwargs)
        args, kwargs = tree_map_only(torch.Tensor, torch.clone, inputs)
        return args, kwargs

    @contextmanager
    def running(self) -> Iterator[None]:
        """The modes in which the model is timed."""
        with ExitStack() as modes:
            modes.enter_context(torch.inference_mode())
            if self.autocast is not None:
                modes.enter_context(torch.autocast(self.device.type, self.autocast))
            yield
