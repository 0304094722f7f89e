"""A zipped folder with one model somewhere in it."""

from batchgauge.errors import InputError, LimitError
from batchgauge.packages.archive import Archive
from batchgauge.packages.contents import Package, PackedModel
from batchgauge.packages.formats import model_files
from batchgauge.packages.wrong_file import HEAD_BYTES, HOW_TO_EXPORT, by_head
from batchgauge.quoting import listed, quoted
from batchgauge.report import Notice

_MODEL_SUFFIXES = (".nav", ".mar", *(s for f in model_files.MODEL_FILES for s in f.suffixes))
_WEIGHT_SUFFIXES = (".bin", ".ckpt", ".safetensors")
_BROKEN = ("damaged_file", "truncated_file", "lfs_pointer", "empty_file")


def read(archive: Archive) -> Package:
    models: dict[tuple[int, int], PackedModel] = {}
    refusals: list[InputError] = []
    for name in archive:
        content = archive.size(name), archive.checksum(name)
        named_as_model = name.lower().endswith(_MODEL_SUFFIXES)
        if content in models:
            continue
        try:
            if model := model_files.find(archive, name):
                models[content] = model
            elif (named_as_model or name.lower().endswith(_WEIGHT_SUFFIXES)) and (
                wrong := by_head(archive.head(name, HEAD_BYTES))
            ):
                refusals.append(wrong.refusal(model_files.subject(name)))
        except LimitError:
            raise
        except InputError as refusal:
            refusals.insert(0 if named_as_model else len(refusals), refusal)

    # A torch model beside its own ONNX exports is the model that is meant.
    models = {key: model for key, model in models.items() if model.format != "onnx"} or models
    if len(models) > 1:
        raise InputError(
            "ambiguous_package",
            f"The archive holds {len(models)} models: {listed(m.member for m in models.values())}.",
            "Upload the one to profile.",
        )
    if not models:
        holds = f"only {listed(archive, 5)}" if list(archive) else "nor any other file"
        message = f"The archive holds no TorchScript, .pt2, ONNX or Transformers model, {holds}."
        raise refusals[0] if refusals else InputError("not_a_model", message, HOW_TO_EXPORT)
    [model] = models.values()
    # What was skipped may be the model that the user meant, so the choice is never silent.
    skipped = [refusal.message for refusal in refusals if refusal.code in _BROKEN][:3]
    message = " ".join([f"Profiled {quoted(model.member)}, the archive's one model.", *skipped])
    notices = (Notice(code="model_chosen", message=message),) if skipped else ()
    return Package("zip", (model,), notices=notices)
