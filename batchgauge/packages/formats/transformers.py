"""A folder that Transformers' `save_pretrained` wrote. Only its data is taken, never its code."""

import json
import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from batchgauge.errors import InputError
from batchgauge.limits import MIB
from batchgauge.packages.archive import Archive
from batchgauge.packages.contents import Package, PackedModel
from batchgauge.packages.wrong_file import HEAD_BYTES, by_head
from batchgauge.quoting import listed, quoted

CONFIG = "config.json"
LENGTH = "seq"
"""What `dims` calls the length of a text or a recording."""

_WEIGHTS = re.compile(r"model(-\d{1,9}-of-\d{1,9})?\.safetensors")
_INDEX = "model.safetensors.index.json"
_PICKLES = re.compile(r"pytorch_model(-\d+-of-\d+)?\.bin")
_SETTINGS = (
    *(CONFIG, _INDEX, "preprocessor_config.json", "processor_config.json"),
    *("modules.json", "1_Pooling/config.json"),
)
_VOCABULARIES = (
    *("tokenizer.json", "vocab.txt", "vocab.json"),
    *("tokenizer.model", "spiece.model", "spm.model", "sentencepiece.bpe.model"),
)
_TOKENIZER = (
    *_VOCABULARIES,
    *(CONFIG, "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("merges.txt", "sentence_bert_config.json"),
)


def model_files(names: Collection[str]) -> list[str]:
    """Of a folder's files, those that make the model. Empty if it has no safetensors weights."""
    weights = sorted(filter(_WEIGHTS.fullmatch, names))
    if CONFIG not in names or not weights:
        return []
    return [*(name for name in _SETTINGS if name in names), *weights]


def tokenizer_files(names: Collection[str]) -> list[str]:
    has_vocabulary = any(name in names for name in _VOCABULARIES)
    return [name for name in _TOKENIZER if name in names] if has_vocabulary else []


def refuse_pickles(names: Collection[str]) -> None:
    if CONFIG in names and (pickles := sorted(filter(_PICKLES.fullmatch, names))):
        raise InputError(
            "pickled_weights",
            f"The model's weights are in {quoted(pickles[0])}, a pickle. Loading one can run "
            "code, so only safetensors are read.",
            "If you trust it, convert it with `model.save_pretrained(folder)`, and submit that "
            "folder.",
        )


def read(archive: Archive) -> Package | None:
    folders = [name.removesuffix(CONFIG) for name in archive.find(CONFIG)[:64]]
    found = [folder for folder in folders if model_files(_names_in(archive, folder))]
    if not found:
        if not any(name.endswith((".onnx", ".pt", ".pt2")) for name in archive):
            for folder in folders:
                refuse_pickles(_names_in(archive, folder))
        return None
    folder = found[0]
    # Checkpoints and sentence-transformers' parts lie inside the model's own folder.
    if not all(other.startswith(folder) for other in found):
        raise InputError(
            "ambiguous_package",
            f"The archive holds {len(found)} Transformers models: {listed(found)}.",
            "Submit the folder of the one to profile.",
        )
    files = model_files(_names_in(archive, folder))
    _check(archive, folder, files)
    model = PackedModel(
        key="torch-exportedprogram",
        format="torch-exportedprogram",
        member=folder + CONFIG,
        file_name=CONFIG,
        companions=tuple((name, folder + name) for name in files),
        builder="transformers",
        axes=(LENGTH,),
    )
    return Package("transformers", (model,))


def with_tokenizer(package: Package, archive: Archive) -> Package:
    """Add the tokenizer that lies beside the model, or in a folder above it."""
    parts = (package.models[0].member or "").split("/")[:-1]
    for depth in range(len(parts), max(len(parts) - 3, -1), -1):
        folder = "".join(f"{part}/" for part in parts[:depth])
        if files := tokenizer_files(_names_in(archive, folder)):
            return replace(package, tokenizer=tuple((name, folder + name) for name in files))
    return package


def _names_in(archive: Archive, folder: str) -> set[str]:
    return {name.removeprefix(folder) for name in archive.under(folder, "")}


def _check(archive: Archive, folder: str, files: list[str]) -> None:
    if not isinstance(_json(archive, folder + CONFIG).get("model_type"), str):
        raise InputError(
            "unknown_architecture",
            f"{quoted(folder + CONFIG)} has no `model_type`, so Transformers can't build it.",
            "Build the model in Python, and call `client.submit(model, example=example)`.",
        )
    shards = _json(archive, folder + _INDEX).get("weight_map") if _INDEX in files else None
    needed = set(map(str, shards.values())) if isinstance(shards, dict) else {"model.safetensors"}
    if missing := sorted(needed - {name for name in files if _WEIGHTS.fullmatch(name)}):
        raise InputError(
            "missing_weights",
            f"The folder lacks the weights in {listed(missing, 3)}.",
            "Download or save the whole model again.",
        )
    for name in needed:
        wrong = by_head(archive.head(folder + name, HEAD_BYTES))
        if wrong and wrong.code != "not_a_model":
            raise wrong.refusal(quoted(folder + name))


def _json(archive: Archive, member: str) -> dict[str, Any]:
    try:
        document = json.loads(archive.read(member, 64 * MIB))
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict):
        message = f"{quoted(member)} is not a JSON object."
        raise InputError("invalid_package", message, "Download or save the model again.")
    return document
