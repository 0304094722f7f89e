"""A TorchServe archive. Only the file that its manifest names is used, never its handler."""

import json

from batchgauge.errors import InputError
from batchgauge.limits import MIB
from batchgauge.packages.archive import Archive
from batchgauge.packages.contents import Package
from batchgauge.packages.formats import model_files
from batchgauge.packages.wrong_file import HOW_TO_EXPORT
from batchgauge.quoting import quoted
from batchgauge.report import Notice

_MANIFEST = "MAR-INF/MANIFEST.json"


def read(archive: Archive) -> Package | None:
    manifests = archive.find(_MANIFEST)
    if len(manifests) != 1:
        return None
    try:
        name = json.loads(archive.read(manifests[0], MIB))["model"]["serializedFile"]
    except (ValueError, LookupError, TypeError, RecursionError):
        name = None
    if not isinstance(name, str):
        raise InputError(
            "invalid_package",
            f"The TorchServe archive's {_MANIFEST} names no `model.serializedFile`.",
            f"Only its handler can build that model, and handlers are never run. {HOW_TO_EXPORT}",
        )
    model = model_files.require(
        archive, manifests[0].removesuffix(_MANIFEST) + name.removeprefix("./")
    )
    notice = Notice(
        code="handler_not_run",
        message=f"Profiled {quoted(name)} alone: the handler's own work is not in these figures.",
    )
    return Package("mar", (model,), notices=(notice,))
