"""A Transformers folder is built on the worker, and timed on text by torch and ONNX Runtime."""

from benchmarks.gpu_check.reports import expect_every_point
from benchmarks.gpu_check.rig import QUICK, Rig
from harness.models.pretrained import save_folder, write_reviews

SECONDS = 45


def run(rig: Rig) -> None:
    rig.require_libraries("transformers", "onnxscript", "onnxruntime")
    folder, kind = rig.folder / "classifier", rig.kind.upper()
    save_folder(folder, "classifier")
    text = write_reviews(rig.folder / "reviews.jsonl")
    config = {"batch_sizes": [4], "runners": [f"TorchExportedProgram{kind}", f"Onnx{kind}"]}
    report = rig.profile(folder, QUICK | config, dataset=[text])
    expect_every_point(rig, "Three lengths on two runners", report, 6)
    error = report.runners[1].output_error
    rig.expect_of_card(error is not None and error < 0.01, f"ONNX's output error is {error}")
