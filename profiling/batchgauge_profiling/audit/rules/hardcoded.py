"""Rules for what an export wrote into the code for good."""

from batchgauge.render.units import plural
from batchgauge_profiling.audit.evidence import Evidence, Hit, each
from batchgauge_profiling.audit.wording import some_of
from batchgauge_profiling.graph.ops import Op


def training_mode(evidence: Evidence) -> Hit | None:
    ops = [op for op in evidence.graph.ops if _is_training(op)]
    if not ops:
        return None
    return Hit(
        each(ops),
        f"Training mode is written into {plural(len(ops), 'operator')} "
        f"({some_of(op.kind for op in ops)}). `eval()` can't turn it off, so the model does "
        "extra work and its outputs are not those of inference.",
        "Call `model.eval()`, then trace or export again. "
        "Pass `training=self.training` to functional dropout.",
        severity="high",
    )


def _is_training(op: Op) -> bool:
    def positive(name: str) -> bool:
        value = op.arguments.get(name)
        return isinstance(value, int | float) and value > 0

    if "batch_norm" in op.kind:
        # Without running statistics, a norm uses the batch's in every mode.
        return positive("training") and op.tensor("running_mean") is not None
    if "dropout" in op.kind:
        return positive("train") and positive("p")
    recurrent_dropout = positive("train") and positive("dropout")
    return (
        recurrent_dropout or positive("dropout_p") or ("rrelu" in op.kind and positive("training"))
    )


def baked_batch(evidence: Evidence) -> Hit | None:
    ops = [op for op in evidence.graph.ops if _fixes_batch(op, evidence.batch_size)]
    if not ops and not evidence.batch_limit:
        return None
    causes = []
    if ops:
        targets = some_of(list(_target_shape(op)) for op in ops)
        causes.append(f"The batch size is written into a reshape, to {targets}.")
    if evidence.batch_limit:
        causes.append(f"The file runs at one batch size only. {evidence.batch_limit}")
    return Hit(
        each(ops),
        " ".join(causes),
        "Export again with a free batch size. Write `x.size(0)` or -1 in place of `len(x)` or a "
        "number, don't loop over rows, and give `torch.export` its `dynamic_shapes`.",
        # With nothing but the code to go by, this may be a model that is never batched.
        severity="high" if evidence.batch_limit else "medium",
    )


def _target_shape(op: Op) -> tuple[object, ...]:
    """The shape that a reshape asks for, if all of it is written in the code."""
    if op.kind in ("view", "reshape", "unsafe_view"):
        for name in ("size", "shape"):
            if name in op.literals and isinstance(target := op.arguments[name], tuple):
                return target
    return ()


def _fixes_batch(op: Op, batch_size: int | None) -> bool:
    target, tensor = _target_shape(op), op.tensor("self")
    if not target or tensor is None or "self" not in op.activations:
        return False
    return tensor.shape[:1] == target[:1] == (batch_size,)


def baked_device(evidence: Evidence) -> Hit | None:
    pinned = [(op, device) for op in evidence.graph.ops if (device := _pinned_device(op))]
    if not pinned and not evidence.retargeted:
        return None
    devices = some_of(f"`{name}`" for name in evidence.retargeted or (name for _, name in pinned))
    outcome = (
        "It was replaced for this job, but elsewhere the file runs only on that device."
        if evidence.retargeted
        else "On any other device the file fails, or copies tensors on every call."
    )
    return Hit(
        each(op for op, _ in pinned),
        f"The device {devices} is written in the code. {outcome}",
        "Trace on the device that will serve the model. Or keep such tensors as buffers, "
        "or script the code that says `device=x.device`.",
        severity="medium" if evidence.retargeted else "low",
    )


def _pinned_device(op: Op) -> str | None:
    if op.kind in ("cpu", "cuda"):
        return op.kind
    device = op.arguments.get("device")
    return device if "device" in op.literals and isinstance(device, str) else None
