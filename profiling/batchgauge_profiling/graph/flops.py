"""Matrix products and convolutions: their sizes, and their FLOPs at two to a multiply-add.

Pointwise work is not counted, as in published figures and in torch's own counter.
"""

import functools
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from batchgauge_profiling.graph.ops import Op, Pack, TensorInfo, tensor_infos

CONVOLUTIONS = frozenset(
    {"convolution", "convolution_mode", "conv1d", "conv2d", "conv3d"}
    | {"conv_transpose1d", "conv_transpose2d", "conv_transpose3d"}
)
MATMULS = {
    "matmul": ("self", "other"),
    "linalg_matmul": ("self", "other"),
    "mm": ("self", "mat2"),
    "bmm": ("self", "mat2"),
    "int_mm": ("self", "mat2"),
    "scaled_mm": ("self", "mat2"),
    "mv": ("self", "vec"),
    "dot": ("self", "tensor"),
    "addmm": ("mat1", "mat2"),
    "addmv": ("mat", "vec"),
    "addbmm": ("batch1", "batch2"),
    "baddbmm": ("batch1", "batch2"),
}
"""The names of each one's left and right operands."""

_GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}
_FUSED_ATTENTION = frozenset({"native_multi_head_attention", "transformer_encoder_layer_fwd"})
_QUANTIZED_CONVOLUTION = re.compile(r"quantized::conv(_transpose)?\dd(?!.*pack)")
_QUANTIZED_LINEAR = re.compile(r"quantized::linear(?!.*pack)")
_FLOATS = ("float", "bfloat")


@dataclass(frozen=True)
class Product:
    """What decides how a layer suits Tensor Cores. `inputs` and `outputs` are its widths."""

    family: Literal["matmul", "convolution", "recurrent"]
    dtype: str
    inputs: int
    outputs: int
    groups: int = 1
    has_weight: bool = True

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith(_FLOATS)

    @property
    def is_depthwise(self) -> bool:
        return self.family == "convolution" and self.groups == self.inputs > 1


def product_of(op: Op) -> Product | None:
    """None for other operators, and where the sizes show only in a run that wasn't made."""
    family = _family(op.kind)
    return family.sizes(op) if family else None


def count_flops(op: Op) -> int:
    """For one observed call."""
    family = _family(op.kind)
    return 2 * family.multiply_adds(op) if family and op.outputs else 0


@dataclass(frozen=True)
class _Family:
    sizes: Callable[[Op], Product | None]
    multiply_adds: Callable[[Op], int]


@functools.cache
def _family(kind: str) -> _Family | None:
    if kind in MATMULS:
        return _Family(_matmul, _matmul_work)
    if kind == "linear" or _QUANTIZED_LINEAR.match(kind):
        return _Family(_linear, _linear_work)
    if kind in CONVOLUTIONS or _QUANTIZED_CONVOLUTION.match(kind):
        return _Family(_convolution, _convolution_work)
    if _gates(kind):
        return _Family(_recurrent, _recurrent_work)
    if kind.startswith("scaled_dot_product_"):
        return _Family(_attention, _attention_work)
    if kind in _FUSED_ATTENTION:
        return _Family(_fused_attention, _fused_attention_work)
    return _OTHERS.get(kind)


def _dtype(op: Op, operand: TensorInfo) -> str:
    """Under autocast only the output shows the precision that was used."""
    if operand.dtype == "float32" and op.outputs and op.outputs[0].dtype.startswith(_FLOATS):
        return op.outputs[0].dtype
    return operand.dtype


def _pack(op: Op) -> Pack | None:
    return next((value for value in op.arguments.values() if isinstance(value, Pack)), None)


def _weight(op: Op) -> TensorInfo | None:
    return op.tensor("weight") or next(tensor_infos(_pack(op)), None)


def _matmul(op: Op) -> Product | None:
    left_name, right_name = MATMULS[op.kind]
    left, right = op.tensor(left_name), op.tensor(right_name)
    if left and len(left.shape) >= 2 and left_name not in op.activations:
        return Product("matmul", _dtype(op, left), left.shape[-1], left.shape[-2])
    if right is None or len(right.shape) < 2:
        return None
    stored = right_name not in op.activations
    return Product("matmul", _dtype(op, right), right.shape[-2], right.shape[-1], has_weight=stored)


def _matmul_work(op: Op) -> int:
    left = op.tensor(MATMULS[op.kind][0])
    if left is None:
        return 0
    summed_batches = left.shape[0] if op.kind == "addbmm" else 1
    return op.outputs[0].numel * left.shape[-1] * summed_batches


def _linear(op: Op) -> Product | None:
    weight = _weight(op)
    if weight is None or len(weight.shape) < 2:
        return None
    stored = "weight" not in op.activations
    return Product("matmul", _dtype(op, weight), weight.shape[1], weight.shape[0], 1, stored)


def _linear_work(op: Op) -> int:
    """A bilinear layer's weight has one axis more, and is counted the same way."""
    weight = _weight(op)
    return op.outputs[0].numel * math.prod(weight.shape[1:] or weight.shape) if weight else 0


def _is_transposed(op: Op) -> bool:
    return "transpose" in op.kind or op.arguments.get("transposed") is True


