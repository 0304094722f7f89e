"""Rules for chains of small operators that one kernel could replace."""

import math
from collections.abc import Callable

from batchgauge.render.units import plural
from batchgauge_profiling.audit.evidence import Evidence, Hit, each
from batchgauge_profiling.audit.wording import some_of
from batchgauge_profiling.graph.flops import MATMULS
from batchgauge_profiling.graph.ops import Graph, Op

_ARITHMETIC = frozenset({"add", "mul", "div", "pow"})
_RESHAPING = frozenset(
    {"view", "unsafe_view", "reshape", "expand", "contiguous", "clone", "permute", "transpose"}
    | {"to", "to_copy", "type_as", "flatten", "unflatten", "squeeze", "unsqueeze"}
)
_SCALING_AND_MASKING = _RESHAPING | {"add", "sub", "mul", "div", "masked_fill", "where"}
_GELU_CUBIC_TERM = 0.044715
# Bounds each search, which keeps the rules linear in the size of the graph.
_REACH = 10

Step = Callable[[Op], list[Op]]


def unfused_attention(evidence: Evidence) -> Hit | None:
    graph = evidence.graph
    places = []
    for softmax in graph.of_kind("softmax", "safe_softmax"):
        scores = _path(softmax, graph.producers, _SCALING_AND_MASKING, _multiplies_activations)
        mixing = _path(softmax, graph.consumers, _RESHAPING | {"dropout"}, _multiplies_activations)
        if scores and mixing:
            places.append([*reversed(scores), softmax, *mixing])
    if not places:
        return None
    return Hit(
        places,
        f"Attention is written out as matmul, softmax, matmul in {plural(len(places), 'place')}, "
        "so the whole matrix of scores goes through memory several times.",
        "Call `F.scaled_dot_product_attention`. With `nn.MultiheadAttention` pass "
        '`need_weights=False`; with Transformers, `attn_implementation="sdpa"`.',
        saving=0.5 if evidence.device.is_gpu else 0.25,
    )


def _multiplies_activations(op: Op) -> bool:
    if op.kind == "einsum":
        return bool(op.activations)
    return op.kind in MATMULS and op.activations.issuperset(MATMULS[op.kind])


def unfused_gelu(evidence: Evidence) -> Hit | None:
    graph = evidence.graph
    places = [ops for op in graph.of_kind("erf", "tanh") if (ops := _gelu_around(op, graph))]
    if not places:
        return None
    return Hit(
        places,
        f"GELU is written out in small operators in {plural(len(places), 'place')}, each of "
        "which is a pass over memory.",
        'Call `F.gelu`. For the tanh form pass `approximate="tanh"`.',
        saving=0.7,
    )


def _gelu_around(curve: Op, graph: Graph) -> list[Op]:
    """x/2 * (1 + erf(x/√2)), or x/2 * (1 + tanh(√(2/π) * (x + 0.044715 x³)))."""
    after = _path(curve, graph.consumers, frozenset({"add"}), lambda op: op.kind == "mul")
    if len(after) != 2:
        return []
    if curve.kind == "erf":
        before = _scalings(graph.producers(curve))
    else:
        cubic = _path(curve, graph.producers, _ARITHMETIC, _scales_by_cubic_term)
        if not cubic:
            return []
        before = [*(op for op in graph.producers(cubic[-1]) if op.kind == "pow"), *cubic]
    halving = _scalings([*graph.producers(after[-1]), *graph.consumers(after[-1])])
    return [*before, curve, *after, *halving]


def _scalings(ops: list[Op]) -> list[Op]:
    return [op for op in ops if op.kind in ("mul", "div") and len(op.activations) == 1]


def _scales_by_cubic_term(op: Op) -> bool:
    return op.kind == "mul" and any(
        isinstance(value, float) and math.isclose(value, _GELU_CUBIC_TERM, rel_tol=0.01)
        for value in op.arguments.values()
    )


def _path(start: Op, step: Step, through: frozenset[str], goal: Callable[[Op], bool]) -> list[Op]:
    """The shortest way from `start` to a goal, passing only operators of the given kinds."""
    paths, seen = [[start]], {start.index}
    for _ in range(_REACH):
        longer = []
        for path in paths:
            for op in step(path[-1]):
                if goal(op):
                    return [*path[1:], op]
                if op.kind in through and op.index not in seen:
                    seen.add(op.index)
                    longer.append([*path, op])
        paths = longer
    return []


def in_place(evidence: Evidence) -> Hit | None:
    # In inference dropout does nothing, and freezing removes it.
    ops = [op for op in evidence.graph.ops if op.in_place and "dropout" not in op.kind]
    if not ops:
        return None
    return Hit(
        each(ops),
        f"The model has {plural(len(ops), 'in-place operator')} "
        f"({some_of(op.name.removeprefix('aten::') for op in ops)}). They save memory, and can "
        "keep TorchScript's fuser from joining their neighbours. `torch.compile` doesn't mind.",
        "Keep them, unless a measurement shows otherwise.",
        severity="info",
    )
