"""Follow one point along one branch: chain its paired changes, and find steps and drift.

Figures are logs of ratios, so that changes add up. The API runs this, and so it needs no NumPy.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import accumulate, pairwise
from statistics import NormalDist, fmean, median
from typing import Literal

_ERRORS_IN_MARGIN = 3.1
"""A gate's interval reaches at least this many standard errors to each side."""
_STEP_ERROR_RATE = 2e-5
"""For each commit. A branch's points share it."""
_FREEDOM_OF_A_GATE = 5
_LEAST_STEP = 0.005
_DRIFT_ERRORS = 2.0
_DRIFT_ERRORS_FROM_ZERO = 3.5
"""Every stretch is tried, and under a fine limit noise alone would carry one of them over it."""
_LONGEST_DRIFT = 200
_RAW_ERRORS = 5.5
_SHORTEST_RAW_RUN = 3
_LEAST_RAW_STEP = 0.01
_MEDIAN_DIFFERENCE = 0.954
"""Between two normal values, in their standard deviations."""


@dataclass(frozen=True)
class Shift:
    """A change in latency, and half the width of its confidence interval."""

    log: float = 0
    margin: float = 0
    variance: float = 0
    """In units of one pair's."""

    @classmethod
    def of(cls, change: float, low: float, high: float, pairs: int) -> "Shift":
        # An interval from a few wild pairs may reach down to -100%.
        centre, bottom, top = (math.log(max(1 + p / 100, 1e-9)) for p in (change, low, high))
        return cls(centre, (top - bottom) / 2, 1 / pairs)

    def __add__(self, other: "Shift") -> "Shift":
        margin = math.hypot(self.margin, other.margin)
        return Shift(self.log + other.log, margin, self.variance + other.variance)

    def __neg__(self) -> "Shift":
        return Shift(-self.log, self.margin, self.variance)

    def percents(self) -> tuple[float, ...]:
        """The change, and its interval's ends."""
        ends = (self.log, self.log - self.margin, self.log + self.margin)
        return tuple(100 * math.expm1(min(end, 50)) for end in ends)


_NONE = Shift()


@dataclass(frozen=True)
class Entry:
    """One job's measurement of the point."""

    job_id: str
    commit_time: datetime
    """Equal for the jobs of one commit."""
    latency_ms: float | None = None
    shift: Shift | None = None
    baseline: str | None = None
    """The job that `shift` is against, or else the file's hash."""
    baseline_is_elsewhere: bool = False
    """Whether that job is on another branch, as a pull request's baseline is."""
    limit_percent: float = 5
    accepted: bool = False


@dataclass(frozen=True)
class Found:
    kind: Literal["step", "drift"]
    entry: Entry
    shift: Shift
    since: Entry | None = None
    """The first commit of a drift."""
    paired: bool = True


@dataclass(eq=False)
class _Link:
    """A model in the tree of comparisons. A root has no entry, or no shift."""

    entry: Entry | None = None
    parent: "_Link | None" = None
    shift: Shift = _NONE
    index: Shift = _NONE
    depth: int = 0
    root: str = ""


def indices(entries: Sequence[Entry]) -> dict[str, Shift]:
    """Each compared job's change since the start of its chain. Oldest job first."""
    return {link.entry.job_id: link.index for link in _chain(entries) if link.entry and link.parent}


def find_changes(entries: Sequence[Entry], points: int = 1) -> list[Found]:
    """Takes the entries in the order of their jobs. `points` is how many the branch follows."""
    commits: dict[datetime, tuple[Entry, _Link]] = {}
    for entry, link in zip(entries, _chain(entries), strict=True):
        earlier = commits.get(entry.commit_time)
        if earlier is None or entry.shift or not earlier[0].shift:
            commits[entry.commit_time] = entry, link
    ordered = [commits[time] for time in sorted(commits)]
    accepted = {entry.commit_time for entry in entries if entry.accepted}
    found = list(_raw_steps([entry for entry, _ in ordered], points))
    margins = [e.shift.margin / math.sqrt(e.shift.variance) for e, _ in ordered if e.shift]
    if not margins:
        return found
    noise = _Noise(median(margins), len(margins), points)
    run: list[tuple[Entry, Shift]] = []
    for (entry, link), before in zip(ordered, [None, *(link for _, link in ordered)], strict=False):
        step = before and _between(before, link)
        if step is None:
            run = []
        if entry.shift is None:
            continue
        limit = math.log1p(entry.limit_percent / 100)
        shift = step or entry.shift
        # A pull request's second push differs from the trunk as its first did.
        is_repeat = before and before.parent and entry.baseline_is_elsewhere and not step
        news = shift + -before.shift if before and is_repeat else shift
        if noise.is_step(shift, limit) and noise.is_step(news, limit):
            found.append(Found("step", entry, shift))
        if abs(shift.log) <= limit:
            run = [*run[-_LONGEST_DRIFT:], (entry, shift)]
        if drift := _drift(run, limit, noise) if run and run[-1][0] is entry else None:
            found.append(drift)
        if drift or entry.commit_time in accepted:
            run = []
    return found


