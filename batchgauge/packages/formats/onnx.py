"""An ONNX model inside an archive, with its external weights."""

from batchgauge.packages.archive import Archive
from batchgauge.packages.contents import PackedModel

_NOT_WEIGHTS = (".log", ".py", ".sh")


def packed(archive: Archive, member: str, key: str) -> PackedModel:
    """A large model keeps its weights in files beside it, which it finds by name."""
    folder, companions = member.rpartition("/")[0], []
    for other in archive:
        parent, _, name = other.rpartition("/")
        is_plain = name != "." and len(name.encode()) < 256
        if parent == folder and other != member and is_plain and not name.endswith(_NOT_WEIGHTS):
            companions.append((name, other))
    return PackedModel(key, "onnx", member, file_name="model.onnx", companions=tuple(companions))
