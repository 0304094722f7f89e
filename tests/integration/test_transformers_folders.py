"""A `save_pretrained` folder is built in the sandbox, and then treated as an exported program."""

import json
import shutil

import numpy as np
import onnxruntime
import pytest
import torch

from batchgauge.client.folders import pack
from harness.models.networks import QUICK
from harness.models.pretrained import save_folder, write_reviews

TWO_SIZES = QUICK | {"batch_sizes": [1, 3]}
BOTH = [(1, "ok"), (3, "ok")]


def packed(tmp_path, kind, **changes):
    folder = tmp_path / kind
    model = save_folder(folder, kind)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))
    return pack(folder, tmp_path), model


@pytest.mark.parametrize(
    ("kind", "inputs", "warnings"),
    [
        ("causal", {"input_ids": [2, 38], "attention_mask": [2, 38]}, set()),
        ("image", {"pixel_values": [2, 3, 16, 16]}, set()),
        ("speech", {"input_features": [2, 8, 20]}, {"encoder_only"}),
    ],
)
def test_profiles_with_no_inputs_given(profiler, tmp_path, kind, inputs, warnings):
    outcome = profiler.run(packed(tmp_path, kind)[0], TWO_SIZES)
    assert (outcome.error, outcome.statuses, set(outcome.warnings)) == (None, BOTH, warnings)
    assert outcome.report.samples == {0: inputs}
    assert (outcome.report.model.kind, outcome.report.model.flops > 0) == ("transformers", True)


def test_an_embedding_model_becomes_onnx_that_takes_real_traffic(profiler, tmp_path):
    path, model = packed(tmp_path, "encoder")
    runners = ["OnnxCPU", "TorchScriptCPU"]
    outcome = profiler.run(path, TWO_SIZES | {"runners": runners, "dims": {"seq": [8, 12]}})
    assert (outcome.error, outcome.statuses, outcome.warnings) == (None, BOTH * 4, {})
    session = onnxruntime.InferenceSession(outcome.outputs / "onnx.onnx")
    assert {tuple(each.shape) for each in session.get_inputs()} == {("batch", "seq")}

    ids = torch.randint(5, 11, (5, 21))
    mask = (torch.arange(21) < torch.tensor([[21], [3], [9], [20], [1]])).long()
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": mask * 0}
    with torch.no_grad():
        tokens = model(**inputs).last_hidden_state
    expected = torch.nn.functional.normalize((tokens * mask[..., None]).sum(1))
    [actual] = session.run(["sentence_embedding"], {k: v.numpy() for k, v in inputs.items()})
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_text_is_timed_at_its_own_lengths_and_judged_on_every_row(profiler, tmp_path):
    path, _ = packed(tmp_path, "classifier")
    text = write_reviews(tmp_path / "reviews.jsonl", rows=41)
    outcome = profiler.run(
        path, TWO_SIZES | {"gate": {"max_time_s": 1}}, dataset=[text], baseline=path
    )
    assert [shapes["input_ids"][1] for shapes in outcome.report.samples.values()] == [23, 7, 39]
    assert {point.sample_name for point in outcome.report.points} == {
        f"{count} tokens" for count in (23, 7, 39)
    }
    assert outcome.statuses == BOTH * 3
    assert "4 of 41 texts reach 40 tokens" in outcome.warnings["text_truncated"]
    [check] = outcome.report.row_checks
    assert (check.rows, check.output_error, check.quality.metric) == (41, 0, "top1")


def test_a_label_that_the_model_lacks_is_named(profiler, tmp_path):
    (tmp_path / "rows").write_text('{"text": "a film", "text_pair": "good", "label": "dull"}')
    outcome = profiler.run(packed(tmp_path, "classifier")[0], QUICK, samples=[tmp_path / "rows"])
    assert "`dull` is none of the model's: `NEGATIVE`, `POSITIVE`" in outcome.error.message


def test_a_folders_own_code_is_never_run(profiler, tmp_path):
    folder = tmp_path / "custom"
    save_folder(folder, "classifier")
    code = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    (folder / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": code}))
    (folder / "own.py").write_text("print('the code ran')")
    path = shutil.make_archive(folder, "zip", folder)
    outcome = profiler.run(path)
    assert outcome.error.code == "unknown_architecture"
    assert "`own`" in outcome.error.message and "never run" in outcome.error.message
    assert "the code ran" not in outcome.log
