"""The fixes that can be tried: when each applies, what it changes, and the code that applies it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from batchgauge.config.runners import Engine, runner_for
from batchgauge_profiling.models.trial_run import TrialRun
from batchgauge_profiling.runtimes.base import Recipe

EXACT_TOLERANCE = 1e-3
ROUNDED_TOLERANCE = 1e-2
"""For the fixes that compute with fewer bits."""


@dataclass(frozen=True)
class Situation:
    recipe: Recipe
    trial: TrialRun
    rules: frozenset[str]
    """Of the audit's findings."""

    @property
    def on_gpu(self) -> bool:
        return self.recipe.runner.device == "cuda"

    @property
    def is_script(self) -> bool:
        return self.trial.file.format == "torchscript"

    @property
    def is_float32(self) -> bool:
        own = "float32" in self.trial.facts.dtypes and self.recipe.dtype is None
        return (own or self.recipe.dtype == "float32") and not self.recipe.autocast


@dataclass(frozen=True)
class Remedy:
    name: str
    title: str
    apply: Callable[[Recipe, Situation], Recipe]
    obstacle: Callable[[Situation], str | None]
    """Why it does not apply, if it doesn't."""
    is_engine: bool = False


def _on(engine: Engine) -> Callable[[Recipe, Situation], Recipe]:
    def apply(recipe: Recipe, _: Situation) -> Recipe:
        runner = runner_for(engine, recipe.runner.device)
        return replace(recipe, runner=runner, autocast=recipe.autocast and runner.autocast)

    return apply


def _first(*obstacles: tuple[bool, str]) -> str | None:
    return next((reason for applies, reason in obstacles if applies), None)


_NOT_SCRIPT = "It applies to TorchScript only."
_NOT_FLOAT32 = "The model does not compute in float32."

REMEDIES = (
    Remedy(
        "freeze",
        "Freeze the model and fold its constants",
        lambda recipe, _: replace(recipe, freeze=True),
        lambda s: _first(
            (not s.is_script, _NOT_SCRIPT), (s.trial.frozen, "The model is already frozen.")
        ),
    ),
    Remedy(
        "channels-last",
        "Store convolution weights channels-last",
        lambda recipe, _: replace(recipe, channels_last=True),
        lambda s: _first(
            ("channels-last" not in s.rules, "The audit found no convolution that it would help."),
            (s.trial.frozen, "A frozen model's weights are constants."),
        ),
    ),
    Remedy(
        "half-precision",
        "Compute in half precision",
        lambda recipe, s: replace(recipe, dtype=s.trial.abilities.half),
        lambda s: _first(
            (s.trial.abilities.half is None, "This device has no native 16-bit arithmetic."),
            (not s.is_float32, _NOT_FLOAT32),
        ),
    ),
    Remedy(
        "tf32",
        "Allow TF32 in matrix products",
        lambda recipe, _: replace(recipe, tf32=True),
        lambda s: _first(
            (not s.trial.abilities.tf32, "It needs an Ampere or newer GPU."),
            (not s.is_float32, _NOT_FLOAT32),
        ),
    ),
    Remedy(
        "cuda-graph",
        "Replay the model as a CUDA graph",
        _on("cuda_graph"),
        lambda s: _first((not s.on_gpu, "It needs a GPU.")),
        is_engine=True,
    ),
    Remedy("onnx-runtime", "Run on ONNX Runtime", _on("onnx"), lambda _: None, is_engine=True),
    Remedy(
        "torch-compile", "Run under torch.compile", _on("compile"), lambda _: None, is_engine=True
    ),
)


def combine(winners: Sequence[Remedy], situation: Situation) -> tuple[list[Remedy], Recipe]:
    """The first engine among the winners, which come fastest first, and all that goes with it."""
    engine = next((remedy for remedy in winners if remedy.is_engine), None)
    recipe = engine.apply(situation.recipe, situation) if engine else situation.recipe
    runner, used = recipe.runner, [engine] if engine else []
    for remedy in winners:
        changed = remedy.apply(recipe, situation)
        # The exporters freeze by themselves. ONNX Runtime picks its own layouts.
        useless = (changed.freeze and runner.format != "torchscript") or (
            changed.channels_last and runner.format == "onnx"
        )
        useless |= changed.tf32 and changed.dtype not in (None, "float32")
        if not remedy.is_engine and not useless and changed.dtype in (None, *runner.dtypes):
            recipe = changed
            used.append(remedy)
    return used, recipe


def tolerance(recipe: Recipe, situation: Situation) -> float:
    rounds = recipe.tf32 or recipe.dtype not in (None, "float32") or recipe.autocast
    # cuDNN convolves in TF32 by default, so any change of kernel on a GPU moves the outputs.
    return ROUNDED_TOLERANCE if rounds or situation.on_gpu else EXACT_TOLERANCE


def code_for(recipe: Recipe, situation: Situation) -> str:
    """Lines that apply a recipe to the eager `model`, given the tuple `inputs`."""
    lines = ['torch.set_float32_matmul_precision("high")'] if recipe.tf32 else []
    if recipe.dtype:
        lines += [
            f"model = model.to(torch.{recipe.dtype})",
            f"inputs = tuple(x.to(torch.{recipe.dtype}) if x.is_floating_point() else x "
            "for x in inputs)",
        ]
    if recipe.channels_last:
        lines.append("model = model.to(memory_format=torch.channels_last)")
    if recipe.freeze:
        lines.append("model = torch.jit.freeze(torch.jit.trace(model.eval(), inputs))")
    cuda = f'("CUDAExecutionProvider", {{"use_tf32": {int(recipe.tf32)}}})'
    provider = cuda if situation.on_gpu else '"CPUExecutionProvider"'
    lines += {
        "compile": ["model = torch.compile(model)"],
        "onnx": [
            'torch.onnx.export(model, inputs, "model.onnx", dynamo=False)',
            f'session = onnxruntime.InferenceSession("model.onnx", providers=[{provider}])',
            "feeds = {i.name: x.cpu().numpy() for i, x in zip(session.get_inputs(), inputs)}",
            "outputs = session.run(None, feeds)",
        ],
        "cuda_graph": [
            "graph = torch.cuda.CUDAGraph()",
            "with torch.no_grad(), torch.cuda.graph(graph):  # after a few warm-up calls",
            "    outputs = model(*inputs)",
            "graph.replay()  # for each call, after copying new data into `inputs`",
        ],
    }.get(recipe.runner.engine, [])
    return "\n".join(lines)
