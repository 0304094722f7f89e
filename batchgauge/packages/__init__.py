"""Tell what an upload is, without loading it."""

from batchgauge.packages.contents import Package, PackedModel, StoredSample
from batchgauge.packages.detect import inspect_package
from batchgauge.packages.extraction import extract_model, read_member

__all__ = [
    "Package",
    "PackedModel",
    "StoredSample",
    "extract_model",
    "inspect_package",
    "read_member",
]
