"""Which recipes are tried, in what order, and when a loser is dropped."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence

from batchgauge.comparison import Fix as FixResult
from batchgauge.config.runners import converts_to
from batchgauge.errors import BatchgaugeError
from batchgauge_profiling.failures import MISSING_LIBRARY
from batchgauge_profiling.fixes.base import (
    NOT_APPLICABLE,
    FileFix,
    Fix,
    Recipe,
    RuntimeFix,
    Situation,
)
from batchgauge_profiling.search.trials import Candidate, Trials
from batchgauge_profiling.search.verdict import speed_objection
from batchgauge_profiling.system.forks import TIMEOUT, time_limit

_CONFIRMING_SHARE = 0.2
"""Of the time, kept back to measure the winners again."""
_LEAST_COMPILE_S = 15
_MOST_FLOAT_SHARE = 0.5
_CLEAR_GAIN = 1.05
_ENOUGH_ROWS = 30
_OUT_OF_TIME = "The search ran out of time. Raise `fixes.max_time_s`, or name it in `fixes.only`."


class Search:
    """Greedy: each fix is tried on the best recipe so far that it fits."""

    def __init__(
        self,
        trials: Trials,
        situation: Situation,
        seconds: float,
        deadline: float,
        publish: Callable[["Search"], None],
    ) -> None:
        self.trials, self.situation, self._publish = trials, situation, publish
        self.candidates: list[Candidate] = []
        self.started, self.seconds, self._deadline = time.monotonic(), seconds, deadline

    def run(self, fixes: Sequence[Fix]) -> None:
        slow = [fix for fix in fixes if isinstance(fix, RuntimeFix) and fix.is_slow]
        with self.trials.host:
            for fix in fixes:
                if fix not in slow:
                    self._try_fix(fix, fixes)
            for name, lossy in (("combined", True), ("combined-lossless", False)):
                self._try_combined(name, fixes, lossy=lossy)
            for fix in slow:
                self._try_fix(fix, fixes)
        self._confirm(self.best)
        self._confirm(self.best_lossless)

    def best(self) -> Candidate | None:
        return _fastest([c for c in self.candidates if c.result.recommended])

    def best_lossless(self) -> Candidate | None:
        return _fastest([c for c in self.candidates if c.result.recommended and c.result.lossless])

    def _try_fix(self, fix: Fix, fixes: Sequence[Fix]) -> None:
        base = self.situation.recipe
        if not _applies_to(fix, base):
            self._skip(fix, "It needs a torch model.")
        elif reason := fix.skip_reason(self.situation):
            self._skip(fix, reason)
        elif isinstance(fix, FileFix):
            self._try_rewrite(fix)
        elif isinstance(fix, RuntimeFix) and fix.apply(base) == base:
            self._skip(fix, "The upload runs that way already.")
        elif isinstance(fix, RuntimeFix) and fix.is_slow:
            if self._seconds_left() < _LEAST_COMPILE_S:
                self._skip(fix, _OUT_OF_TIME)
            else:
                self._try(fix.name, *self._with_winning_edits(fix, fixes, lossy=True))
        else:
            self._try(fix.name, [fix], fix.apply(base))

    def _try_rewrite(self, fix: FileFix) -> None:
        """On the fastest exact file of its format, even one that is slower than the upload."""
        usable = (c for c in self.candidates if c.result.lossless and c.result.status == "measured")
        parent = max(
            (c for c in usable if fix.fits(c.recipe)), key=lambda c: c.speedup, default=None
        )
        if parent is None and not fix.fits(self.situation.recipe):
            self._skip(fix, "It needs a file that ONNX Runtime runs, which `onnx-runtime` makes.")
            return
        if parent is None or (parent.speedup < 1 and fix.fits(self.situation.recipe)):
            start, used = self.situation.recipe, []
        else:
            start, used = parent.recipe, list(parent.fixes)
        candidate = self._try(fix.name, [*used, fix], fix.apply(start))
        quality = candidate.result.quality
        if (
            quality
            and quality.score is not None
            and quality.verdict(self.trials.least_quality) != "pass"
        ):
            is_short = (
                not quality.rows_needed
                or quality.score < self.trials.least_quality
                or (quality.score < 1 and quality.rows >= _ENOUGH_ROWS)
            )
            if is_short and candidate.speedup > self._to_beat(lossless=False):
                self._keep_layers_in_float(fix, start, used)

    def _keep_layers_in_float(self, fix: FileFix, start: Recipe, used: list[Fix]) -> None:
        """Twice as many of the most sensitive layers each time, until the quality holds."""
        name = f"{fix.name}-mixed"
        candidate = self._add(name, [*used, fix], fix.apply(start))
        with self._attempt(candidate):
            layers = self.trials.sensitive_layers(candidate.recipe, fix)
            most, count = max(int(_MOST_FLOAT_SHARE * len(layers)), 1), 0
            while count < most and candidate.output_objection:
                count = min(2 * count or 1, most)
                kept = tuple(layers)[:count]
                candidate.recipe = fix.keeping(kept).apply(start)
                candidate.result = result = self._result(name, [*used, fix])
                result.float_layers = [layers[layer] for layer in kept]
                result.title += f", but for {count} of {len(layers)} layers"
                self.trials.build(candidate)
                self.trials.check_outputs(candidate, on_rows=True)
            self.trials.screen(candidate, self._to_beat(lossless=False))

    def _try_combined(self, name: str, fixes: Sequence[Fix], *, lossy: bool) -> None:
        winners = [c.fixes[0] for c in self._single_winners() if isinstance(c.fixes[0], RuntimeFix)]
        for runtime in (*winners[:1], None):
            used, recipe = self._with_winning_edits(runtime, fixes, lossy=lossy)
            if len(used) > 1:
                if all(recipe != c.recipe for c in self.candidates):
                    self._try(name, used, recipe)
                return

    def _with_winning_edits(
        self, runtime: Fix | None, fixes: Sequence[Fix], *, lossy: bool
    ) -> tuple[list[Fix], Recipe]:
        winners = [c.fixes[0] for c in self._single_winners()]
        # Of the fixes that round, only the fastest is kept.
        rounding = [fix for fix in winners if fix.lossy and not isinstance(fix, FileFix)][
            : int(lossy)
        ]
        used = [runtime] if runtime else []
        recipe = runtime.apply(self.situation.recipe) if runtime else self.situation.recipe
        for fix in fixes:
            is_edit = not isinstance(fix, RuntimeFix | FileFix)
            if (
                is_edit
                and (fix in rounding or (fix in winners and not fix.lossy))
                and fix.fits(recipe)
            ):
                used, recipe = [*used, fix], fix.apply(recipe)
        return used, recipe

    def _single_winners(self) -> list[Candidate]:
        """Fastest first. One that was only dropped for being behind may still add to another."""
        winners = (
            c
            for c in self.candidates
            if len(c.fixes) == 1
            and c.result.status == "measured"
            and not c.output_objection
            and (c.result.recommended or (c.result.speedup_low is None and c.speedup > _CLEAR_GAIN))
        )
        return sorted(winners, key=lambda c: -c.speedup)

    def _try(self, name: str, used: Sequence[Fix], recipe: Recipe) -> Candidate:
        candidate = self._add(name, used, recipe)
        with self._attempt(candidate):
            self.trials.build(candidate)
            self.trials.screen(candidate, self._to_beat(lossless=not recipe.lossy))
            self.trials.check_outputs(candidate, on_rows=candidate.speedup > 1)
        return candidate

    def _confirm(self, choose: Callable[[], Candidate | None]) -> None:
        """Measure a winner again. If another then leads, that one is measured too."""
        while (candidate := choose()) and not candidate.result.confirmed:
            try:
                self.trials.confirm(candidate, self.seconds * _CONFIRMING_SHARE / 2, self._deadline)
            except BatchgaugeError as error:
                _record_failure(candidate, error)
            else:
                _judge(candidate)
            self._publish(self)
            if candidate.result.recommended and not candidate.result.confirmed:
                return  # The job's time is over.

    @contextlib.contextmanager
    def _attempt(self, candidate: Candidate) -> Iterator[None]:
        try:
            with time_limit(self._seconds_left()):
                yield
        except BatchgaugeError as error:
            self.trials.host.close()
            _record_failure(candidate, error)
        else:
            _judge(candidate)
        self._publish(self)

    def _add(self, name: str, used: Sequence[Fix], recipe: Recipe) -> Candidate:
        self.candidates.append(Candidate(self._result(name, used), recipe, used))
        return self.candidates[-1]

    def _result(self, name: str, used: Sequence[Fix]) -> FixResult:
        own = next((fix for fix in used if name.removesuffix("-mixed") == fix.name), None)
        names = [fix.name for fix in used]
        title = own.title if own else "Combine " + " and ".join(names)
        return FixResult(name=name, title=title, status="skipped", includes=names)

    def _skip(self, fix: Fix, reason: str) -> None:
        self._add(fix.name, [fix], self.situation.recipe).result.reason = reason

    def _to_beat(self, *, lossless: bool) -> float:
        leader = self.best_lossless() if lossless else self.best()
        return leader.speedup if leader else 1

    def _seconds_left(self) -> float:
        return self.started + (1 - _CONFIRMING_SHARE) * self.seconds - time.monotonic()


def _applies_to(fix: Fix, base: Recipe) -> bool:
    """Whether the upload converts to a format that the fix works on."""
    if isinstance(fix, RuntimeFix):
        targets = fix.runs_formats
    else:
        targets = set(fix.formats or (base.runner.format,))
    return any(converts_to(base.runner.format, target) for target in targets)


def _fastest(candidates: Sequence[Candidate]) -> Candidate | None:
    return max(candidates, key=lambda candidate: candidate.speedup, default=None)


def _judge(candidate: Candidate) -> None:
    objection = speed_objection(candidate.result)
    if candidate.speedup > 1:
        objection = candidate.output_objection or objection
    candidate.result.recommended = objection is None
    candidate.result.reason = f"{objection or ''} {candidate.remark}".strip() or None


def _record_failure(candidate: Candidate, error: BatchgaugeError) -> None:
    result = candidate.result
    result.status = (
        "skipped" if error.code in (MISSING_LIBRARY, NOT_APPLICABLE, TIMEOUT) else "failed"
    )
    result.reason = _OUT_OF_TIME if error.code == TIMEOUT else str(error)
    result.recommended = False
    result.speedup = result.speedup_low = result.speedup_high = None
