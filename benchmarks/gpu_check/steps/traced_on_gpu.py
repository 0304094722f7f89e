"""A file that was traced on the GPU runs as it was saved, with its own steps on the CPU."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from benchmarks.gpu_check.reports import expect_every_point, warning_codes
from benchmarks.gpu_check.rig import QUICK, Rig
from harness.models.networks import trace

SECONDS = 16


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.score = nn.LSTM(16, 32, batch_first=True), nn.Linear(32, 4)

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        packed = pack_padded_sequence(x, lengths.cpu(), batch_first=True, enforce_sorted=False)
        hidden, _ = pad_packed_sequence(self.lstm(packed)[0], batch_first=True)
        return self.score(hidden).cpu().softmax(-1)


def trace_on_gpu(path: Path) -> Path:
    x, lengths = torch.randn(2, 5, 16, device="cuda"), torch.tensor([5, 3], device="cuda")
    return trace(path, Tagger().cuda(), x, lengths)


def run(rig: Rig) -> None:
    rig.require_gpu()
    path = rig.on_device(trace_on_gpu, rig.folder / "tagger.pt")
    report = rig.profile(path, QUICK | {"batch_sizes": [2, 4]})
    expect_every_point(rig, "A packed LSTM", report, 2)
    moved = warning_codes(report) & {"device_retargeted", "copied_to_cpu"}
    rig.expect(not moved, "No tensor was moved to another device")
