"""Pack a folder, or an ONNX file with its external weights, into a zip to upload."""

import contextlib
import shutil
import zipfile
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from batchgauge.client.uploads import unreadable
from batchgauge.errors import InputError
from batchgauge.limits import MIB
from batchgauge.packages import inspect_package
from batchgauge.packages.formats import onnx, transformers
from batchgauge.packages.formats.base import Candidate
from batchgauge.quoting import listed, quoted

_OTHER_MODELS = (".pt", ".pt2", ".ptl", ".ts", "config.pbtxt", "status.yaml")


def pack(path: Path, scratch: Path, require_extra: Callable[[str], None] = lambda _: None) -> Path:
    """The file to upload, which is `path` itself where that is all of the model."""
    try:
        if path.is_dir():
            names = list_folder(path)
            files = choose_files(names, str(path)) or names
            if transformers.model_files(files):
                require_extra("transformers")
            if len(files) == 1:
                return pack(path / files[0], scratch)
            return zip_files(
                path, with_weights(path, files), scratch / f"{path.resolve().name}.zip"
            )
        files = with_weights(path.parent, [path.name]) if path.is_file() else []
        return zip_files(path.parent, files, scratch / f"{path.name}.zip") if files[1:] else path
    except OSError as error:
        raise unreadable(Path(error.filename or path), error) from None


def list_folder(folder: Path) -> list[str]:
    """Without hidden files, such as those of `.git` and `.env`."""
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return sorted(p.as_posix() for p in paths if not any(part[0] == "." for part in p.parts))


def choose_files(names: Collection[str], place: str) -> list[str]:
    """A Transformers or ONNX model and its tokenizer. Empty for a folder of any other kind."""
    if any(name.endswith(_OTHER_MODELS) for name in names) and not transformers.model_files(names):
        return []
    graphs = [name for name in names if name.endswith(".onnx")]
    usual = [name for name in ("model.onnx", "onnx/model.onnx") if name in graphs][:1]
    model = transformers.model_files(names) or usual or graphs
    if not model:
        transformers.refuse_pickles(names)
        return []
    if model is graphs and len(graphs) > 1:
        raise InputError(
            "ambiguous_package",
            f"{quoted(place, 300)} holds {len(graphs)} ONNX models: {listed(graphs)}.",
            f"Name one, as {quoted(f'{place}/{graphs[0]}', 400)}.",
        )
    return list(dict.fromkeys([*model, *transformers.tokenizer_files(names)]))


def with_weights(folder: Path, files: list[str]) -> list[str]:
    weights = (name for file in files for name in weights_of(folder, file))
    return list(dict.fromkeys([*files, *(name for name in weights if (folder / name).is_file())]))


def weights_of(folder: Path, name: str) -> list[str]:
    """The files that an ONNX model names. None for any other file."""
    with (folder / name).open("rb") as file:
        if not onnx.is_onnx(head := file.read(3)):
            return []
        file.seek(0)
        found = onnx.read(Candidate(head, lambda: iter(lambda: file.read(MIB), b""), None))
    return [(Path(name).parent / each).as_posix() for each in onnx.weight_files(found)]


def zip_files(folder: Path, names: Iterable[str], target: Path) -> Path:
    """The same files always give the same bytes, so the service is sent them only once."""
    with zipfile.ZipFile(target, "w") as archive:
        for name in sorted(names):
            info = zipfile.ZipInfo(name)
            info.file_size = (folder / name).stat().st_size
            with (folder / name).open("rb") as file, archive.open(info, "w") as member:
                shutil.copyfileobj(file, member, MIB)
    # Refuse here what the service would refuse after the upload. A config.pbtxt needs protobuf.
    with contextlib.suppress(ImportError):
        inspect_package(target, verify=False)
    return target
