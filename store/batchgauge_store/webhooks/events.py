"""Store an event for each webhook that wants it, in the transaction that makes it true."""

import secrets
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from pydantic import JsonValue

from batchgauge.record import Record
from batchgauge.render import units
from batchgauge.text import one_line
from batchgauge.webhook import EventType
from batchgauge_store.db.database import now
from batchgauge_store.db.tables import deliveries, webhooks
from batchgauge_store.results import changes, outcomes
from batchgauge_store.results.changes import HistoryChange

_JOB_KEYS = ("name", "owner", "status", "verdict", "branch", "commit", "baseline_commit")


class Event(Record):
    """The body of a delivery. `data` always has `message`, a sentence for people."""

    type: EventType
    timestamp: datetime
    data: dict[str, JsonValue]


def job_ended(connection: sa.Connection, job: sa.Row[Any]) -> None:
    listeners = _listeners(connection, job.branch)
    if not listeners:
        return
    data = {"job_id": job.id, **{key: getattr(job, key) for key in _JOB_KEYS}}
    data["error_code"] = job.error and job.error["code"]
    subject = _subject(job.name, job.branch, job.commit)
    outcome = {"cancelled": "was cancelled"}.get(job.status, job.status)
    outcome += f", with the verdict {job.verdict}." if job.verdict else "."
    outcome += f" {one_line(job.error['message'], 300)}" if job.error else ""
    _store(connection, listeners, "job.ended", f"The job of {subject} {outcome}", data)
    # Half of a bisection's gates are meant to fail.
    if job.verdict == "fail" and "bisect" not in job.config["labels"]:
        gate = outcomes.read_facts(connection, job.id).gate
        failed = [check for check in (gate.checks if gate else []) if check.verdict == "fail"]
        why = "".join(f" {one_line(check.message, 300)}" for check in failed[:3])
        _store(connection, listeners, "gate.failed", f"The gate failed for {subject}.{why}", data)
    follows_history = any(kind.startswith("history.") for row in listeners for kind in row.events)
    if job.status == "succeeded" and job.branch and follows_history:
        for change in changes.revealed_by(connection, job):
            kind: EventType = "history.step" if change.kind == "step" else "history.drift"
            details = {"name": job.name, **change.model_dump(mode="json")}
            _store(connection, listeners, kind, _in_words(job.name, change), details)


def worker_lost(connection: sa.Connection, worker: sa.Row[Any]) -> None:
    data = {key: worker.status[key] for key in ("host", "device_id", "device_name")}
    data |= {"worker_id": worker.id, "last_seen_at": worker.last_seen_at.isoformat()}
    message = f"The worker of {data['device_name']} on {data['host']} stopped answering."
    _store(connection, _listeners(connection), "worker.lost", message, data)


def _listeners(connection: sa.Connection, *branch: str | None) -> list[sa.Row[Any]]:
    """Without a branch, for an event that has none. They can't be removed until the commit."""
    query = sa.select(webhooks).where(webhooks.c.disabled_at.is_(None))
    rows = connection.execute(query.with_for_update(read=True, key_share=True))
    return [row for row in rows if not branch or row.branch in (None, *branch)]


def _store(
    connection: sa.Connection,
    listeners: list[sa.Row[Any]],
    kind: EventType,
    message: str,
    data: dict[str, Any],
) -> None:
    if wanted := [row.id for row in listeners if kind in row.events]:
        moment = now(connection)
        event = Event(type=kind, timestamp=moment, data={"message": message, **data})
        shared = {"event_id": f"msg_{secrets.token_hex(12)}", "event": event.model_dump_json()}
        state = {"created_at": moment, "due_at": moment, "attempts": 0}
        rows = [{"webhook_id": webhook_id, **shared, **state} for webhook_id in wanted]
        connection.execute(sa.insert(deliveries), rows)


def _subject(name: str, branch: str | None, commit: str | None) -> str:
    words = [name, branch and f"on {branch}", commit and f"at {commit[:12]}"]
    return one_line(" ".join(filter(None, words)), 300)


def _in_words(name: str, change: HistoryChange) -> str:
    bounds = units.with_confidence(units.interval(change.low_percent, change.high_percent))
    amount = f"{units.change(change.change_percent)} ({bounds})"
    subject = f"The latency of {_subject(name, change.branch, change.commit)}"
    if change.kind == "drift":
        since = f" from {one_line(change.since_commit[:12], 12)} on" if change.since_commit else ""
        return f"{subject} has drifted by {amount}, in small steps{since}."
    doubt = "" if change.sure else " It had no baseline, so the machine may be the cause."
    return f"{subject} changed by {amount}.{doubt}"
