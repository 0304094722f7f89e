"""An exported program (`.pt2`), as `torch.export.save` writes it."""

from typing import Final

from batchgauge.packages.contents import PackedModel
from batchgauge.packages.formats.base import Candidate, ModelFile, mentions_quantized

_NAME: Final = "torch-exportedprogram"
_OLD_GRAPH = "serialized_exported_program.json"


def identify(file: Candidate) -> PackedModel | None:
    if (archive := file.archive) is None:
        return None
    if f"{archive.root}/archive_format" in archive:
        graphs = archive.under(f"{archive.root}/models/", ".json")
    else:
        graphs = [_OLD_GRAPH] if _OLD_GRAPH in archive else []
    quantized = any(mentions_quantized(archive.chunks(name)) for name in graphs)
    return PackedModel(_NAME, _NAME, file.member, quantized, "model.pt2") if graphs else None


FORMAT = ModelFile("pt2", (".pt2",), identify)
