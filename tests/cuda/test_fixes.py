"""The search for fixes on a GPU. Triton's and ONNX Runtime's kernels give no values here."""

import torch
from torch import nn

from harness.models.networks import QUICK, export, export_onnx, mlp, trace

ROW = torch.ones(2, 8)


def search(gpu, path, *only, **card):
    outcome = gpu.run(path, QUICK | {"batch_sizes": [2], "fixes": {"only": list(only)}}, **card)
    fixes = {fix.name: fix for fix in outcome.report.fixes}
    assert fixes.keys() >= set(only), outcome.warnings
    return outcome, fixes


def run_code(code):
    names = {"model": mlp().cuda().eval(), "inputs": (ROW.cuda(),)}
    exec(code, names)
    return tuple(names["outputs"].shape)


def test_a_fix_costs_two_contexts_and_its_snippet_runs(gpu, tmp_path):
    path = trace(tmp_path / "m.pt", mlp(), ROW)
    outcome, fixes = search(gpu, path, "tf32", "cuda-graph", "int8-dynamic", exclusive=True)
    assert "for CPUs" in fixes["int8-dynamic"].reason
    for name in ("tf32", "cuda-graph"):
        assert gpu.call(run_code, fixes[name].code) == (2, 4)
    # Loading, the sweep and the audit make three. ONNX adds its conversion, and a winner its pairs.
    measured_again = 13 * sum(fix.confirmed for fix in fixes.values())
    assert outcome.contexts <= 3 + 2 * 3 + 2 + measured_again and outcome.most_contexts == 1


def test_a_winner_that_runs_the_upload_itself_offers_that_file(gpu, tmp_path):
    """A replay spares the host all of these launches, and their values."""
    path = trace(tmp_path / "m.pt", nn.Sequential(*(nn.Linear(8, 8) for _ in range(100))), ROW)
    outcome, fixes = search(gpu, path, "cuda-graph", kernel_us=0.1)
    assert (fixes["cuda-graph"].best, fixes["cuda-graph"].file) == (True, "fixed-cuda-graph.pt")
    assert (outcome.outputs / "fixed-cuda-graph.pt").read_bytes() == path.read_bytes()


def test_the_compilers_build_and_launch(gpu, tmp_path):
    free = [{0: torch.export.Dim("rows")}]
    path = export(tmp_path / "m.pt2", nn.Linear(8, 4), ROW, dynamic_shapes=free)
    _, fixes = search(gpu, path, "aot-inductor", "torch-compile-max-autotune")
    for fix in fixes.values():
        assert fix.status == "measured" and fix.size_bytes > 0, fix.reason


def test_an_onnx_upload_is_tried_in_float16(gpu, tmp_path):
    path = export_onnx(tmp_path / "m.onnx", mlp(256), torch.ones(2, 256))
    fix = search(gpu, path, "onnx-float16")[1]["onnx-float16"]
    assert fix.status == "measured", fix.reason
    assert fix.size_bytes < 0.7 * path.stat().st_size
