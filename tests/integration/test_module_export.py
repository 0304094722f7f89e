"""An nn.Module goes in as it is, and the advice for making a file by hand works."""

import subprocess
import sys

import pytest
import torch
from torch import nn

import batchgauge
import batchgauge_profiling
from batchgauge.client.sources import Sources
from batchgauge.errors import InputError
from batchgauge.packages.wrong_file import HOW_TO_EXPORT
from harness.models.networks import QUICK, mlp
from harness.service import embedded_service
from tests.support.hints import snippets

TWO_SIZES = QUICK | {"batch_sizes": [1, 5]}
BOTH = [(1, "ok"), (5, "ok")]


class Scores(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(mlp(), nn.Dropout())

    def forward(self, x, *, shift=None, scale=1):
        return {"scores": self.net(x if shift is None else x + shift) * scale, "cache": None}


class Checked(Scores):
    def forward(self, x, *, shift=None, scale=1):
        if x.isnan().any():
            raise ValueError
        return super().forward(x, shift=shift, scale=scale)


class Branches(nn.Module):
    def forward(self, x):
        return x * 2 if x.sum() > 0 else x - 3


@pytest.mark.parametrize(("kind", "verb"), [(Scores, "Exported"), (Checked, "Traced")])
def test_one_row_with_keywords_gives_a_free_batch(profiler, tmp_path, capsys, kind, verb):
    module, keywords = kind().train(), {"shift": torch.ones(1, 8), "scale": 3}
    source = Sources(tmp_path, (torch.ones(1, 8),), keywords).prepare(module)
    assert (
        f"{verb} {kind.__name__}. The file matches the module at batch sizes 2 and 3"
        in capsys.readouterr().err
    )
    assert all(part.training for part in module.modules())
    outcome = profiler.run(source.path, TWO_SIZES, samples=source.samples)
    assert (outcome.error, outcome.statuses, outcome.warnings) == (None, BOTH, {})


def test_a_trace_that_loses_a_branch_is_refused_and_scripting_works(profiler, tmp_path):
    sources = Sources(tmp_path, torch.ones(2, 8))
    with pytest.raises(InputError, match="could not be saved faithfully") as refusal:
        sources.prepare(Branches())
    [advice] = snippets(refusal.value.hint, "torch.")
    source = sources.prepare(eval(advice, {"torch": torch, "model": Branches()}))
    assert profiler.run(source.path, TWO_SIZES, samples=source.samples).statuses == BOTH


@pytest.mark.parametrize(
    ("example", "code"), [(None, "inputs_required"), ((1, 2), "inputs_mismatch")]
)
def test_a_missing_or_wrong_example(tmp_path, example, code):
    with pytest.raises(InputError) as refusal:
        Sources(tmp_path, example).prepare(mlp())
    assert refusal.value.code == code


def test_profile_takes_a_module():
    dataloader = [{"input": torch.ones(1, length, 8)} for length in (3, 6)]
    results = batchgauge_profiling.profile(mlp(), dataloader, target_device="cpu", **TWO_SIZES)
    [runner] = results.models["torch-exportedprogram"].runners.values()
    assert [len(points) for points in runner.detailed.values()] == [2, 2]


class Named(nn.Linear):
    def forward(self, x):
        return {"logits": super().forward(x)}


@pytest.mark.filterwarnings("ignore")
def test_every_way_in_the_advice_on_exporting_works_for_a_dict_output(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with (
        embedded_service(tmp_path / "service") as service,
        batchgauge.Client(service.url) as client,
    ):
        names = {
            "torch": torch,
            "client": client,
            "model": Named(8, 2),
            "example": (torch.ones(2, 8),),
        }
        job, *files = (eval(code, names) for code in snippets(HOW_TO_EXPORT, "("))
        assert (job.wait().status, job.state.name, len(files)) == ("succeeded", "Named", 2)
        for path in ("model.pt", "model.pt2"):
            assert client.submit(path, QUICK | {"batch_sizes": [2]}).wait().status == "succeeded"


def test_the_client_imports_no_torch():
    code = "import sys, batchgauge; batchgauge.Client; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
