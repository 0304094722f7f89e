"""Rules for number formats, and for how products suit Tensor Cores."""

from batchgauge.audit import Severity
from batchgauge.render.units import plural
from batchgauge_profiling.audit.evidence import Evidence, Hardware, Hit, each
from batchgauge_profiling.audit.wording import some_of
from batchgauge_profiling.graph.flops import Product
from batchgauge_profiling.graph.ops import Op

# Tensor Cores load 16 bytes at a time.
_MULTIPLES = {"float32": 4, "float16": 8, "bfloat16": 8, "int8": 16, "qint8": 16}
# TorchScript writes a dtype as its number.
_FLOAT64 = ("float64", 7)
# A few stray subnormals in a large tensor cost nothing that can be measured.
_HARMFUL_SUBNORMAL_FRACTION = 0.001


def half_precision(evidence: Evidence) -> Hit | None:
    device = evidence.device
    ops = [op for op, product in evidence.products if product.dtype == "float32"]
    if not ops or not (device.has_tensor_cores or device.cpu_bfloat16):
        return None
    if device.is_gpu:
        hardware = "this GPU's Tensor Cores are fastest in half precision"
        dtype = "float16 or bfloat16" if device.has_tf32 else "float16"
    else:
        hardware, dtype = "this CPU has bfloat16 instructions", "bfloat16"
    return Hit(
        each(ops),
        f"float32 is used in {_products(len(ops))}, and {hardware}.",
        f"Run in {dtype}. Use `torch.autocast`, or convert the weights, and check the outputs.",
        saving=0.5 if device.is_gpu else 0.35,
    )


def tf32_off(evidence: Evidence) -> Hit | None:
    device = evidence.device
    found = [
        (op, product.family == "matmul")
        for op, product in evidence.products
        if product.dtype == "float32"
        and not (device.tf32_matmul if product.family == "matmul" else device.tf32_convolution)
    ]
    if not found or not device.has_tf32:
        return None
    switches = (
        '`torch.set_float32_matmul_precision("high")`'
        if is_matmul
        else "`torch.backends.cudnn.allow_tf32 = True`"
        for _, is_matmul in found
    )
    return Hit(
        each(op for op, _ in found),
        f"TF32 is off, which keeps {_products(len(found))} in float32 off the Tensor Cores.",
        f"Turn TF32 on. Put {some_of(switches)} in the serving code, and check the outputs: "
        "TF32 keeps 10 bits of mantissa.",
        saving=0.5,
    )


def tensor_core_shape(evidence: Evidence) -> Hit | None:
    found = [
        (op, padding)
        for op, product in evidence.products
        if (padding := _padding(product, evidence.device))
    ]
    if not found:
        return None
    found_by_cost = sorted(found, key=lambda item: -evidence.op_ms.get(item[0].index, 0.0))
    advice = (f"{change} in `{op.layer}`" for op, padding in found_by_cost for change in padding)
    return Hit(
        each(op for op, _ in found),
        f"Tensor Cores run below their best in {_products(len(found))}: widths should be "
        "multiples of 4 for TF32, 8 for float16 and bfloat16, and 16 for int8.",
        f"Pad the widths. Take {some_of(advice)}.",
        saving=0.15,
    )


def _padding(product: Product, device: Hardware) -> list[str]:
    usable = device.has_tf32 if product.dtype == "float32" else device.has_tensor_cores
    # A depthwise convolution has one channel to a group, whatever its width.
    if not usable or product.is_depthwise or product.dtype not in _MULTIPLES:
        return []
    multiple = _MULTIPLES[product.dtype] * product.groups
    return [
        f"{side} from {width} to {width + -width % multiple}"
        for side, width in (("inputs", product.inputs), ("outputs", product.outputs))
        if width % multiple
    ]


def _products(count: int) -> str:
    return "1 matmul or convolution" if count == 1 else f"{count:,} matmuls or convolutions"


def float64(evidence: Evidence) -> Hit | None:
    ops = [op for op in evidence.graph.ops if not op.is_view and _computes_in_float64(op)]
    if not ops:
        return None
    cost = "is up to 64 times slower" if evidence.device.is_gpu else "halves the vector width"
    return Hit(
        each(ops),
        f"float64 is used in {plural(len(ops), 'operator')}. It moves twice the bytes of "
        f"float32 and {cost}.",
        "Convert the model and its inputs to float32. NumPy arrays are the usual way in for "
        "float64.",
        saving=0.8 if evidence.device.is_gpu else 0.5,
    )


def _computes_in_float64(op: Op) -> bool:
    if op.arguments.get("dtype") in _FLOAT64:
        return True
    # A tensor with no axes is a Python number, which promotes nothing.
    return any(t.dtype == "float64" and t.shape for t in op.outputs or op.tensors())


def subnormal_weights(evidence: Evidence) -> Hit | None:
    ops = [op for op in evidence.graph.ops if not op.is_view and evidence.subnormals.get(op.index)]
    if not ops:
        return None
    total = sum(evidence.subnormals[op.index] for op in ops)
    harmful = [op for op in ops if _subnormal_fraction(op, evidence) >= _HARMFUL_SUBNORMAL_FRACTION]
    severity: Severity | None = "info" if evidence.device.is_gpu or not harmful else None
    return Hit(
        each(ops),
        f"The weights hold {plural(total, 'subnormal value')}. GPUs don't mind them, but many "
        "CPUs compute on them tens of times slower.",
        "Set the subnormal weights to zero. `w[w.abs() < torch.finfo(w.dtype).tiny] = 0` does "
        "it, or call `torch.set_flush_denormal(True)` when serving.",
        severity=severity,
        share=evidence.share(harmful or ops),
        saving=0.9,
    )


def _subnormal_fraction(op: Op, evidence: Evidence) -> float:
    stored = (op.tensor(name) for name in op.arguments if name not in op.activations)
    return evidence.subnormals[op.index] / max(sum(t.numel for t in stored if t), 1)


def apex(evidence: Evidence) -> Hit | None:
    if not evidence.apex:
        return None
    return Hit(
        [],
        "Apex is installed, but PyTorch's own mixed precision has replaced `apex.amp`.",
        "Use `torch.autocast` in place of `apex.amp`.",
        severity="info",
    )
