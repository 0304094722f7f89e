"""Fixes: changes that may make a model faster. One class and one entry in `all_fixes` each."""

from batchgauge.config.runners import Runner
from batchgauge.config.schema import Config
from batchgauge_profiling.fixes.base import Fix, Recipe, Situation
from batchgauge_profiling.fixes.channels_last import ChannelsLast
from batchgauge_profiling.fixes.freeze import Freeze
from batchgauge_profiling.fixes.graph_edits import FusedAttention, ZeroSubnormals
from batchgauge_profiling.fixes.onnx.float16 import OnnxFloat16
from batchgauge_profiling.fixes.onnx.fusion import TransformerFusion
from batchgauge_profiling.fixes.onnx.int8 import DynamicInt8, StaticInt8
from batchgauge_profiling.fixes.onnx.layer_norm import SeparateLayerNorm
from batchgauge_profiling.fixes.onnx.unused_tokens import UnusedTokens
from batchgauge_profiling.fixes.other_runtimes import (
    AotInductor,
    CudaGraph,
    MaxAutotune,
    OnnxRuntime,
    ReduceOverhead,
    TorchCompile,
)
from batchgauge_profiling.fixes.precision import Autocast, Bfloat16, Cast, HalfPrecision, Tf32


def all_fixes(situation: Situation) -> list[Fix]:
    """In the order of the search: the cheap and promising first. Edits combine in this order."""
    abilities = situation.abilities
    on_onnx: list[Fix] = [
        OnnxRuntime(),
        UnusedTokens(),
        TransformerFusion(),
        SeparateLayerNorm(),
        DynamicInt8(reduce_range=not abilities.exact_int8),
        StaticInt8(reduce_range=not abilities.exact_int8),
        OnnxFloat16(),
    ]
    on_torch: list[Fix] = [
        ZeroSubnormals(),
        HalfPrecision(abilities.half or "float16"),
        Bfloat16(),
        ChannelsLast(),
        FusedAttention(),
        Freeze(),
        Tf32(),
        CudaGraph(),
    ]
    compilers: list[Fix] = [AotInductor(), TorchCompile(), ReduceOverhead(), MaxAutotune()]
    return (
        [*on_torch, *on_onnx, *compilers] if situation.on_gpu else [*on_onnx, *on_torch, *compilers]
    )


def configured_recipe(runner: Runner, config: Config) -> Recipe:
    """A runner with the config's `dtype` and `autocast`."""
    fixes = (config.dtype and Cast(config.dtype), config.autocast and Autocast())
    return Recipe(runner, tuple(fix for fix in fixes if isinstance(fix, Fix)))
