"""The gate catches added work, raises no false alarm on an unchanged model, and is timed."""

import time
from collections import Counter
from pathlib import Path
from statistics import median

import torch

from benchmarks.gpu_check.models import LAYERS, linear_stack, millisecond_model
from benchmarks.gpu_check.rig import Rig
from harness.models.networks import trace

SECONDS = 130

_MOST_TRIALS = 20


def run(rig: Rig) -> None:
    """Unchanged models are compared for as long as the time lasts."""
    model = millisecond_model(rig)
    # A rehearsal may share its cores, so only a gross change is sure to show there.
    limit, layers = (100, 8 * LAYERS) if rig.rehearsal else (5, LAYERS + 1)
    config = model.config | {"gate": {"max_slowdown_percent": limit, "max_time_s": 40}}
    seconds = []

    def compare(candidate: Path) -> tuple[str, float]:
        began = time.monotonic()
        report = rig.profile(candidate, config, baseline=model.path)
        seconds.append(time.monotonic() - began)
        (point,) = report.comparison.points
        return report.gate.verdict, point.change_percent

    deeper = linear_stack(model.width, layers)
    verdict, change = compare(trace(rig.folder / "deeper.pt", deeper, torch.ones(1, model.width)))
    added = 100 * (layers / LAYERS - 1)
    rig.expect(verdict == "fail", f"{added:g}% more work gives {verdict}, at {change:+.1f}%")

    trials = [compare(model.path)]
    while len(trials) < (1 if rig.rehearsal else _MOST_TRIALS):
        if rig.seconds_left < 2 * max(seconds):
            break
        trials.append(compare(model.path))
    verdicts = Counter(verdict for verdict, _ in trials)
    rig.record(
        unchanged_verdicts=verdicts,
        unchanged_changes_percent=[change for _, change in trials],
        job_seconds=seconds,
    )
    rig.expect(
        verdicts["pass"] == len(trials),
        f"An unchanged model passed {verdicts['pass']} of {len(trials)} times, with "
        f"{verdicts['fail']} false alarms, in {median(seconds):.0f} s a job",
    )
