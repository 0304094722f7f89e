"""Order commits, index labels, chain history, and keep webhooks."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "r004"
down_revision = "r003"

_TIME = sa.DateTime(timezone=True)
_SERIAL = sa.BigInteger().with_variant(sa.Integer, "sqlite")
_FIGURES = ("p50_latency_ms", "change_percent", "low_percent", "high_percent", "limit_percent")
_SETUP = ("device_kind", "device_name", "threads", "flush_denormal", "tf32_matmul")
_UNMARKED = ("batchgauge", "python", "numpy")


def upgrade() -> None:
    for name in ("commit_time", "accepted_at"):
        op.add_column("jobs", sa.Column(name, _TIME))
    for name in ("baseline_job", "baseline_branch", "baseline_commit", "accepted_by"):
        op.add_column("jobs", sa.Column(name, sa.Text()))
    for name in _FIGURES:
        op.add_column("history", sa.Column(name, sa.Double()))
    for name in ("line", "baseline_sha256"):
        op.add_column("history", sa.Column(name, sa.Text()))
    op.add_column("history", sa.Column("pairs", sa.Integer()))
    op.add_column("workers", sa.Column("lost_at", _TIME))
    _create_tables()
    _fill_jobs(op.get_bind())
    _fill_history(op.get_bind())
    _create_indexes()


def _create_tables() -> None:
    op.create_table(
        "job_labels",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("job_number", _SERIAL, nullable=False),
        sa.PrimaryKeyConstraint("digest", "job_number", name=op.f("job_labels_key")),
        sa.ForeignKeyConstraint(
            ["job_number"],
            ["jobs.number"],
            name=op.f("job_labels_job_number_exists"),
            ondelete="CASCADE",
        ),
    )
    op.create_table(
        "webhooks",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("url", sa.Text(), nullable=False),
        sa.Column("format", sa.Text(), nullable=False),
        sa.Column("events", sa.JSON(), nullable=False),
        sa.Column("branch", sa.Text()),
        sa.Column("secret", sa.Text(), nullable=False),
        sa.Column("created_at", _TIME, nullable=False),
        sa.Column("disabled_at", _TIME),
        sa.PrimaryKeyConstraint("id", name=op.f("webhooks_key")),
    )
    op.create_table(
        "deliveries",
        sa.Column("number", _SERIAL, nullable=False),
        sa.Column("webhook_id", sa.Text(), nullable=False),
        sa.Column("event_id", sa.Text(), nullable=False),
        sa.Column("event", sa.Text(), nullable=False),
        sa.Column("created_at", _TIME, nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("due_at", _TIME),
        sa.Column("delivered_at", _TIME),
        sa.Column("error", sa.Text()),
        sa.PrimaryKeyConstraint("number", name=op.f("deliveries_key")),
        sa.ForeignKeyConstraint(
            ["webhook_id"],
            ["webhooks.id"],
            name=op.f("deliveries_webhook_id_exists"),
            ondelete="CASCADE",
        ),
        sqlite_autoincrement=True,
    )


def _create_indexes() -> None:
    def where(condition: str) -> dict[str, Any]:
        return {"postgresql_where": sa.text(condition), "sqlite_where": sa.text(condition)}

    op.drop_index("jobs_baselines", "jobs")
    order = ["name", "branch", "commit_time", "number"]
    op.create_index("jobs_baselines", "jobs", order, **where("status = 'succeeded'"))
    op.drop_index("jobs_by_commit", "jobs")
    prefixes = {"commit": "text_pattern_ops"}
    op.create_index("jobs_by_commit", "jobs", ["commit", "number"], postgresql_ops=prefixes)
    op.create_index("jobs_by_verdict", "jobs", ["verdict", "number"])
    op.create_index("job_labels_by_job", "job_labels", ["job_number"])
    op.create_index("history_by_line", "history", ["name", "line", "number"])
    op.create_index("history_by_series", "history", ["series"])
    op.create_index("deliveries_by_webhook", "deliveries", ["webhook_id", "number"])
    due = ["webhook_id", "due_at"]
    op.create_index("deliveries_due", "deliveries", due, **where("due_at IS NOT NULL"))


def _fill_jobs(connection: sa.Connection) -> None:
    first = """SELECT min(o.created_at) FROM jobs o WHERE o."commit" = jobs."commit"
        AND o.name = jobs.name AND coalesce(o.branch, '') = coalesce(jobs.branch, '')"""
    op.execute(f"UPDATE jobs SET commit_time = coalesce(({first}), created_at)")
    table = sa.table("jobs", sa.column("number"), sa.column("config", sa.JSON()))
    for page in _pages(connection, table):
        labels = [
            {"digest": _digest(key, value), "number": job.number}
            for job in page
            for key, value in job.config.get("labels", {}).items()
        ]
        _run(connection, "INSERT INTO job_labels VALUES (:digest, :number)", labels)
        named = [
            {"id": baseline["job"], "number": job.number}
            for job in page
            if (baseline := job.config.get("baseline") or {}).get("job")
        ]
        _run(connection, "UPDATE jobs SET baseline_job = :id WHERE number = :number", named)
    # A baseline that was sent as a file stands for the last job that had it as its model.
    op.execute(
        """UPDATE jobs SET baseline_job = (
            SELECT o.id FROM job_files sent
            JOIN job_files own ON own.sha256 = sent.sha256 AND own.role = 'package'
            JOIN jobs o ON o.id = own.job_id
            WHERE sent.job_id = jobs.id AND sent.role = 'baseline' AND o.name = jobs.name
                AND o.status = 'succeeded' AND o.number < jobs.number
            ORDER BY o.number DESC LIMIT 1
        ) WHERE baseline_job IS NULL"""
    )
    op.execute(
        """UPDATE jobs SET (baseline_branch, baseline_commit) =
            (SELECT o.branch, o."commit" FROM jobs o WHERE o.id = jobs.baseline_job)
        WHERE baseline_job IS NOT NULL"""
    )


def _fill_history(connection: sa.Connection) -> None:
    ids: dict[tuple[str, str], dict[str, str]] = {}
    versions: dict[tuple[str, str, str | None], dict[str, str]] = {}
    changed = (*_FIGURES, "pairs", "line", "baseline_sha256", "body")
    update = (
        f"UPDATE history SET {', '.join(f'{c} = :{c}' for c in changed)} WHERE number = :number"
    )
    table = sa.table("history", sa.column("number"), sa.column("job_id"), sa.column("body"))
    for page in _pages(connection, table):
        jobs = {job_id: _read_job(connection, job_id) for job_id in {row.job_id for row in page}}
        rows = []
        for row in page:
            body, (job, facts, samples) = json.loads(row.body), jobs[row.job_id]
            line, comparison = _line(body, facts, samples), facts.get("comparison") or {}
            # The series that an upgrade had split take the id of their first part.
            body |= ids.setdefault((body["name"], line), {k: body[k] for k in ("series", "setup")})
            body["series_label"] = f"{body['series_label'][:-8]}[{body['series'][:6]}]"
            now = facts.get("environment", {}).get("versions", {})
            key = body["name"], line, body["branch"]
            body["mark"], versions[key] = _mark(versions.get(key, now), now), now
            place = ("model", "runner", "sample", "batch_size")
            own = (p for p in comparison.get("points", []) if all(p[k] == body[k] for k in place))
            point: dict[str, Any] = next(own, {})
            body |= {name: point.get(name) for name in _FIGURES[1:4]}
            body["baseline_commit"] = job.baseline_commit
            body["commit_time"] = job.commit_time.isoformat() + "Z" * (not job.commit_time.tzinfo)
            rows.append(
                {name: body[name] for name in _FIGURES[:4]}
                | {"number": row.number, "line": line, "body": json.dumps(body)}
                | {"pairs": point.get("pairs")}
                | {"limit_percent": comparison.get("max_slowdown_percent")}
                | {"baseline_sha256": comparison.get("baseline_sha256")}
            )
        _run(connection, update, rows)


def _read_job(connection: sa.Connection, job_id: str) -> tuple[Any, Any, dict[str, str]]:
    own = {"id": job_id}
    query = sa.text(
        """SELECT baseline_commit, commit_time, body FROM jobs
        LEFT JOIN documents ON job_id = id AND kind = 'facts' WHERE id = :id"""
    )
    job = connection.execute(query.columns(commit_time=_TIME), own).one()
    files = sa.text("SELECT name, sha256 FROM job_files WHERE job_id = :id AND role = 'sample'")
    samples = {file.name: file.sha256 for file in connection.execute(files, own)}
    return job, json.loads(job.body or "{}"), samples


def _line(row: dict[str, Any], facts: dict[str, Any], samples: dict[str, str]) -> str:
    """As `results.history` makes it at this revision."""
    environment, sample = facts.get("environment", {}), str(row["sample"])
    # Settings were stored cut to 500 characters, and the old digest stands in for the rest.
    settings = row["settings"] + row["setup"] * (len(row["settings"]) == 500)
    setup = _digest(settings, [environment.get(k) for k in (*_SETUP, "tf32_convolution")])
    place = [row["model"], row["runner"], row["sample"], row["batch_size"]]
    return _digest(setup, place, facts.get("samples", {}).get(sample, {}), samples.get(sample))


def _mark(old: dict[str, str], new: dict[str, str]) -> str | None:
    names = sorted(old.keys() & new.keys() - set(_UNMARKED))
    return ", ".join(f"{n} {old[n]} → {new[n]}" for n in names if old[n] != new[n]) or None


def _pages(connection: sa.Connection, table: sa.TableClause) -> Iterator[Sequence[sa.Row[Any]]]:
    first = query = sa.select(table).order_by(table.c.number).limit(500)
    while page := connection.execute(query).all():
        yield page
        query = first.where(table.c.number > page[-1].number)


def _run(connection: sa.Connection, statement: str, rows: list[dict[str, Any]]) -> None:
    if rows:
        connection.execute(sa.text(statement), rows)


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]