def _convolution(op: Op) -> Product | None:
    weight, pack = _weight(op), _pack(op)
    groups = pack.groups if pack else op.arguments.get("groups")
    if weight is None or not isinstance(groups, int):
        return None
    widths = weight.shape[1] * groups, weight.shape[0]
    inputs, outputs = widths[::-1] if _is_transposed(op) else widths
    stored = "weight" not in op.activations
    return Product("convolution", _dtype(op, weight), inputs, outputs, groups, stored)


def _convolution_work(op: Op) -> int:
    weight = _weight(op)
    positions = op.tensors()[0] if _is_transposed(op) else op.outputs[0]
    return positions.numel * math.prod(weight.shape[1:]) if weight else 0


def _gates(kind: str) -> int | None:
    cell = re.sub(r"^quantized(_|::quantized_)|_cell(_dynamic)?$", "", kind)
    return _GATES.get(cell)


def _recurrent_matrices(op: Op) -> list[TensorInfo]:
    stored = tuple(op.arguments.get(name) for name in ("params", "w_ih", "w_hh"))
    return [tensor for tensor in tensor_infos(stored) if len(tensor.shape) == 2]


def _recurrent(op: Op) -> Product | None:
    matrices = _recurrent_matrices(op)
    if not matrices:
        return None
    rows, inputs = matrices[0].shape
    return Product("recurrent", _dtype(op, matrices[0]), inputs, rows // (_gates(op.kind) or 1))


def _recurrent_work(op: Op) -> int:
    steps = math.prod(op.tensors()[0].shape[:-1])
    return steps * sum(matrix.numel for matrix in _recurrent_matrices(op))


def _attention(op: Op) -> Product | None:
    query, value = op.tensor("query"), op.tensor("value")
    if query is None or value is None:
        return None
    return Product("matmul", _dtype(op, query), query.shape[-1], value.shape[-1], has_weight=False)


def _attention_work(op: Op) -> int:
    query, key, value = op.tensors()[:3]
    scores = math.prod(op.outputs[0].shape[:-1]) * key.shape[-2]
    return scores * (query.shape[-1] + value.shape[-1])


def _fused_attention(op: Op) -> Product | None:
    weight = op.tensor("proj_weight")
    if weight is None:
        return None
    return Product("matmul", _dtype(op, weight), weight.shape[1], weight.shape[0])


def _fused_attention_work(op: Op) -> int:
    """Self-attention in one operator: each token meets every matrix and every other token."""
    *batch, length, width = op.tensors()[0].shape
    names = ("qkv_weight", "proj_weight", "ffn_weight_1", "ffn_weight_2")
    projections = sum(weight.numel for name in names if (weight := op.tensor(name)))
    return math.prod(batch) * length * (projections + 2 * length * width)


def _tensordot_work(op: Op) -> int:
    left, axes = op.tensors()[0], op.arguments.get("dims_self")
    if not isinstance(axes, tuple):
        return 0
    return op.outputs[0].numel * math.prod(left.shape[axis] for axis in axes)


def _einsum_axes(op: Op) -> tuple[list[dict[str, int]], set[str]]:
    """Each operand's sizes by label, and the labels of the result."""
    equation, operands = op.arguments.get("equation"), op.tensors()
    if not isinstance(equation, str):
        return [], set()
    written, arrow, result = equation.replace(" ", "").partition("->")
    terms = written.split(",")
    if len(terms) != len(operands):
        return [], set()
    axes = []
    for term, operand in zip(terms, operands, strict=True):
        before, _, after = term.partition("...")
        hidden = len(operand.shape) - len(before) - len(after)
        labels = [*before, *(f".{i}" for i in range(hidden, 0, -1)), *after]
        axes.append(dict(zip(labels, operand.shape, strict=True)))
    if not arrow:
        result = "." + "".join(label for label in written if written.count(label) == 1)
    return axes, {label for sizes in axes for label in sizes if label[0] in result}


def _einsum(op: Op) -> Product | None:
    axes, kept = _einsum_axes(op)
    if len(axes) != 2:
        return None
    left, right = axes
    summed = [size for label, size in right.items() if label in left and label not in kept]
    outputs = math.prod(size for label, size in right.items() if label not in left)
    if not summed:
        return None
    dtype = _dtype(op, op.tensors()[1])
    return Product("matmul", dtype, math.prod(summed), outputs, has_weight=False)


def _einsum_work(op: Op) -> int:
    """Operands are contracted from left to right."""
    axes, kept = _einsum_axes(op)
    work, held = 0, axes[0] if axes else {}
    for position, operand in enumerate(axes[1:], 2):
        both = {label: max(held.get(label, 0), operand.get(label, 0)) for label in held | operand}
        needed = kept.union(*axes[position:])
        if (held.keys() & operand.keys()) - needed:
            work += math.prod(both.values())
        held = {label: size for label, size in both.items() if label in needed}
    return work


_OTHERS = {
    "bilinear": _Family(_linear, _linear_work),
    "einsum": _Family(_einsum, _einsum_work),
    "tensordot": _Family(lambda _: None, _tensordot_work),
}
