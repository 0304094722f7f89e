"""A zipped Triton model folder: config.pbtxt beside numbered versions."""

import re
from typing import Any

from pydantic import ValidationError

from batchgauge.config.schema import Config, InputSpec
from batchgauge.errors import InputError
from batchgauge.limits import MIB
from batchgauge.packages.archive import Archive
from batchgauge.packages.contents import Package
from batchgauge.packages.formats import model_files, triton_config
from batchgauge.quoting import listed, quoted
from batchgauge.report import Notice

_CONFIG = "config.pbtxt"
_VERSIONED = re.compile(
    r"(?P<folder>(.*/)?)(?P<version>[0-9]{1,18})/(?P<file>[^/]+)(/model\.onnx)?"
)
_MOST_CONFIGS = 64


def read(archive: Archive) -> Package | None:
    configs = {name.removesuffix(_CONFIG): name for name in archive.find(_CONFIG)[:_MOST_CONFIGS]}
    files: dict[str, list[re.Match[str]]] = {}
    for match in filter(None, map(_VERSIONED.fullmatch, archive)):
        if match["folder"] in configs:
            files.setdefault(match["folder"], []).append(match)

    # A repository may also hold ensembles and Python steps, which have no model file.
    found = []
    for folder, matches in files.items():
        config = _parse(archive, configs[folder])
        named = config.get("default_model_filename")
        names = [named] if named else ["model.pt", "model.pt2", "model.onnx"]
        if versions := {int(m["version"]): m.string for m in matches if m["file"] in names}:
            found.append((configs[folder], config, versions))
    if not found:
        return None
    if len(found) > 1:
        raise InputError(
            "ambiguous_package",
            f"The Triton repository holds {len(found)} models: "
            f"{listed(name for name, _, _ in found)}.",
            "Zip the folder of the one to profile.",
        )
    [(name, config, versions)] = found
    try:
        return _package(archive, config, versions)
    except ValueError:
        raise _invalid(name, "a bad `max_batch_size`, `version_policy` or `input`") from None


def _parse(archive: Archive, name: str) -> dict[str, Any]:
    data = archive.read(name, MIB)
    try:
        return triton_config.parse(data)
    except ValueError as error:
        raise _invalid(name, f"a syntax error ({quoted(error, 200)})") from None


def _package(archive: Archive, config: dict[str, Any], versions: dict[int, str]) -> Package:
    pinned = config.get("version_policy", {}).get("specific", {}).get("versions", [])
    version = max({int(version) for version in pinned} & versions.keys() or versions)
    which = "newest" if version == max(versions) else "newest that `version_policy` serves"
    notice = Notice(
        code="triton_version",
        message=f"Profiled version {version} ({quoted(versions[version])}), the {which}; "
        f"the folder holds {listed(sorted(versions))}.",
    )
    # At 0, Triton adds no batch axis: `dims` is the whole shape.
    largest = config.get("max_batch_size", 0)
    settings: dict[str, Any] = {"max_batch_size": largest} if largest else {}
    entries = config.get("input", [])
    if config.get("backend") == "python":
        # Its model.py may cast: NumPy has no bfloat16, so that travels as float32.
        entries = [{k: v for k, v in entry.items() if v != "TYPE_FP32"} for entry in entries]
    inputs = [_input(entry, batched=largest > 0) for entry in entries]
    if inputs and not largest and not all(spec.shape and spec.shape[0] == -1 for spec in inputs):
        settings["batch_dim"] = None
    Config.model_validate(settings)
    # `NAME__N` is Triton's way to say that an input is argument N.
    indexes = [re.search(r"__([0-9]+)$", spec.name or "") for spec in inputs]
    if all(indexes):
        inputs.sort(key=lambda spec: int((spec.name or "").rpartition("__")[2]))
    model = model_files.require(archive, versions[version])
    return Package("triton", (model,), settings, tuple(inputs), notices=(notice,))


def _input(entry: dict[str, Any], *, batched: bool) -> InputSpec:
    reshape = entry.get("reshape")
    sizes = entry.get("dims", []) if reshape is None else reshape.get("shape", [])
    shape = [1] * batched + [int(size) for size in sizes]
    spec = {"name": entry.get("name"), "shape": shape}
    try:
        return InputSpec.model_validate(spec | {"dtype": entry.get("data_type")})
    except ValidationError:
        # TYPE_STRING and the wide unsigned types have no tensor here; `inputs` can supply them.
        return InputSpec.model_validate(spec)


def _invalid(name: str, problem: str) -> InputError:
    return InputError(
        "invalid_package",
        f"{quoted(name)} can't be read: it has {problem}.",
        "Correct it and save it as UTF-8, or upload the model file alone.",
    )
