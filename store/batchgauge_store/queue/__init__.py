"""The job queue: submitting, claiming, status changes, fair ordering and wake-ups."""
