"""Try each fix against the upload by the paired method, and recommend only the sure ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from batchgauge.audit import Audit
from batchgauge.comparison import Fix
from batchgauge.config.resolve import Run
from batchgauge.config.runners import plain_runner
from batchgauge.errors import BatchgaugeError
from batchgauge.report import Notice, Point
from batchgauge.stats.gate import device_remark
from batchgauge.stats.paired import Interval
from batchgauge_profiling.failures import MISSING_LIBRARY
from batchgauge_profiling.fixes.base import (
    REMEDIES,
    Situation,
    code_for,
    combine,
    tolerance,
)
from batchgauge_profiling.measure.pairs import CANDIDATE, Contest, PairTimer
from batchgauge_profiling.measure.stopping import StoppingRule
from batchgauge_profiling.measure.turns import PairHost
from batchgauge_profiling.models.cache import Source, Sources
from batchgauge_profiling.recorder import Recorder
from batchgauge_profiling.runtimes.base import Recipe, Variant

WORTHWHILE_PERCENT = 2
"""A gain must surely exceed this to be worth a change in production."""
_MOST_PAIRS = 13
_SHORTEST_TRIAL_S = 10


def try_fixes(
    sources: Sources, runs: Sequence[Run], recorder: Recorder, audit: Audit | None
) -> None:
    config, fixes = sources.task.config, recorder.facts.fixes
    runner = plain_runner(sources.first.format, runs[0].runner.device)
    recipe = Recipe.of(runner, config)
    try:
        source = sources.source(sources.first, recipe)
    except BatchgaugeError as error:
        recorder.warn([Notice(code="no_fix", message=f"No fix was tried: {error.message}")])
        return
    rules = frozenset(finding.rule for finding in audit.findings) if audit else frozenset()
    situation = Situation(recipe, source.trial, rules)
    trials = _Trials(source, situation, _deployed_point(recorder.points))

    for remedy in REMEDIES:
        if obstacle := remedy.obstacle(situation):
            fixes.append(
                Fix(name=remedy.name, title=remedy.title, status="skipped", reason=obstacle)
            )
        else:
            fixes.append(trials.add(remedy.name, remedy.title, remedy.apply(recipe, situation)))
    trials.measure(lambda done: recorder.advance(0.9 * done))
    recorder.publish()

    by_name = {remedy.name: remedy for remedy in REMEDIES}
    used, together = combine([by_name[fix.name] for fix in _winners(fixes)], situation)
    if len(used) > 1:
        title = "Combine " + " and ".join(remedy.name for remedy in used)
        fixes.append(trials.add("combined", title, together))
        trials.measure(lambda done: recorder.advance(0.9 + 0.1 * done))

    if best := next(iter(_winners(fixes)), None):
        best.best = True
        variant = trials.variants[best.name]
        if variant.conversion_time_ms is not None:
            best.file = recorder.offer_model(variant.file.path, f"fixed-{best.name}", best.title)
    else:
        message = "No fix was surely faster and within tolerance, so none is recommended."
        recorder.warn([Notice(code="no_fix", message=message)])


def _winners(fixes: Sequence[Fix]) -> list[Fix]:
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
        self._waiting: list[tuple[Fix, Contest]] = []

    def add(self, name: str, title: str, recipe: Recipe) -> Fix:
        """Make the fix's file. `measure` then fills in the figures."""
        task, size = self.source.task, self.point.batch_size
        fix = Fix(name=name, title=title, status="skipped", batch_size=size)
        fix.code = code_for(recipe, self.situation)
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
        fix.tolerance = tolerance(recipe, self.situation) if allowed is None else allowed
        self._waiting.append((fix, Contest((plain, self.variants[name]), (sample, sample), size)))
        return fix

    def measure(self, advance: Callable[[float], None]) -> None:
        """All fixes get their nth pair in one pass, which on a GPU needs one CUDA context."""
        task, waiting, self._waiting = self.source.task, self._waiting, []
        rule = StoppingRule(
            _is_clear,
            comparisons=len(REMEDIES) + 1,
            seconds=task.config.gate.max_time_s,
            deadline=task.deadline,
            seconds_each=True,
            advance=advance,
        )
        with PairHost(task) as host:
            rule.run([contest for _, contest in waiting], PairTimer(task, host))
        for fix, contest in waiting:
            if contest.failure is None:
                assess(fix, contest)
            else:
                _record_failure(fix, contest.failure[1])


def _record_failure(fix: Fix, error: BatchgaugeError) -> None:
    fix.status = "skipped" if error.code == MISSING_LIBRARY else "failed"
    fix.reason = str(error)


def _is_clear(interval: Interval, pairs: int) -> bool:
    return interval.verdict(-WORTHWHILE_PERCENT) != "inconclusive" or pairs >= _MOST_PAIRS


def assess(fix: Fix, contest: Contest) -> Fix:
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
    if remark := device_remark(contest.throttling, contest.shared_device):
        fix.reason = f"{fix.reason or ''} {remark}".strip()
    return fix
