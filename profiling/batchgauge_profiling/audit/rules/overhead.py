"""Rules for time that goes to the host and not to arithmetic."""

from batchgauge.render.units import plural
from batchgauge_profiling.audit.evidence import Evidence, Hit, each
from batchgauge_profiling.audit.wording import some_of
from batchgauge_profiling.graph.ops import Op, tensor_infos

_REASONS = {
    **dict.fromkeys(("Print", "print"), "printing"),
    **dict.fromkeys(
        ("Bool", "is_nonzero", "higher_order::cond", "higher_order::while_loop"),
        "branching on a tensor",
    ),
    **dict.fromkeys(("item", "local_scalar_dense", "Int", "Float"), "`item`"),
    **dict.fromkeys(("IntImplicit", "FloatImplicit", "ScalarImplicit"), "`item`"),
    **dict.fromkeys(("nonzero", "nonzero_numpy", "argwhere"), "`nonzero`"),
    **dict.fromkeys(("unique", "unique2", "unique_dim", "unique_consecutive"), "`unique`"),
    **{k: f"`{k}`" for k in ("tolist", "masked_select", "bincount", "equal", "allclose")},
}

_IDLE_GPU_SHARE = 0.5
# A CPU dispatches an operator in a few µs, in which it could process this many values...
_SMALL_OPERATOR_VALUES = 8192
# ...or, since products run from registers, this many FLOPs for each of them.
_FLOPS_PER_VALUE = 16
_MANY_OPERATORS = 40


def host_sync(evidence: Evidence) -> Hit | None:
    found = [(op, reason) for op in evidence.graph.ops if (reason := _why_host_waits(op))]
    if not found:
        return None
    effect = (
        "Reading a value drains the GPU's queue, and rules out CUDA graphs."
        if evidence.device.is_gpu
        else "That costs little on a CPU, but stalls a GPU and breaks compiled graphs."
    )
    return Hit(
        each(op for op, _ in found),
        f"The model goes back to the host in {plural(len(found), 'place')}, for "
        f"{some_of(reason for _, reason in found)}. {effect}",
        "Keep values on the device. Remove prints, use `torch.where` and masks of a fixed shape "
        "in place of branches and selections, and read results after the call.",
        # A wait takes no device time, so its share would understate it.
        severity="high" if evidence.device.is_gpu else "low",
    )


def _why_host_waits(op: Op) -> str | None:
    if op.place.module_type == "Quantize":
        return None  # It reads its own scale, and runs on a CPU only.
    indices = tensor_infos(op.arguments.get("indices"))
    if op.kind == "index" and any(index.dtype == "bool" for index in indices):
        return "indexing by a mask"
    if op.kind == "where" and len(op.arguments) == 1:
        return _REASONS["nonzero"]
    if op.kind == "repeat_interleave" and op.tensor("repeats"):
        return None if op.arguments.get("output_size") else "`repeat_interleave`"
    return _REASONS.get(op.kind)


def launch_bound(evidence: Evidence) -> Hit | None:
    return _idle_gpu(evidence) if evidence.device.is_gpu else _small_operators(evidence)


def _idle_gpu(evidence: Evidence) -> Hit | None:
    busy_ms, latency_ms = evidence.busy_ms, evidence.latency_ms
    if busy_ms is None or not latency_ms or 1 - busy_ms / latency_ms < _IDLE_GPU_SHARE:
        return None
    return Hit(
        [],
        f"The GPU works for {busy_ms:.3g} ms of a {latency_ms:.3g} ms call. For the rest it "
        "waits for the host to launch the next kernel.",
        "Replay the call as a CUDA graph. The `TorchScriptCUDAGraph` runner measures that; "
        'larger batches and `torch.compile(mode="reduce-overhead")` help too.',
        share=1 - busy_ms / latency_ms,
        saving=0.8,
    )


def _small_operators(evidence: Evidence) -> Hit | None:
    """Judged by sizes and not by times, so that a busy machine gives the same answer."""
    ops = [
        op for op in evidence.graph.ops if op.outputs and not op.is_view and op.kind != "dropout"
    ]
    calls = sum(op.calls for op in ops)
    if calls < _MANY_OPERATORS or sum(map(_work, ops)) > calls * _SMALL_OPERATOR_VALUES:
        return None
    return Hit(
        [],
        f"A call runs {calls:,} operators so small that starting them costs more than their "
        "arithmetic.",
        "Use larger batches, or fuse the operators. `torch.compile` and ONNX Runtime both fuse.",
        share=evidence.share(op for op in ops if _work(op) <= op.calls * _SMALL_OPERATOR_VALUES),
        saving=0.5,
    )


def _work(op: Op) -> float:
    inputs = (op.tensor(name) for name in op.activations)
    values = max(tensor.numel for tensor in (*inputs, *op.outputs) if tensor)
    return op.calls * values + op.flops / _FLOPS_PER_VALUE
