"""Fixes: changes that may make a model faster. One class and one entry in `all_fixes` each."""

from batchgauge.config.runners import Runner
from batchgauge.config.schema import Config
from batchgauge_profiling.fixes.base import Fix, Recipe, Situation
from batchgauge_profiling.fixes.channels_last import ChannelsLast
from batchgauge_profiling.fixes.freeze import Freeze
from batchgauge_profiling.fixes.other_runtimes import CudaGraph, OnnxRuntime, TorchCompile
from batchgauge_profiling.fixes.precision import Autocast, Cast, HalfPrecision, Tf32


def all_fixes(situation: Situation) -> list[Fix]:
    """In the order in which they edit a model."""
    half = HalfPrecision(situation.abilities.half or "float16")
    return [half, ChannelsLast(), Freeze(), Tf32(), CudaGraph(), OnnxRuntime(), TorchCompile()]


def configured_recipe(runner: Runner, config: Config) -> Recipe:
    """A runner with the config's `dtype` and `autocast`."""
    fixes = (config.dtype and Cast(config.dtype), config.autocast and Autocast())
    return Recipe(runner, tuple(fix for fix in fixes if isinstance(fix, Fix)))
