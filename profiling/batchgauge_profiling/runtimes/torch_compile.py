"""An exported program under torch.compile."""

import torch

from batchgauge.config.runners import Runner
from batchgauge.config.schema import Config
from batchgauge_profiling.fixes.base import Recipe
from batchgauge_profiling.formats.exported import ProgramModel
from batchgauge_profiling.inputs.batch import Batch
from batchgauge_profiling.runtimes.base import Call, Variant
from batchgauge_profiling.runtimes.torch_plain import TorchRuntime
from batchgauge_profiling.system.compiler import require_compiler
from batchgauge_profiling.system.devices import Device

_RECOMPILE_LIMIT = 1 << 20


class CompiledRuntime(TorchRuntime):
    compiles_on_first_call = True

    @classmethod
    def code(cls, recipe: Recipe) -> str:
        mode = f", mode={_mode(recipe)!r}" if _mode(recipe) else ""
        return f"model = torch.compile(model, dynamic=False{mode})\n{super().code(recipe)}"

    @classmethod
    def serve_code(cls, recipe: Recipe) -> str:
        # With `dynamic=False`, each batch size would compile while its requests wait.
        return f"model = torch.compile(model, mode={_mode(recipe)!r})"

    @classmethod
    def check_installed(cls, runner: Runner) -> None:
        require_compiler(runner.name)

    def __init__(self, variant: Variant, device: Device, config: Config) -> None:
        super().__init__(variant, device, config)
        # Past its limit, torch would run the model uncompiled and only log it.
        torch._dynamo.config.recompile_limit = _RECOMPILE_LIMIT
        torch._dynamo.config.fail_on_recompile_limit_hit = True
        torch._dynamo.config.accumulated_recompile_limit = _RECOMPILE_LIMIT
        self._is_compiled = False

    def reset(self) -> None:
        self._is_compiled = False

    def _bind(self, batch: Batch) -> Call:
        # Kernels are tuned for the first shape that they see, even along a dynamic axis, and
        # the cache on disk would hand them to every other shape.
        torch.compiler.config.cache_key_tag = str([tensor.shape for tensor in batch.tensors])
        if not self._is_compiled:
            assert isinstance(self._model, ProgramModel)
            torch._dynamo.utils.counters.clear()
            mode = _mode(self.variant.recipe)
            self.entry = torch.compile(self._model.program.module(), dynamic=False, mode=mode)
            self._is_compiled = True
        if self.config.export.dynamic:
            for plan, tensor in zip(batch.sample.tensors, batch.tensors, strict=True):
                for axis in plan.dynamic_axes:
                    torch._dynamo.maybe_mark_dynamic(tensor, axis)
        return super()._bind(batch)

    def graph_counts(self) -> tuple[int, int]:
        counters = torch._dynamo.utils.counters
        return counters["stats"]["unique_graphs"], sum(counters["graph_break"].values())


def _mode(recipe: Recipe) -> str | None:
    return next((mode for mode in ("max-autotune", "reduce-overhead") if recipe.has(mode)), None)


RUNTIME = CompiledRuntime
