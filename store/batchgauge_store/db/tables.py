"""The tables. A job's invariants are enforced by constraints."""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    DateTime,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
    false,
    literal_column,
    text,
)

from batchgauge.text import storable


class UtcDateTime(TypeDecorator[datetime]):
    """A time in UTC, also on SQLite, which keeps no zone."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        if value is None:
            return None
        return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)


class SafeText(TypeDecorator[str]):
    """A text column that accepts any Python string."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and storable(value)


Serial = BigInteger().with_variant(Integer, "sqlite")
Json = JSON(none_as_null=True)

metadata = MetaData(
    naming_convention={
        "pk": "%(table_name)s_key",
        "fk": "%(table_name)s_%(column_0_name)s_exists",
        "uq": "%(table_name)s_%(column_0_N_name)s_unique",
        "ck": "%(table_name)s_%(constraint_name)s",
    }
)


def _where(condition: str) -> dict[str, Any]:
    return {"postgresql_where": text(condition), "sqlite_where": text(condition)}


def _job_id(*, primary_key: bool = True) -> Column[str]:
    job = ForeignKey("jobs.id", ondelete="CASCADE")
    return Column("job_id", SafeText, job, primary_key=primary_key, nullable=False)


jobs = Table(
    "jobs",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("id", SafeText, nullable=False, unique=True),
    Column("name", SafeText, nullable=False),
    Column("owner", SafeText, nullable=False),
    Column("branch", SafeText),
    Column("commit", SafeText),
    Column("config", Json, nullable=False),
    Column("device_kind", SafeText, nullable=False),
    Column("gpu", SafeText),
    # Minus the priority, so that one ascending index gives the order.
    Column("niceness", Integer, nullable=False),
    Column("idempotency_key", SafeText),
    Column("request_digest", SafeText),
    Column("status", SafeText, nullable=False),
    Column("stage", SafeText, nullable=False),
    Column("progress", Double, nullable=False),
    Column("last_event", Integer, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("faults", Integer, nullable=False),
    Column("worker_id", SafeText),
    Column("device_id", SafeText),
    Column("lease_ends_at", UtcDateTime),
    Column("verdict", SafeText),
    Column("error", Json),
    Column("created_at", UtcDateTime, nullable=False),
    Column("started_at", UtcDateTime),
    Column("finished_at", UtcDateTime),
    # When its name, branch and commit were first submitted. It orders a branch's commits.
    Column("commit_time", UtcDateTime),
    # Copied from the baseline's job, which may be deleted before this one.
    Column("baseline_job", SafeText),
    Column("baseline_branch", SafeText),
    Column("baseline_commit", SafeText),
    Column("accepted_at", UtcDateTime),
    Column("accepted_by", SafeText),
    UniqueConstraint("idempotency_key", "owner"),
    CheckConstraint(
        "status IN ('queued', 'running', 'succeeded', 'failed', 'cancelled')", "known_status"
    ),
    CheckConstraint("verdict IN ('pass', 'fail', 'inconclusive')", "known_verdict"),
    CheckConstraint("verdict IS NULL OR status = 'succeeded'", "verdict_follows_success"),
    CheckConstraint("(status = 'failed') = (error IS NOT NULL)", "failure_has_error"),
    CheckConstraint("(status = 'running') = (lease_ends_at IS NOT NULL)", "running_has_lease"),
    CheckConstraint(
        "status <> 'running' OR (worker_id IS NOT NULL AND device_id IS NOT NULL)",
        "running_has_worker",
    ),
    CheckConstraint("(status IN ('queued', 'running')) = (finished_at IS NULL)", "end_has_time"),
    CheckConstraint("progress BETWEEN 0 AND 1", "progress_is_a_share"),
    Index("jobs_one_to_a_device", "device_id", unique=True, **_where("status = 'running'")),
    Index(
        "jobs_in_line",
        "owner",
        "device_kind",
        "niceness",
        "number",
        **_where("status = 'queued'"),
    ),
    Index(
        "jobs_baselines",
        "name",
        "branch",
        "commit_time",
        "number",
        **_where("status = 'succeeded'"),
    ),
    Index("jobs_by_verdict", "verdict", "number"),
    Index("jobs_by_status", "status", "number"),
    Index("jobs_by_name", "name", "number"),
    Index("jobs_by_owner", "owner", "number"),
    Index("jobs_by_branch", "branch", "number"),
    Index("jobs_by_commit", "commit", "number", postgresql_ops={"commit": "text_pattern_ops"}),
    Index("jobs_by_end", "finished_at"),
    sqlite_autoincrement=True,
)

# Spelled out in the SQL: a planner cannot match a bound parameter to a partial index.
IS_QUEUED = jobs.c.status == literal_column("'queued'")
IS_RUNNING = jobs.c.status == literal_column("'running'")
HAS_SUCCEEDED = jobs.c.status == literal_column("'succeeded'")

job_labels = Table(
    "job_labels",
    metadata,
    # A hash of the key and the value, since a long label would not fit in an index.
    Column("digest", SafeText, primary_key=True),
    Column("job_number", Serial, ForeignKey("jobs.number", ondelete="CASCADE"), primary_key=True),
    Index("job_labels_by_job", "job_number"),
)

events = Table(
    "events",
    metadata,
    _job_id(),
    Column("number", Integer, primary_key=True),
    Column("status", SafeText, nullable=False),
    Column("stage", SafeText, nullable=False),
    Column("progress", Double, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("time", UtcDateTime, nullable=False),
)

points = Table(
    "points",
    metadata,
    Column("number", Serial, primary_key=True),
    _job_id(primary_key=False),
    Column("place", SafeText, nullable=False),
    Column("body", Text, nullable=False),
    UniqueConstraint("job_id", "place"),
)

documents = Table(
    "documents",
    metadata,
    _job_id(),
    Column("kind", SafeText, primary_key=True),
    Column("body", Text, nullable=False),
    CheckConstraint("kind IN ('facts', 'audit', 'results')", "known_kind"),
)

log_chunks = Table(
    "log_chunks",
    metadata,
    _job_id(),
    Column("start", BigInteger, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

history = Table(
    "history",
    metadata,
    Column("number", Serial, primary_key=True),
    _job_id(primary_key=False),
    Column("name", SafeText, nullable=False),
    Column("branch", SafeText),
    Column("series", SafeText, nullable=False),
    Column("model", SafeText, nullable=False),
    Column("runner", SafeText, nullable=False),
    Column("sample", BigInteger, nullable=False),
    Column("batch_size", BigInteger),
    Column("time", UtcDateTime, nullable=False),
    Column("body", Text, nullable=False),
    # Equal for rows that can be compared. `series` is the id that a row was first shown with.
    Column("line", SafeText),
    # Also in `body`. Chaining a line reads only these.
    Column("p50_latency_ms", Double),
    Column("change_percent", Double),
    Column("low_percent", Double),
    Column("high_percent", Double),
    Column("limit_percent", Double),
    Column("pairs", Integer),
    Column("baseline_sha256", SafeText),
    Index("history_by_name", "name", "number"),
    Index("history_by_line", "name", "line", "number"),
    Index("history_by_series", "series"),
    Index("history_by_job", "job_id"),
    sqlite_autoincrement=True,
)

artifacts = Table(
    "artifacts",
    metadata,
    Column("sha256", SafeText, primary_key=True),
    Column("size_bytes", BigInteger, nullable=False),
    Column("keep_until", UtcDateTime, nullable=False),
    # Part of its key in a bucket.
    Column("generation", SafeText),
    # Set while it is being sent to a bucket.
    Column("arriving_until", UtcDateTime),
    # Its bytes did not match its hash. The next upload replaces them.
    Column("damaged", Boolean, nullable=False, server_default=false()),
)

# The keys of collected artifacts that are still to be deleted from the bucket.
removals = Table("removals", metadata, Column("key", SafeText, primary_key=True))

# Who has uploaded each file. Knowing a hash grants nothing, since reports show hashes.
artifact_owners = Table(
    "artifact_owners",
    metadata,
    Column(
        "sha256", SafeText, ForeignKey("artifacts.sha256", ondelete="CASCADE"), primary_key=True
    ),
    Column("owner", SafeText, primary_key=True),
)

job_files = Table(
    "job_files",
    metadata,
    _job_id(),
    Column("role", SafeText, primary_key=True),
    Column("name", SafeText, primary_key=True),
    Column("sha256", SafeText, ForeignKey("artifacts.sha256"), nullable=False),
    # What its sender called a sample.
    Column("filename", SafeText),
    CheckConstraint(
        "role IN ('package', 'sample', 'dataset', 'baseline', 'trace', 'timings', 'model')",
        "known_role",
    ),
    Index("job_files_by_artifact", "sha256"),
)
IS_OUTPUT = job_files.c.role.in_(["trace", "timings", "model"])

shares = Table(
    "shares",
    metadata,
    Column("device_kind", SafeText, primary_key=True),
    Column("owner", SafeText, primary_key=True),
    Column("device_s", Double, nullable=False),
    Column("as_of", UtcDateTime, nullable=False),
)

workers = Table(
    "workers",
    metadata,
    Column("id", SafeText, primary_key=True),
    Column("status", Json, nullable=False),
    Column("started_at", UtcDateTime, nullable=False),
    Column("last_seen_at", UtcDateTime, nullable=False),
    Column("lost_at", UtcDateTime),
)

tokens = Table(
    "tokens",
    metadata,
    Column("id", SafeText, primary_key=True),
    Column("digest", SafeText, nullable=False, unique=True),
    Column("owner", SafeText, nullable=False),
    Column("scope", SafeText, nullable=False),
    Column("created_at", UtcDateTime, nullable=False),
    Column("revoked_at", UtcDateTime),
    CheckConstraint("scope IN ('read', 'submit', 'worker', 'admin')", "known_scope"),
)

sessions = Table(
    "sessions",
    metadata,
    Column("digest", SafeText, primary_key=True),
    # Null for the admin token, which is a setting and has no row.
    Column("token_id", SafeText, ForeignKey("tokens.id")),
    Column("expires_at", UtcDateTime, nullable=False),
)

webhooks = Table(
    "webhooks",
    metadata,
    Column("id", SafeText, primary_key=True),
    Column("url", SafeText, nullable=False),
    Column("format", SafeText, nullable=False),
    Column("events", Json, nullable=False),
    Column("branch", SafeText),
    Column("secret", SafeText, nullable=False),
    Column("created_at", UtcDateTime, nullable=False),
    Column("disabled_at", UtcDateTime),
)

deliveries = Table(
    "deliveries",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("webhook_id", SafeText, ForeignKey("webhooks.id", ondelete="CASCADE"), nullable=False),
    Column("event_id", SafeText, nullable=False),
    Column("event", Text, nullable=False),
    Column("created_at", UtcDateTime, nullable=False),
    Column("attempts", Integer, nullable=False),
    # Null once it is delivered or given up.
    Column("due_at", UtcDateTime),
    Column("delivered_at", UtcDateTime),
    Column("error", SafeText),
    Index("deliveries_due", "webhook_id", "due_at", **_where("due_at IS NOT NULL")),
    Index("deliveries_by_webhook", "webhook_id", "number"),
    sqlite_autoincrement=True,
)

# Counters for /metrics. Counting jobs instead would be slow, and would fall when jobs are deleted.
totals = Table(
    "totals",
    metadata,
    Column("counter", SafeText, primary_key=True),
    Column("device_kind", SafeText, primary_key=True),
    Column("label", SafeText, primary_key=True),
    Column("value", Double, nullable=False),
)
