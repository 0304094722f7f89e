"""Finish jobs with made-up figures, to build a branch's history in a store."""

from batchgauge.comparison import Check, ComparedPoint, Comparison, Gate
from batchgauge_store.queue import attempts
from harness.api import script_archive
from harness.records.jobs import a_worker, measured_point, plain_facts


def finish_next(store, change=None, margin=0.3, latency_ms=2.0, limit=5, pairs=6, **environment):
    """Ends the next job, `change` percent slower than its baseline."""
    attempt = attempts.claim(store, a_worker(store))
    point, facts = measured_point(latency_ms=latency_ms), plain_facts(**environment)
    if change is not None:
        verdict = "fail" if change - margin > limit else "pass"
        bounds = {"low_percent": change - margin, "high_percent": change + margin}
        compared = ComparedPoint(
            **point.key, verdict=verdict, change_percent=change, pairs=pairs, **bounds
        )
        facts.comparison = Comparison(
            baseline_sha256=attempt.baseline, max_slowdown_percent=limit, points=[compared]
        )
        check = Check(check="slowdown", subject="", verdict=verdict, message=f"It is {change:+}%.")
        facts.gate = Gate(verdict=verdict, checks=[check])
    attempt.save_point(point)
    attempt.save_facts(facts)
    attempt.finish()
    return attempt.job_id


def push(api, commit, change=None, branch="main", baseline=None, headers=None, **figures):
    """Submits a commit's model as CI would, and ends its job. With a `change`, it is gated."""
    config = {"name": "net", "labels": {"branch": branch, "commit": commit}}
    if change is not None or baseline:
        config["baseline"] = baseline or {"branch": "main"}
    job = api.accepted(config, script_archive(commit.encode()), headers=headers)
    finish_next(api.store, change, **figures)
    return job
