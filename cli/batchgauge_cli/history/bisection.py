"""Bisect a branch's stored models. Each is gated against the good commit's, by a rerun."""

import json
import signal
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from batchgauge.client import Client
from batchgauge.comparison import ComparedPoint
from batchgauge.errors import BatchgaugeError, InputError
from batchgauge.job import Job
from batchgauge.quoting import listed, quoted
from batchgauge.render import units
from batchgauge.text import one_line
from batchgauge_cli.exit_codes import ExitCode
from batchgauge_cli.output.terminal import note

_KEPT_GATE_KEYS = {"max_time_s"}


@dataclass
class Bisection:
    client: Client
    commits: list[Job]
    """The newest succeeded job of each commit, from the good one to the bad one."""
    max_time_s: float | None = None
    measured: list[dict[str, Any]] = field(default_factory=list)
    sure: bool = True

    def run(self, least_percent: float) -> tuple[Job, Job] | None:
        """The last good commit and the first bad one. None if the last is not slower."""
        good, bad = 0, len(self.commits) - 1
        whole = self._gate(bad, least_percent, None)
        if whole.verdict != "fail":
            self.sure = whole.verdict == "pass"
            if self.sure or (whole.low_percent or 0) <= 0:
                return None
        # Halfway between no change and the whole of it, where each side is decided soonest.
        limit = (whole.change_percent or 0) / 2
        while bad - good > 1:
            middle = (good + bad) // 2
            point = self._gate(middle, limit, whole)
            self.sure &= point.verdict != "inconclusive"
            good, bad = (good, middle) if (point.change_percent or 0) > limit else (middle, bad)
        return self.commits[good], self.commits[bad]

    def _gate(self, index: int, limit: float, at: ComparedPoint | None) -> ComparedPoint:
        """At the point `at`, or else at the one that rose most."""
        stored = self.commits[index]
        job = self.client.job(stored.id).rerun(self._changes(stored, limit, at))
        try:
            job.wait()
        except KeyboardInterrupt:
            with suppress(BatchgaugeError):
                job.cancel(retry_s=0)
            raise
        comparison = job.report().comparison
        points = comparison.points if comparison else []
        timed = [point for point in points if point.change_percent is not None]
        same = [p for p in timed if at and (p.runner, p.sample) == (at.runner, at.sample)]
        if not timed:
            reasons = [job.error and job.error.message, *(point.reason for point in points)]
            why = next(filter(None, reasons), f"Its job ended as {job.status}.")
            message = f"{_short(stored)} could not be compared. {why}"
            raise BatchgaugeError("bisect_failed", message, f"See `batchgauge show {job.id}`.")
        point = max(same or timed, key=lambda p: (p.verdict == "fail", p.change_percent))
        figures = point.model_dump(include={"change_percent", "low_percent", "high_percent"})
        self.measured.append({"commit": stored.labels["commit"], "job_id": job.id, **figures})
        bounds = units.with_confidence(units.interval(point.low_percent, point.high_percent))
        note(f"{_short(stored)}: {units.change(point.change_percent)} ({bounds}), job {job.id}")
        return point

    def _changes(self, stored: Job, limit: float, at: ComparedPoint | None) -> dict[str, Any]:
        """Only the slowdown is checked. Another name keeps the job out of the model's history."""
        gate = stored.config.get("gate")
        dropped = gate.keys() - _KEPT_GATE_KEYS if isinstance(gate, dict) else ()
        span = f"{_short(self.commits[0])}..{_short(self.commits[-1])}"
        time = {"max_time_s": self.max_time_s} if self.max_time_s else {}
        changes = {
            "name": f"{stored.name[:190]} (bisect)",
            "labels": {"branch": None, "bisect": span},
            "baseline": {"job": self.commits[0].id},
            "gate": {**dict.fromkeys(dropped), "max_slowdown_percent": limit} | time,
            "try_fixes": False,
            **dict.fromkeys(("quality", "serving", "priority")),
        }
        return changes | ({"batch_sizes": [at.batch_size]} if at and at.batch_size else {})


