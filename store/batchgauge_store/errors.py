"""The store's exceptions."""

from batchgauge.errors import BatchgaugeError, LimitError


class NotFound(BatchgaugeError):
    """No such job, file or token."""


class QueueFull(LimitError):
    """The owner has as many queued jobs as are allowed."""


class Unavailable(BatchgaugeError):
    """The store cannot be used right now. Every call is safe to repeat after this."""


class Refused(Unavailable):
    """The database is up, and refused a statement. Waiting is unlikely to help."""


class DiskFull(Unavailable):
    def __init__(self, place: str) -> None:
        super().__init__(
            "disk_full",
            f"There is no room left for {place}.",
            "Delete old jobs or have an operator free some space, then try again.",
        )


class AttemptOver(BatchgaugeError):
    """The job was cancelled, deleted or given to another worker. Stop working on it."""

    def __init__(self, job_id: str, attempt: int) -> None:
        super().__init__("attempt_over", f"Attempt {attempt} of job {job_id} is no longer running.")


def job_not_found(job_id: str) -> NotFound:
    return NotFound(
        "job_not_found", f"There is no job {job_id[:64]!r}.", "See `batchgauge jobs`, or GET /jobs."
    )
