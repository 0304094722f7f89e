"""TorchScript: scripted, traced, frozen, quantized or lite."""

from batchgauge.packages.contents import PackedModel
from batchgauge.packages.formats.base import Candidate, ModelFile, mentions_quantized


def identify(file: Candidate) -> PackedModel | None:
    archive = file.archive
    if file.head[4:8] == b"PTMF":  # A lite model saved as a flatbuffer, which has no CRC.
        quantized = mentions_quantized(file.chunks())
    elif archive and all(f"{archive.root}/{name}.pkl" in archive for name in ("constants", "data")):
        code = archive.under(f"{archive.root}/code/", ".py")
        quantized = any(mentions_quantized(archive.chunks(name)) for name in code)
    else:
        return None
    return PackedModel("torchscript", "torchscript", file.member, quantized, "model.pt")


FORMAT = ModelFile("torchscript", (".pt", ".pth", ".ptl", ".ts", ".jit", ".torchscript"), identify)