def run_bisection(
    url: str | None,
    token: str | None,
    name: str,
    ends: tuple[str, str],
    branch: str | None,
    least_percent: float,
    max_time_s: float | None,
    as_json: bool,
) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with Client(url, token, on_retry=note) as client:
        search = Bisection(client, stored_commits(client, name, *ends, branch), max_time_s)
        note(f"Gating {units.plural(len(search.commits) - 1, 'commit')} against {ends[0]}.")
        try:
            found = search.run(least_percent)
        except KeyboardInterrupt:
            note("Interrupted.")
            return ExitCode.FAILED
    doubt = "" if search.sure else " Not sure: a gate was inconclusive. Raise --max-time-s."
    if as_json:
        last_good, first_bad = (job.labels["commit"] for job in found) if found else (None, None)
        answer = {"commit": first_bad, "job_id": found and found[1].id, "last_good": last_good}
        print(json.dumps(answer | {"sure": search.sure, "jobs": search.measured}, indent=2))
    elif found:
        commit = one_line(found[1].labels["commit"], 100)
        print(f"{commit} is the first slow commit. {_short(found[0])} is the last fast one.{doubt}")
    else:
        print(f"No slowdown of over {least_percent:g}% was found between the two commits.{doubt}")
    if not search.sure:
        return ExitCode.INCONCLUSIVE
    return ExitCode.PASSED if found else ExitCode.GATE_FAILED


def stored_commits(client: Client, name: str, good: str, bad: str, branch: str | None) -> list[Job]:
    first, last = (_jobs_of_commit(client, name, commit, branch) for commit in (good, bad))
    shared = [each for each in last if each in first]
    if len(shared) != 1:
        how_many = f"{len(shared)} branches have" if shared else "No branch has"
        message = f"{how_many} a job of both commits."
        raise InputError("bisect_branch", message, "Give two commits of one --branch.")
    start, end = (_order(jobs[shared[0]]) for jobs in (first, last))
    if start >= end:
        message = f"{quoted(good)} was not submitted before {quoted(bad)}."
        raise InputError("bisect_order", message, "Give the earlier commit as --good.")
    newest: dict[str, Job] = {}
    for job in _succeeded(client, name=name, branch=shared[0]):
        if job.created_at.timestamp() < start:
            break
        is_on_branch = job.labels.get("branch") == shared[0] and job.labels.get("commit")
        if is_on_branch and start <= _order(job) <= end:
            newest.setdefault(job.labels["commit"], job)
    return sorted(newest.values(), key=_order)


def _jobs_of_commit(
    client: Client, name: str, commit: str, branch: str | None
) -> dict[str | None, Job]:
    """By branch."""
    jobs = list(_succeeded(client, name=name, commit=commit, branch=branch)) if commit else []
    jobs = [job for job in jobs if job.labels["commit"] == commit] or jobs
    commits = sorted({job.labels["commit"] for job in jobs})
    if not commits:
        message = f"No job named {quoted(name)} has succeeded at the commit {quoted(commit)}."
        raise InputError("commit_not_found", message, "See `batchgauge jobs --name NAME`.")
    if len(commits) > 1:
        message = f"{quoted(commit)} fits {listed(commits)}."
        raise InputError("ambiguous_commit", message, "Give more of it.")
    return {job.labels.get("branch"): job for job in jobs}


def _succeeded(client: Client, **filters: Any) -> Iterator[Job]:
    page = client.jobs(status="succeeded", limit=200, **filters)
    yield from page.jobs
    while token := page.next_page_token:
        page = client.jobs(status="succeeded", limit=200, page_token=token, **filters)
        yield from page.jobs


def _order(job: Job) -> float:
    return (job.commit_time or job.created_at).timestamp()


def _short(job: Job) -> str:
    return one_line(job.labels["commit"][:12], 12)
