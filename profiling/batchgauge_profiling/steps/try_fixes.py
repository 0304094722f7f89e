"""Try each fix against the upload by the paired method, and recommend only the sure ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from batchgauge.comparison import Fix as FixResult
from batchgauge.config.runners import plain_runner
from batchgauge.errors import BatchgaugeError
from batchgauge.protocol import Request
from batchgauge.report import Facts, Notice, Point
from batchgauge.stats.budget_checks import device_remark
from batchgauge.stats.paired import Interval
from batchgauge_profiling.failures import MISSING_LIBRARY
from batchgauge_profiling.fixes import all_fixes, configured_recipe
from batchgauge_profiling.fixes.base import Fix, Recipe, RuntimeFix, Situation
from batchgauge_profiling.measure.pairs import Contest, PairTimer
from batchgauge_profiling.measure.rounds import CANDIDATE
from batchgauge_profiling.measure.stopping import StoppingRule
from batchgauge_profiling.measure.turns import PairHost
from batchgauge_profiling.models.cache import Source
from batchgauge_profiling.runtimes import runtime_of
from batchgauge_profiling.runtimes.base import Variant
from batchgauge_profiling.steps.base import Job, Step

EXACT_TOLERANCE = 1e-3
ROUNDED_TOLERANCE = 1e-2
WORTHWHILE_PERCENT = 2
"""A gain must surely exceed this to be worth a change in production."""
_MOST_PAIRS = 13
_SHORTEST_TRIAL_S = 10


class FixesStep(Step):
    name = "fixes"
    weight = 2
    failure = "no_fix"

    def wanted(self, request: Request) -> bool:
        return request.config.try_fixes

    def run(self, job: Job) -> Facts:
        recorder, source = job.recorder, job.sources.source(job.sources.first)
        runner = plain_runner(job.sources.first.format, job.runs[0].runner.device)
        recipe, trial = configured_recipe(runner, job.task.config), source.trial
        rules = (
            frozenset(finding.rule for finding in job.audit.findings) if job.audit else frozenset()
        )
        situation = Situation(
            recipe, trial.abilities, tuple(trial.facts.dtypes), trial.frozen, rules
        )
        trials = _Trials(source, situation, _deployed_point(job.measured))
        by_name = {fix.name: fix for fix in all_fixes(situation)}
        results = [
            FixResult(name=fix.name, title=fix.title, status="skipped", reason=reason)
            if (reason := fix.skip_reason(situation))
            else trials.add(fix.name, fix.title, fix.apply(recipe))
            for fix in by_name.values()
        ]
        trials.measure(lambda done: recorder.advance(0.9 * done))
        recorder.publish(Facts(fixes=results))

        used, together = combine([by_name[fix.name] for fix in _winners(results)], situation)
        if len(used) > 1:
            title = "Combine " + " and ".join(fix.name for fix in used)
            results.append(trials.add("combined", title, together))
            trials.measure(lambda done: recorder.advance(0.9 + 0.1 * done))

        if best := next(iter(_winners(results)), None):
            best.best = True
            variant = trials.variants[best.name]
            job.best_recipe = variant.recipe
            if variant.conversion_time_ms is not None:
                best.file = recorder.offer_model(
                    variant.file.path, f"fixed-{best.name}", best.title
                )
        else:
            message = "No fix was surely faster and within tolerance, so none is recommended."
            recorder.warn([Notice(code="no_fix", message=message)])
        return Facts(fixes=results)


def combine(winners: Sequence[Fix], situation: Situation) -> tuple[list[Fix], Recipe]:
    """The first runtime among the winners, which come fastest first, and all that fits it."""
    used: list[Fix] = [fix for fix in winners if isinstance(fix, RuntimeFix)]
    del used[1:]
    recipe = used[0].apply(situation.recipe) if used else situation.recipe
    for fix in all_fixes(situation):
        if fix in winners and not isinstance(fix, RuntimeFix) and fix.fits(recipe):
            recipe = fix.apply(recipe)
            used.append(fix)
    return used, recipe


def _winners(fixes: Sequence[FixResult]) -> list[FixResult]:
    return sorted((fix for fix in fixes if fix.recommended), key=lambda fix: -(fix.speedup or 0))


def _deployed_point(points: Sequence[Point]) -> Point:
    """The first sample's fastest batch size, on the first runner that ran."""
    measured = [point for point in points if point.measured]
    first = measured[0].model, measured[0].runner, measured[0].sample
    own = (point for point in measured if (point.model, point.runner, point.sample) == first)
    return max(own, key=lambda point: point.throughput or 0)