def _chain(entries: Sequence[Entry]) -> list[_Link]:
    known: dict[str, _Link] = {}
    links = []
    for entry in entries:
        link = _Link(entry, root=entry.job_id)
        if entry.shift:
            key = entry.baseline or f"before {entry.job_id}"
            parent = known.setdefault(key, _Link(root=key))
            index = parent.index + entry.shift
            link = _Link(entry, parent, entry.shift, index, parent.depth + 1, parent.root)
        known[entry.job_id] = link
        links.append(link)
    return links


def _between(old: _Link, new: _Link) -> Shift | None:
    """Along the comparisons that join two models, which need not have met. None if none do."""
    parent = new.parent.entry if new.parent else None
    if parent and old.entry and parent.commit_time == old.entry.commit_time:
        return new.shift
    if old.root != new.root:
        return None
    total = Shift()
    while old is not new:
        if new.parent and new.depth >= old.depth:
            total, new = total + new.shift, new.parent
        elif old.parent:
            total, old = total + -old.shift, old.parent
    return total


@dataclass(frozen=True)
class _Noise:
    """Six pairs may agree by luck, so no job's are taken as steadier than the typical job's."""

    margin_of_a_pair: float
    jobs: int
    points: int

    def error(self, shift: Shift) -> float:
        typical = self.margin_of_a_pair * math.sqrt(shift.variance)
        return max(shift.margin, typical) / _ERRORS_IN_MARGIN

    def is_step(self, shift: Shift, limit: float) -> bool:
        z = -NormalDist().inv_cdf(_STEP_ERROR_RATE / self.points / 2)
        t = z + (z**3 + z) / (4 * _FREEDOM_OF_A_GATE * self.jobs)
        size = abs(shift.log)
        return size - shift.margin > limit or size > max(t * self.error(shift), _LEAST_STEP)


def _drift(run: list[tuple[Entry, Shift]], limit: float, noise: _Noise) -> Found | None:
    """Of the stretches that end at the last commit, the one that is most surely over the limit."""
    errors, from_zero = (
        math.sqrt(each**2 + 2 * math.log(noise.points))
        for each in (_DRIFT_ERRORS, _DRIFT_ERRORS_FROM_ZERO)
    )
    total = squares = variance = 0.0
    best, length = limit, 0
    for count, (_, shift) in enumerate(reversed(run), 1):
        total += shift.log
        squares += shift.margin * shift.margin
        variance += shift.variance
        if total > best:  # Seldom, and this loop is most of a long history's time.
            error = noise.error(Shift(total, math.sqrt(squares), variance))
            least = total - errors * error
            if least > best and total > from_zero * error:
                best, length = least, count
    if not length:
        return None
    log = sum(shift.log for _, shift in run[-length:])
    return Found("drift", run[-1][0], Shift(log, log - best), since=run[-length][0])


def _raw_steps(entries: Sequence[Entry], points: int) -> Iterator[Found]:
    """Steps in the latencies of separate runs, at the commits that had no baseline."""
    timed = [entry for entry in entries if entry.latency_ms]
    if len(timed) < 2 * _SHORTEST_RAW_RUN or all(entry.shift for entry in timed[1:]):
        return
    raw = [math.log(entry.latency_ms or 0) for entry in timed]
    # Differences between neighbours show the noise, whatever steps there are.
    noise = max(median(abs(b - a) for a, b in pairwise(raw)) / _MEDIAN_DIFFERENCE, 1e-4)
    values = []
    for index, value in enumerate(raw):  # A single slow run is pulled back to its neighbours.
        start = min(max(index - 2, 0), len(raw) - 5)
        around = median(raw[start : start + 5])
        values.append(min(max(value, around - 3 * noise), around + 3 * noise))
    errors = math.sqrt(_RAW_ERRORS**2 + 2 * math.log(points))
    cuts = [0, *sorted(_cuts(values, noise, errors)), len(values)]
    for start, cut, end in zip(cuts, cuts[1:], cuts[2:], strict=False):
        before, after = values[start:cut], values[cut:end]
        spread = max(noise, _spread(before, after))
        margin = 2 * spread * math.sqrt(1 / len(before) + 1 / len(after))
        shift = Shift(fmean(after) - fmean(before), margin)
        if not timed[cut].shift and abs(shift.log) > max(_LEAST_RAW_STEP, margin):
            yield Found("step", timed[cut], shift, paired=False)


def _cuts(series: list[float], noise: float, errors: float) -> Iterator[int]:
    """Binary segmentation: cut where the two sides' means differ most surely, and go on in each."""
    waiting = [(0, series)]
    while waiting:
        offset, values = waiting.pop()
        if (n := len(values)) < 2 * _SHORTEST_RAW_RUN:
            continue
        mean = fmean(values)
        excess = list(accumulate((value - mean for value in values), initial=0.0))
        score, cut = max(
            (abs(excess[size]) * math.sqrt(n / (size * (n - size))), size)
            for size in range(_SHORTEST_RAW_RUN, n - _SHORTEST_RAW_RUN + 1)
        )
        if score > errors * max(noise, _spread(values[:cut], values[cut:])):
            yield offset + cut
            waiting += [(offset, values[:cut]), (offset + cut, values[cut:])]


def _spread(before: list[float], after: list[float]) -> float:
    """The standard deviation of both sides, each about its own mean."""
    sides = [(side, fmean(side)) for side in (before, after)]
    squares = sum((value - mean) ** 2 for side, mean in sides for value in side)
    return math.sqrt(squares / (len(before) + len(after) - 2))
