"""What a browser calls a job's downloads, so that those of several jobs can share a folder."""

import re

from batchgauge.job import Job


def download_name(job: Job, name: str) -> str:
    return f"{file_stem(job.name)}-{job.id}-{name}"


def file_stem(name: str) -> str:
    """A model's name, cut down to what is safe in a file's name and in a header."""
    return re.sub(r"[^A-Za-z0-9_]+", "-", name)[:60].strip("-") or "model"