@dataclass
class _Trials:
    source: Source
    situation: Situation
    point: Point

    def __post_init__(self) -> None:
        self.variants: dict[str, Variant] = {}
        self._waiting: list[tuple[FixResult, Contest]] = []

    def add(self, name: str, title: str, recipe: Recipe) -> FixResult:
        """Make the fix's file. `measure` then fills in the figures."""
        task, size = self.source.task, self.point.batch_size
        fix = FixResult(name=name, title=title, status="skipped", batch_size=size)
        fix.code = "\n".join(
            filter(
                None, [*(f.code() for f in recipe.fixes), runtime_of(recipe.runner).code(recipe)]
            )
        )
        if task.seconds_left < max(_SHORTEST_TRIAL_S, 0.25 * task.config.timeout_s):
            fix.reason = "The job was close to its `timeout_s`."
            return fix
        sample = self.source.trial.samples[self.point.sample]
        try:
            plain = self.source.variant(self.situation.recipe, sample, size)
            self.variants[name] = self.source.variant(recipe, sample, size)
        except BatchgaugeError as error:
            _record_failure(fix, error)
            return fix
        allowed = task.config.gate.max_output_error
        # cuDNN convolves in TF32 by default, so any change of kernel on a GPU moves the outputs.
        rounds = self.situation.on_gpu or any(each.lossy for each in recipe.fixes)
        default = ROUNDED_TOLERANCE if rounds else EXACT_TOLERANCE
        fix.tolerance = default if allowed is None else allowed
        self._waiting.append((fix, Contest((plain, self.variants[name]), (sample, sample), size)))
        return fix

    def measure(self, advance: Callable[[float], None]) -> None:
        """All fixes get their nth pair in one pass, which on a GPU needs one CUDA context."""
        task, waiting, self._waiting = self.source.task, self._waiting, []
        rule = StoppingRule(
            _is_clear,
            comparisons=len(all_fixes(self.situation)) + 1,
            seconds=task.config.gate.max_time_s,
            deadline=task.deadline,
            seconds_each=True,
            advance=advance,
        )
        with PairHost(task) as host:
            rule.run([contest for _, contest in waiting], PairTimer(task, host, WORTHWHILE_PERCENT))
        for fix, contest in waiting:
            if contest.failure is None:
                assess(fix, contest)
            else:
                _record_failure(fix, contest.failure[1])


def _record_failure(fix: FixResult, error: BatchgaugeError) -> None:
    fix.status = "skipped" if error.code == MISSING_LIBRARY else "failed"
    fix.reason = str(error)


def _is_clear(interval: Interval, pairs: int) -> bool:
    return interval.verdict(-WORTHWHILE_PERCENT) != "inconclusive" or pairs >= _MOST_PAIRS


def assess(fix: FixResult, contest: Contest) -> FixResult:
    """Fill in a fix's figures, and recommend it only if it is surely faster and close enough."""
    interval = contest.interval
    if interval is None:
        fix.reason = "The job's time ran out before it was measured."
        return fix
    fix.status = "measured"
    fix.latency_ms, fix.output_error = contest.latency_ms(CANDIDATE), contest.output_error
    fix.speedup, fix.speedup_low, fix.speedup_high = (
        100 / max(100 + change, 1e-3) for change in (interval.change, interval.high, interval.low)
    )
    if contest.output_error is None:
        fix.reason = contest.output_mismatch or "Its outputs hold no numbers to check."
    elif contest.output_error > (fix.tolerance or 0):
        fix.reason = f"Its output error, {contest.output_error:.2g}, is over {fix.tolerance:g}."
    elif interval.verdict(-WORTHWHILE_PERCENT) != "pass":
        slower = interval.low > 0
        fix.reason = (
            "It is slower." if slower else f"It is not surely {WORTHWHILE_PERCENT}% faster."
        )
    fix.recommended = fix.reason is None
    if remark := device_remark(contest.rounds.throttling, contest.rounds.shared_device):
        fix.reason = f"{fix.reason or ''} {remark}".strip()
    return fix
