"""Recognise files that are uploaded by mistake. torch calls nearly all of them corrupted."""

import re
from dataclasses import dataclass

from batchgauge.errors import InputError
from batchgauge.packages.archive import Archive
from batchgauge.quoting import quoted

HEAD_BYTES = 1024
HOW_TO_EXPORT = (
    "Build the model and load its weights. With a tuple of inputs as `example`, call "
    "`client.submit(model, example=example)`, or upload what "
    '`torch.export.save(torch.export.export(model.eval(), example), "model.pt2")` or '
    '`torch.jit.trace(model.eval(), example, strict=False).save("model.pt")` writes.'
)
_DOWNLOAD_FAILED = "A download failed and saved its error: check the URL and the credentials."
_UNPACK = "Unpack it and upload the model file, or use a zip."


@dataclass(frozen=True)
class WrongFile:
    what: str
    hint: str = HOW_TO_EXPORT
    code: str = "not_a_model"

    def refusal(self, subject: str) -> InputError:
        return InputError(self.code, f"{subject} is {self.what}.", self.hint)


_CHECKPOINT = WrongFile(
    "a checkpoint written by torch.save, which holds weights or pickled objects but no "
    "TorchScript code to run",
    code="checkpoint",
)
_LFS = WrongFile(
    "a Git LFS pointer, not the model that it stands for",
    "Fetch LFS content in CI: run `git lfs pull`, or set `lfs: true` on actions/checkout.",
    "lfs_pointer",
)
_UTF16 = rb"(\xff\xfe|\xfe\xff\0)"
_TEXT_START = rb"(\xef\xbb\xbf)?\s*"

_BY_HEAD: tuple[tuple[bytes, WrongFile], ...] = (
    (rb"\Z", WrongFile("empty (0 bytes)", "Check the step that exports it.", "empty_file")),
    (_TEXT_START + rb"version https://(git-lfs|hawser)", _LFS),
    (_UTF16 + rb"v\0e\0r\0s\0i\0o\0n\0 \0h\0", _LFS),
    (
        _UTF16 + rb"P\0K",
        WrongFile(
            "damaged: a shell rewrote it as UTF-16 text",
            "Save it with `curl -o` or `Copy-Item`, not with PowerShell's `>`.",
            "damaged_file",
        ),
    ),
    (_UTF16, WrongFile("UTF-16 text, not a model", _DOWNLOAD_FAILED)),
    (rb"\x80.(\x95.{8})?\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19", _CHECKPOINT),
    (rb"(\./)?(sys_info|pickle|storages|tensors|\./@PaxHeader)\0.{200,255}ustar", _CHECKPOINT),
    (
        rb".{4}\0{4}\s*\{",
        WrongFile(
            "a safetensors file, which holds weights but no code to run",
            f"For a Transformers model, submit its whole folder. Or: {HOW_TO_EXPORT}",
        ),
    ),
    (rb"\x80[\x02-\x05]", WrongFile("a Python pickle, which is never loaded")),
    (rb".{4}ET\d\d", WrongFile("an ExecuTorch program")),
    (rb".{4}TFL3", WrongFile("a TensorFlow Lite model")),
    (rb"GGUF", WrongFile("a GGUF file")),
    (rb"[fp]trt", WrongFile("a TensorRT engine")),
    (rb"\x89HDF", WrongFile("an HDF5 file")),
    (rb"\x93NUMPY", WrongFile("a NumPy array")),
    (rb"\x1f\x8b", WrongFile("a gzip archive", _UNPACK)),
    (rb".{257}ustar", WrongFile("a tar archive", _UNPACK)),
    (
        rb"7z\xbc\xaf|Rar!|\xfd7zXZ|BZh\d|\x28\xb5\x2f\xfd",
        WrongFile("a compressed archive", _UNPACK),
    ),
    (
        rb"\0+\Z",
        WrongFile("damaged: it starts with nothing but zeros", "Copy it again.", "damaged_file"),
    ),
    (
        _TEXT_START + rb"(?i:<!doctype html|<html|<head|<body|<!--)",
        WrongFile("an HTML page, not a model", _DOWNLOAD_FAILED),
    ),
    (_TEXT_START + rb"<(\?xml|Error)", WrongFile("an XML document, not a model", _DOWNLOAD_FAILED)),
    (
        rb"/annex/objects/|(\.\./)*\.git/annex/",
        WrongFile("a git-annex pointer", "Run `git annex get` first."),
    ),
    (rb"outs:\s+- md5", WrongFile("a DVC pointer", "Run `dvc pull`, and upload what it fetches.")),
)

# Each pattern of a row must match a member's path. The first such row counts.
_BY_MEMBERS: tuple[tuple[tuple[str, ...], WrongFile], ...] = (
    (
        (r"[^/]+/model\.json", r"[^/]+/version"),
        WrongFile(
            "in the legacy TorchScript format of early PyTorch, which torch no longer reads",
            "Export the model again with a current PyTorch.",
            "legacy_format",
        ),
    ),
    (
        (r"[^/]+/\.data/extern_modules",),
        WrongFile("a torch.package archive of pickled Python code"),
    ),
    (
        (r"([^/]+/)?data/aotinductor/.*",),
        WrongFile(
            "an AOTInductor package, compiled for one machine",
            "Upload the program that it was compiled from, written by `torch.export.save`.",
        ),
    ),
    ((r"[^/]+/data\.pkl", r"[^/]+/(\.data/)?version"), _CHECKPOINT),
    ((r"model\.weights\.h5|saved_model\.pb",), WrongFile("a TensorFlow or Keras model")),
)


def by_head(head: bytes) -> WrongFile | None:
    return next((found for start, found in _BY_HEAD if re.match(start, head, re.DOTALL)), None)


def by_members(archive: Archive) -> WrongFile | None:
    for patterns, found in _BY_MEMBERS:
        if all(any(map(re.compile(pattern).fullmatch, archive)) for pattern in patterns):
            return found
    if (names := list(archive)) and all(name.endswith(".npy") for name in names):
        return WrongFile("a NumPy .npz file", "Send it as `samples`, and the model as `package`.")
    return None


def describe(head: bytes) -> WrongFile:
    """What a file that no format recognised is, from its first bytes."""
    if known := by_head(head):
        return known
    text = " ".join(head[:200].decode("utf-8-sig", "replace").split())
    if not text.isprintable() or "\ufffd" in text[:-1]:
        return WrongFile(f"not a model: it is no zip archive, and starts with {head[:8].hex(' ')}")
    if re.fullmatch(r"[^{]+\.(pt|pt2|ptl|pth|nav|mar|zip|torchscript|onnx)", text):
        return WrongFile(
            f"the text {quoted(text)}: a file's name or a link, not its content",
            "Upload the file itself: with curl, put @ before its name.",
        )
    return WrongFile(f"text, not a model: it starts with {quoted(text)}", _DOWNLOAD_FAILED)
