"""A Model Navigator package: status.yaml, a folder for each model, and a profiling sample."""

from dataclasses import replace
from typing import Any, get_args

from pydantic import BaseModel, Field, ValidationError

from batchgauge.config import coerce
from batchgauge.config.load import parse_config
from batchgauge.config.runners import Format
from batchgauge.config.schema import InputSpec
from batchgauge.config.yaml_reader import Bare, Guard, Place, load_document
from batchgauge.errors import InputError, LimitError
from batchgauge.limits import MIB, Limits
from batchgauge.packages.archive import Archive
from batchgauge.packages.contents import Package, PackedModel, StoredSample
from batchgauge.packages.formats import model_files
from batchgauge.packages.wrong_file import HOW_TO_EXPORT
from batchgauge.quoting import listed, quoted
from batchgauge.report import Notice

_STATUS = "status.yaml"
_SAMPLE = "model_input/profiling/0.npz"
_STATUS_LIMITS = Limits(max_config_bytes=4 * MIB, max_config_depth=64)
_PROFILE_KEYS = (
    "max_batch_size",
    "batch_sizes",
    "window_size",
    "stability_percentage",
    "stabilization_windows",
    "min_trials",
    "max_trials",
    "throughput_cutoff_threshold",
    "throughput_backoff_limit",
)


class _ModelConfig(BaseModel):
    format: str
    path: str


class _ModelStatus(BaseModel):
    config: _ModelConfig = Field(alias="model_config")


class _Tensor(BaseModel):
    name: str
    shape: list[int]
    dtype: str


class _Tree(BaseModel):
    metadata: Any = None


class _Inputs(BaseModel):
    metadata: list[_Tensor]
    pytree_metadata: _Tree | None = None


class _Config(BaseModel):
    optimization_profile: dict[str, Any] | None = None
    batch_dim: int | None = 0
    seed: int = 0


class _Status(BaseModel):
    """The part of status.yaml that is used."""

    config: _Config
    models_status: dict[str, _ModelStatus]
    input_metadata: _Inputs | list[_Tensor]


def read(archive: Archive) -> Package | None:
    name = next(iter(archive.find(_STATUS)), None)
    if name is None:
        return None
    folder = name.removesuffix(_STATUS)
    text = archive.read(name, _STATUS_LIMITS.max_config_bytes)
    if b"model_navigator_version" not in text and folder + _SAMPLE not in archive:
        return None
    status, settings = _parse(text)
    models, notices = _models(archive, folder, status)

    inputs = status.input_metadata
    tensors = inputs if isinstance(inputs, list) else inputs.metadata
    tree = None if isinstance(inputs, list) else inputs.pytree_metadata
    names = tuple(tensor.name for tensor in tensors)
    structure = list(names) if tree is None or tree.metadata is None else tree.metadata
    if folder + _SAMPLE in archive:
        sample = StoredSample(folder + _SAMPLE, structure, names, status.config.batch_dim)
        return Package("nav", models, settings, sample=sample, notices=notices)
    return Package("nav", models, settings, _declared(structure, tensors), notices=notices)


def _parse(text: bytes) -> tuple[_Status, dict[str, Any]]:
    try:
        document = load_document(text, _STATUS_LIMITS)
        status = _Status.model_validate(Guard(_STATUS_LIMITS).copy(document, _typed))
        profile = status.config.optimization_profile or {}
        stored = {key: profile[key] for key in _PROFILE_KEYS if key in profile}
        stored |= {"batch_dim": status.config.batch_dim, "seed": status.config.seed}
        if stored.get("batch_sizes"):
            stored.pop("max_batch_size", None)
        return status, parse_config(stored).model_dump(include=set(stored))
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"]))
        problem = f"{quoted(place or 'config')} is missing or malformed."
    except InputError as error:
        problem = error.message
    raise InputError(
        "invalid_package",
        f"The Navigator package's {_STATUS} can't be used. {problem}",
        "Save it again with a current Model Navigator, or upload the model.pt inside it.",
    )


def _typed(value: Any, place: Place) -> Any:
    return coerce.scalar(value) if isinstance(value, Bare) else value


def _models(
    archive: Archive, folder: str, status: _Status
) -> tuple[tuple[PackedModel, ...], tuple[Notice, ...]]:
    models, others, broken, seen = [], [], [], set()
    for key, model in status.models_status.items():
        member = folder + model.config.path
        # status.yaml also lists the source model, and exports that failed or were not saved.
        if member not in archive or member in seen:
            continue
        seen.add(member)
        if model.config.format not in get_args(Format) or not _is_key(key):
            others.append(key)
            continue
        try:
            models.append(replace(model_files.require(archive, member), key=key))
        except InputError as error:
            if isinstance(error, LimitError) or model.config.format != "onnx":
                raise
            broken.append(error)  # The package's other models still run.
    models.sort(key=lambda model: model.format == "onnx")
    if broken and not models:
        raise broken[0]
    if not models:
        raise InputError(
            "invalid_package",
            "The Navigator package holds no TorchScript, exported or ONNX model"
            + (f", only {listed(others)}." if others else "."),
            f"Optimize it again with TorchScript among its `target_formats`. Or: {HOW_TO_EXPORT}",
        )
    messages = [f"No runner here takes the package's {listed(others)}."] if others else []
    messages += [error.message for error in broken]
    return tuple(models), tuple(Notice(code="models_skipped", message=each) for each in messages)


def _is_key(key: str) -> bool:
    """Whether it can be a key of the results. Every key that Navigator writes can."""
    return 0 < len(key) <= 100 and key.isprintable()


def _declared(structure: Any, tensors: list[_Tensor]) -> tuple[InputSpec, ...]:
    """The inputs of a package without a sample, where its arguments are a flat list or dict."""
    by_name = {tensor.name: tensor for tensor in tensors}
    if isinstance(structure, dict):
        leaves = list(structure.items())
    else:
        leaves = [
            (leaf, leaf) for leaf in (structure if isinstance(structure, list) else [structure])
        ]
    try:
        return tuple(
            InputSpec.model_validate(by_name[leaf].model_dump() | {"name": name})
            for name, leaf in leaves
        )
    except (KeyError, TypeError, ValidationError):
        return ()
