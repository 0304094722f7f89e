"""The rules that apply to a model which is not torch's, and their fixes in its own terms."""

from batchgauge.audit import Finding

_ONNX = {
    "training-mode": "Call `model.eval()`, then export again.",
    "baked-batch": "Export again with a free batch size. Give `torch.onnx.export` its "
    "`dynamic_shapes`, and an example of 2 or more rows.",
    "float64": "Export the model with float32 weights and inputs.",
    "subnormal-weights": "Set the subnormal weights to zero. Or set ONNX Runtime's session option "
    "`session.set_denormal_as_zero` to 1 when serving.",
    "unfused-attention": "Fuse the attention. ONNX Runtime's transformer optimiser does it for "
    "the architectures that it knows; `try_fixes` measures whether that pays.",
    "depthwise-conv": None,
    "tensor-core-shape": None,
}
_ONNX_ON_GPU = {
    "half-precision": "Convert the file to float16. `dtype: float16` measures that, and hands "
    "back the file; check its outputs.",
    "tf32-off": "Leave the CUDA provider's `use_tf32` on when serving, and check the outputs.",
}
_FIXES = {"onnx": (_ONNX, _ONNX_ON_GPU)}
"""On any device, and on a GPU alone. None keeps the rule's own fix."""


def in_dialect(findings: list[Finding], dialect: str, *, on_gpu: bool) -> list[Finding]:
    if dialect not in _FIXES:
        return findings
    anywhere, gpu_only = _FIXES[dialect]
    fixes = {**anywhere, **(gpu_only if on_gpu else {})}
    return [
        finding.model_copy(update={"fix": fixes[finding.rule] or finding.fix})
        for finding in findings
        if finding.rule in fixes
    ]
