"""The real child, in a process whose CUDA operators give values. Importing this sets that up."""

import ctypes

import torch

from batchgauge_profiling.child import measure_peaks, preload, prove, run
from tests.cuda.standin.build import VALUES

__all__ = ["measure_peaks", "preload", "prove", "run"]

ctypes.CDLL(VALUES).standin_compute_values()
# Fused kernels and cuDNN have no CPU twin, and so would give no values.
torch._C._jit_override_can_fuse_on_gpu(False)
torch.backends.cuda.enable_flash_sdp(False)
torch.backends.cuda.enable_mem_efficient_sdp(False)
torch.backends.cuda.enable_cudnn_sdp(False)
torch.backends.cudnn.enabled = False
