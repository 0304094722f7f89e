"""Cut torch's errors down to what matters, and name the cure where one is known."""

import re
from pathlib import PureWindowsPath

import torch

from batchgauge.errors import BatchgaugeError, ModelError

OUT_OF_MEMORY = "out_of_memory"
MISSING_LIBRARY = "missing_library"
MODEL_FAILED = "model_failed"
UNSUPPORTED = "unsupported"
"""The first call at a shape failed, or did not do that shape's work."""
DEVICE_HINT = (
    "A tensor is on the CPU where the GPU is needed, or the reverse. Make it with "
    "`device=x.device` or keep it as a buffer, and export the model again."
)

_MESSAGE_CHARS = 700
_ANSI = re.compile(r"\x1b\[[0-9;]*m")
_RAISED = re.compile(r"^(?:builtins\.|RuntimeError: )*(\w*(?:Error|Exception)): ", re.MULTILINE)
_SCRIPTED_FRAME = re.compile(r'^  File "(.+)", line (\d+)', re.MULTILINE)
_TRACED_FRAME = re.compile(r"^(\S.*)\((\d+)\): \S+$", re.MULTILINE)
_NO_MEMORY = re.compile(
    r"CUDA out of memory|CUDA error: out of memory|can't allocate memory|std::bad_alloc"
    r"|Failed to allocate memory|CUBLAS_STATUS_ALLOC_FAILED|CUDNN_STATUS_ALLOC_FAILED"
    r"|CUDA failure 2: out of memory"
    # To word its message, torch's allocator asks NVML about the card, which MIG refuses.
    r"|NVML_SUCCESS == r INTERNAL ASSERT FAILED"
)
_WRONG_DEVICE = re.compile(
    r"same device|on (the )?cpu|cpu (\w+ )?tensor|torch\.cuda\.\w+Tensor|\bcuda:\d|device type",
    re.IGNORECASE,
)
_WRONG_SHAPE = re.compile(r"shape|size|dimension|guard failed|expected input at", re.IGNORECASE)
_CAPTURE = re.compile(r"stream is capturing|during (CUDA graph )?capture|StreamCapture")
_DEVICE_TAKEN = re.compile("busy or unavailable|cudaErrorDevicesUnavailable")
# ONNX Runtime puts C++ file names and whole function signatures before a cause.
_CPP_PLACE = re.compile(
    r"/\S+\.(?:cc|cpp|cu|h):\d+ [^()]*\([^()]*\)(?: const)?(?: \[with [^\]]*\])? "
)
_OWN_CLASS = re.compile(r"classType INTERNAL ASSERT.*__torch__\.(\S+) is not found")
_LIBRARIES = {"fbgemm": "fbgemm-gpu", "torch_ipex": "intel-extension-for-pytorch"}


def explain(error: BaseException) -> BatchgaugeError:
    if isinstance(error, BatchgaugeError):
        return error
    if is_out_of_memory(error):
        return ModelError(OUT_OF_MEMORY, f"Out of memory: {gist(error)}")
    if _DEVICE_TAKEN.search(str(error)):
        return ModelError(
            "device_unavailable",
            "Another process holds the GPU, whose compute mode allows only one at a time.",
            "Stop that process (`nvidia-smi` lists it), or run `nvidia-smi -c DEFAULT`.",
        )
    if _CAPTURE.search(str(error)):
        return ModelError(
            "capture_failed",
            f"The model cannot be captured as a CUDA graph: {gist(error)}",
            "A graph cannot read a tensor's values on the host, or copy from it. The audit's "
            "`host-sync` and `baked-device` findings show where the model does.",
        )
    if found := _OWN_CLASS.search(str(error)):
        return ModelError(
            "unsupported_output",
            f"The model returns its own class {found[1]}, which Python cannot receive.",
            "Return tensors, or tuples, lists or dicts of them, and export it again.",
        )
    return ModelError(MODEL_FAILED, gist(error))


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, BatchgaugeError):
        return error.code == OUT_OF_MEMORY
    kinds = (MemoryError, torch.OutOfMemoryError)
    return isinstance(error, kinds) or bool(_NO_MEMORY.search(str(error)))


def is_device_error(error: BaseException) -> bool:
    return bool(_WRONG_DEVICE.search(gist(error)))


def is_shape_error(error: BaseException) -> bool:
    return bool(_WRONG_SHAPE.search(gist(error)))


def gist(error: BaseException) -> str:
    """The model's own message and the user's line, without the interpreter's tracebacks."""
    if isinstance(error, BatchgaugeError):
        return error.message
    text = _CPP_PLACE.sub("", _ANSI.sub("", str(error))).strip()
    where = ""
    if "Traceback of TorchScript" in text and (raised := list(_RAISED.finditer(text))):
        where = _users_line(text[: raised[-1].start()])
        text = text[raised[-1].start(1) :].removeprefix("RuntimeError: ")
    elif not isinstance(error, RuntimeError):
        text = f"{type(error).__name__}: {text}"
    text = " ".join(text.split("\n\n")[0].split())
    if len(text) > _MESSAGE_CHARS:
        # A wrapped error has its cause at the end.
        text = f"{text[: _MESSAGE_CHARS // 2]} … {text[-_MESSAGE_CHARS // 2 :]}"
    return f"{text.rstrip('.')}{where}."


def _users_line(traceback: str) -> str:
    _, _, original = traceback.partition("original code")
    innermost_first = [*_TRACED_FRAME.findall(original), *_SCRIPTED_FRAME.findall(original)[::-1]]
    for file, line in innermost_first:
        path = PureWindowsPath(file)  # It splits at either kind of slash.
        if "torch" not in path.parts:
            return f" (at {path.name}:{line})"
    return ""


def explain_load(error: Exception) -> BatchgaugeError:
    """Why a file would not load."""
    text = str(error)
    ours = f"The worker has torch {torch.__version__}"
    if is_out_of_memory(error):
        return explain(error)
    if found := re.search(r"file with version (\d+), but the maximum .*? is (\d+)", text):
        return ModelError(
            "newer_format",
            f"The file has format version {found[1]}. {ours}, which reads up to {found[2]}.",
            "Export it with the worker's torch, or upgrade the worker.",
        )
    operator = r"(?:Unknown builtin op: |torch\.ops\.|torch\.classes\.)(\w+)(?:::|\.)(\w+)"
    if re.search("Unknown|resolve|registered", text) and (found := re.search(operator, text)):
        space, name = found.groups()
        if space in ("aten", "prim"):
            message = f"The model calls {space}::{name}. {ours}, which lacks it."
            return ModelError("missing_operator", message, "Export it with the worker's torch.")
        library = _LIBRARIES.get(space, space)
        return ModelError(
            "missing_operator",
            f"The model calls {space}::{name}, from the library {library}, which is not loaded.",
            f"Install {library} on the worker, or export the model without that operator.",
        )
    if "required keyword attribute 'value' is undefined" in text:
        return ModelError(
            "unloadable_model",
            "The file was saved after torch.jit.optimize_for_inference, and torch cannot load it.",
            "Save the model before optimize_for_inference, and apply that after loading.",
        )
    if "Legacy model format" in text:
        return ModelError(
            "legacy_format",
            "The file is in the legacy TorchScript format, which torch no longer reads.",
            "Export the model again with a current torch.",
        )
    return ModelError(
        "unloadable_model",
        f"The model would not load: {gist(error)}",
        f"{ours}. Check that the file loads there.",
    )
