"""Find the layers that differ between the baseline and the candidate."""

import time
from collections.abc import Sequence

import numpy as np

from batchgauge.comparison import ComparedPoint, ExplainedPoint
from batchgauge.errors import ModelError
from batchgauge.protocol import Request
from batchgauge.report import Facts
from batchgauge_profiling.fixes import configured_recipe
from batchgauge_profiling.fixes.base import Recipe
from batchgauge_profiling.inputs.plan import Sample
from batchgauge_profiling.layers.changes import (
    Profile,
    layer_changes,
    new_findings,
    operator_changes,
)
from batchgauge_profiling.measure.layered_model import LayeredModel
from batchgauge_profiling.measure.turns import PairHost, Turns
from batchgauge_profiling.runtimes.base import Variant
from batchgauge_profiling.steps.base import Job, Step
from batchgauge_profiling.steps.compare import baseline_for
from batchgauge_profiling.system.forks import Remote

_FEWEST_PAIRS, _MOST_PAIRS = 4, 10
_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 7
_ROUNDS_S = 0.15
_SECONDS = {"pass": 1.0, "inconclusive": 4.0, "fail": 4.0}
"""Pairs beyond the fewest are started for this long. A pass has little to explain."""


class ExplainStep(Step):
    """Profiles the two programs of the worst point in turns, in several pairs of processes."""

    name = "explain"
    weight = 0.1
    failure = "layer_comparison_failed"
    time_share = 0.5

    def wanted(self, request: Request) -> bool:
        return request.baseline is not None

    def run(self, job: Job) -> Facts:
        assert job.facts.comparison is not None
        comparison = job.facts.comparison.model_copy()
        timed = [point for point in comparison.points if point.change_percent is not None]
        if not timed:
            return Facts()
        worst = max(timed, key=lambda point: (point.verdict == "fail", point.change_percent))
        programs = _programs(job, worst)
        sides = [(job.task, *program, worst.batch_size) for program in programs]
        profiles: list[Profile] = []
        started, limit_s = time.monotonic(), 0.7 * self.time_share * job.task.seconds_left
        with PairHost(job.task) as host:
            for pairs in range(1, _MOST_PAIRS + 1):
                models = host.load(LayeredModel, sides)
                profiles = profiles or [Profile(m.call(LayeredModel.nodes)) for m in models]
                _time_pair(models, profiles, first=pairs % 2)
                spent_s = time.monotonic() - started
                is_enough = pairs >= _FEWEST_PAIRS and spent_s > _SECONDS[worst.verdict]
                if is_enough or spent_s * (pairs + 1) / pairs > limit_s:
                    break
            # Both are audited alike here: the job's own audit may be of another shape.
            was, now = (model.call(LayeredModel.audit) for model in models)
        old, new = profiles
        if not old.processes:
            raise ModelError("no_layer_times", "No two passes could be compared.")
        comparison.layers = layer_changes(old, new)
        comparison.operators = operator_changes(old, new)
        comparison.change_flops = sum(change.change_flops for change in comparison.layers)
        comparison.explained = ExplainedPoint(
            **worst.key, pairs=len(old.processes), program=_in_words(programs[1][0].recipe)
        )
        if was and now:
            comparison.findings_added = new_findings(now.findings, was.findings)
            comparison.findings_removed = new_findings(was.findings, now.findings)
        return Facts(comparison=comparison)


def _programs(job: Job, point: ComparedPoint) -> list[tuple[Variant, Sample]]:
    """The baseline's and the candidate's, as the comparison ran them."""
    run = next(r for r in job.runs if (r.model, r.runner.name) == (point.model, point.runner))
    candidate = job.sources.source(run.source), configured_recipe(run.runner, job.task.config)
    programs = []
    for source, recipe in (baseline_for(job.baseline, run), candidate):
        sample = source.trial.samples[point.sample]
        programs.append((source.variant(recipe, sample, point.batch_size), sample))
    return programs


def _time_pair(models: Sequence[Remote[LayeredModel]], profiles: list[Profile], first: int) -> None:
    turns, deadline = Turns(), time.monotonic() + _ROUNDS_S
    for model in models:
        model.fork.pause()
    for done in range(_MOST_ROUNDS):
        if done >= _FEWEST_ROUNDS and time.monotonic() > deadline:
            break
        for model in models if (first + done) % 2 else reversed(models):
            turns.take(model, LayeredModel.measure)
    rounds = [
        passes
        for passes in zip(*(model.call(LayeredModel.passes) for model in models), strict=True)
        # A model that branches at random may run other operators in another process.
        if all(
            times is not None and len(times) == len(profile.nodes)
            for times, profile in zip(passes, profiles, strict=True)
        )
    ]
    for profile, times in zip(profiles, zip(*rounds, strict=True), strict=False):
        profile.processes.append(np.array(times, dtype=float))


def _in_words(recipe: Recipe) -> str:
    """What was profiled. A compiled or captured program has no layers, so its input stands in."""
    runner = recipe.file_recipe.runner.name
    words = runner + (f" in {recipe.dtype}" if recipe.dtype else "")
    words += " under autocast" if recipe.autocast else ""
    if runner != recipe.runner.name:
        words += f", the program that {recipe.runner.name} starts from"
    return words
