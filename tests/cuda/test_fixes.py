"""The search for fixes on a GPU. Triton's and ONNX Runtime's kernels give no values here."""

import torch
from torch import nn

from harness.models.networks import QUICK, export, mlp, trace

ROW = torch.ones(2, 8)


def search(gpu, path, *only, **card):
    outcome = gpu.run(path, QUICK | {"batch_sizes": [2], "fixes": {"only": list(only)}}, **card)
    assert outcome.report.fixes, outcome.warnings
    return outcome, {fix.name: fix for fix in outcome.report.fixes}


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


def test_float16_onnx_and_the_compilers_build_and_launch(gpu, tmp_path):
    free = [{0: torch.export.Dim("rows")}]
    path = export(tmp_path / "m.pt2", nn.Linear(8, 4), ROW, dynamic_shapes=free)
    _, fixes = search(gpu, path, "onnx-float16", "aot-inductor", "torch-compile-max-autotune")
    for name in ("onnx-float16", "aot-inductor", "torch-compile-max-autotune"):
        assert fixes[name].size_bytes > 0 and not fixes[name].recommended, fixes[name].reason
