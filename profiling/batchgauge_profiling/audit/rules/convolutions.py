"""Rules for convolutions."""

from batchgauge.render.units import plural
from batchgauge_profiling.audit.evidence import Evidence, Hit, each
from batchgauge_profiling.graph.flops import CONVOLUTIONS
from batchgauge_profiling.graph.ops import Graph, Op

_TO_CHANNELS_LAST = "Call `.to(memory_format=torch.channels_last)` on the model and its inputs."


def conv_bn_fold(evidence: Evidence) -> Hit | None:
    norms = [op for op in evidence.graph.ops if _is_foldable(op, evidence.graph)]
    if not norms:
        return None
    return Hit(
        each(norms),
        f"{plural(len(norms), 'batch norm')} could be folded into the convolution before, "
        "which saves a pass over the activations each time.",
        "Fold the batch norms into their convolutions. `torch.jit.freeze(model.eval())` does it, "
        "as does `torch.nn.utils.fuse_conv_bn_eval` before an export.",
        saving=1,
    )


def _is_foldable(norm: Op, graph: Graph) -> bool:
    if "batch_norm" not in norm.kind or norm.arguments.get("training"):
        return False
    match graph.producers(norm, "input"):
        case [conv] if conv.kind in CONVOLUTIONS and norm.tensor("running_mean"):
            only_feeds_norm = len(graph.consumers(conv)) == 1 and conv.index not in graph.results
            return only_feeds_norm and "weight" not in conv.activations
    return False


def channels_last(evidence: Evidence) -> Hit | None:
    device = evidence.device
    ops = [op for op, _ in evidence.products if op.kind in CONVOLUTIONS and _is_channels_first(op)]
    if not ops or (device.is_gpu and not device.has_tensor_cores):
        return None
    backend = "Tensor Cores work" if device.is_gpu else "oneDNN works best"
    return Hit(
        each(ops),
        f"The channels come first (NCHW) in {plural(len(ops), 'convolution')}. {backend} with "
        "them last, so tensors are reordered around each one.",
        f"Switch to channels_last. {_TO_CHANNELS_LAST} Measure it: many models gain nothing.",
        saving=_layout_saving(evidence, ops),
    )


def _layout_saving(evidence: Evidence, ops: list[Op]) -> float:
    """The layout matters most to Tensor Cores in 16 bits. On a CPU, ResNet-50 gains nothing."""
    if not evidence.device.is_gpu:
        return 0.02
    is_half = any(t.dtype in ("float16", "bfloat16") for op in ops for t in op.outputs)
    return 0.25 if is_half else 0.05


def _is_channels_first(conv: Op) -> bool:
    """The output shows the layout that ran. Without a run, the weight is the best guess."""
    tensor = conv.outputs[0] if conv.outputs else conv.tensor("weight")
    return tensor is not None and tensor.channels_last is False


def depthwise_conv(evidence: Evidence) -> Hit | None:
    ops = [op for op, product in evidence.products if product.is_depthwise]
    if not ops:
        return None
    subject = f"The model has {plural(len(ops), 'depthwise convolution')}"
    if any(map(_is_channels_first, ops)):
        return Hit(
            each(ops),
            f"{subject} with the channels first. They are bound by memory, and their fastest "
            "kernels need channels_last.",
            f"Run the depthwise layers in channels_last. {_TO_CHANNELS_LAST}",
            saving=0.3,
        )
    return Hit(
        each(ops),
        f"{subject}. They are bound by memory, so they take longer than their FLOPs suggest.",
        "Keep them. Judge them by their measured time.",
        severity="info",
    )
