"""The rules. Each is a pure function from evidence to a hit, or to None."""

from collections.abc import Callable

from batchgauge_profiling.audit.evidence import Evidence, Hit
from batchgauge_profiling.audit.rules import convolutions, fusion, hardcoded, overhead, precision

RULES: dict[str, Callable[[Evidence], Hit | None]] = {
    "training-mode": hardcoded.training_mode,
    "baked-batch": hardcoded.baked_batch,
    "baked-device": hardcoded.baked_device,
    "half-precision": precision.half_precision,
    "tf32-off": precision.tf32_off,
    "tensor-core-shape": precision.tensor_core_shape,
    "float64": precision.float64,
    "subnormal-weights": precision.subnormal_weights,
    "apex": precision.apex,
    "conv-bn-fold": convolutions.conv_bn_fold,
    "channels-last": convolutions.channels_last,
    "depthwise-conv": convolutions.depthwise_conv,
    "unfused-attention": fusion.unfused_attention,
    "unfused-gelu": fusion.unfused_gelu,
    "in-place": fusion.in_place,
    "host-sync": overhead.host_sync,
    "launch-bound": overhead.launch_bound,
}
