"""The store's exceptions."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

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


class ArtifactLost(NotFound):
    """The storage no longer has a file as it was sent."""

    def __init__(self, sha256: str) -> None:
        super().__init__(
            "artifact_lost",
            f"The file {sha256} is missing or damaged in the service's storage.",
            f"Submit it again, or send it with PUT /artifacts/{sha256}. Either repairs it.",
        )


class AttemptOver(BatchgaugeError):
    """The job was cancelled, deleted or given to another worker. Stop working on it."""

    def __init__(self, job_id: str, attempt: int) -> None:
        super().__init__("attempt_over", f"Attempt {attempt} of job {job_id} is no longer running.")


def is_passing(error: BaseException) -> bool:
    """Whether it is an outage, which waiting may end."""
    return isinstance(error, Unavailable) and not isinstance(error, Refused | DiskFull)


@contextmanager
def disk_errors_named(place: str) -> Iterator[None]:
    """For a block that writes in the data folder. `place` is what the room is for."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise DiskFull(place) from error
        cure = "check that BATCHGAUGE_DATA_DIR is a folder that the service's user may write to"
        if error.errno in (errno.EMFILE, errno.ENFILE):
            cure = "raise the service's limit of open files"
        raise Unavailable(
            "storage_unavailable",
            f"The service cannot write to its data folder: {error.strerror}.",
            f"Have an operator {cure}.",
        ) from error


def job_not_found(job_id: str) -> NotFound:
    return NotFound(
        "job_not_found", f"There is no job {job_id[:64]!r}.", "See `batchgauge jobs`, or GET /jobs."
    )
