"""Validates a submission and queues its job. A refused one leaves nothing stored."""

import hashlib
import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path, PureWindowsPath

from batchgauge.config.resolve import resolve_config
from batchgauge.config.schema import Baseline, Config
from batchgauge.errors import InputError
from batchgauge.job import Job
from batchgauge.packages import inspect_package
from batchgauge.packages.libraries import extra_for, require_extra
from batchgauge.packages.samples import check_rows
from batchgauge.quoting import quoted
from batchgauge.text import one_line
from batchgauge_api.problems import Problem, errors_in_part
from batchgauge_api.security.access import artifact_owner, forbidden
from batchgauge_store.blobs import artifacts
from batchgauge_store.blobs.local import Incoming
from batchgauge_store.errors import ArtifactLost
from batchgauge_store.queue import baselines, jobs, workers
from batchgauge_store.queue.baselines import BaselineJob
from batchgauge_store.queue.jobs import Idempotency, Input, NewJob, sha256_of
from batchgauge_store.store import Store
from batchgauge_store.tokens import Grant

log = logging.getLogger(__name__)

_MAX_INDEXED_BYTES = 2000
_MAX_NAME_LENGTH = 80


@dataclass(frozen=True)
class Submission:
    package: Input
    filename: str
    config: Config
    samples: list[Input] = field(default_factory=list)
    baseline: Input | None = None
    dataset: list[Input] = field(default_factory=list)
    sample_names: list[str] = field(default_factory=list)
    kept_baseline: BaselineJob | None = None
    """In a rerun, the job whose model was the baseline. It need not exist any more."""
    dataset_names: list[str] = field(default_factory=list)
    """Only for error messages."""

    def digest(self) -> str:
        """Equal for the same request, in whichever form and spelling it was sent."""
        files = [file and sha256_of(file) for file in (self.package, self.baseline, *self.samples)]
        given = self.config.model_dump(mode="json", exclude_unset=True)
        # Without a dataset, the digest is the one that stored jobs have.
        rows = [[sha256_of(file) for file in self.dataset]] if self.dataset else []
        return hashlib.sha256(
            json.dumps([files, given, *rows], sort_keys=True).encode()
        ).hexdigest()


def submit(store: Store, caller: Grant, submission: Submission, key: str | None = None) -> Job:
    if submission.config.priority > 0 and caller.scope != "admin":
        raise forbidden(caller, "set a `priority` above 0", "an admin token")
    idempotency = Idempotency(key, submission.digest()) if key else None
    # Checked first: a repeated request must succeed even if its baseline was deleted.
    if idempotency and (job := jobs.find_repeat(store, caller.owner, idempotency)):
        return job
    config = _inspect(store, caller, submission)
    with errors_in_part("config"):
        baseline, baseline_job = _settle_baseline(store, config, submission)
    new = NewJob(
        caller.owner,
        config,
        submission.package,
        submission.samples,
        baseline,
        idempotency,
        submission.dataset,
        [_short_name(name) for name in submission.sample_names],
        baseline_job,
    )
    job = jobs.create(store, new)
    log.info("Accepted a job.", extra={"job_id": job.id, "owner": job.owner, "job_name": job.name})
    return job


def _short_name(filename: str) -> str:
    return one_line(PureWindowsPath(filename).name, _MAX_NAME_LENGTH)  # It splits at both slashes.


def _inspect(store: Store, caller: Grant, submission: Submission) -> Config:
    """Check every file, and resolve the config against the package."""
    limits = store.settings.limits

    @contextmanager
    def opened(file: Input) -> Iterator[Path]:
        if isinstance(file, Incoming):
            yield file.path
            return
        try:
            stored = artifacts.reserve(store, file, artifact_owner(caller))
            if stored is None:
                raise jobs.artifact_missing(file)
            with artifacts.on_disk(store, stored) as path:
                yield path
        except ArtifactLost as lost:  # On this code, every release's client sends its files again.
            raise InputError("artifact_missing", lost.message, lost.hint) from lost

    with errors_in_part("package"), opened(submission.package) as path:
        package = inspect_package(path, limits)
    with errors_in_part("config"):
        config = resolve_config(
            submission.config,
            package,
            filename=submission.filename,
            default_device=store.settings.default_device,
            sample_count=len(submission.samples),
            has_baseline=submission.baseline is not None,
            limits=limits,
        )
        _check_indexable(config)
    if extra := extra_for(package):
        with errors_in_part("package"):
            kind, everyone = config.target_device or "", workers.list_workers(store)
            require_extra(
                extra, (each for each in everyone if workers.fits(each, kind, config.gpu))
            )
    for part, noun, files, names in [
        ("samples", "Sample", submission.samples, submission.sample_names),
        ("dataset", "Dataset", submission.dataset, submission.dataset_names),
    ]:
        for number, (file, name) in enumerate(zip_longest(files, names), 1):
            called = f" ({quoted(_short_name(name))})" if name else ""
            with errors_in_part(part, f"{noun} file {number}{called}: "), opened(file) as path:
                check_rows(path, package, limits)
    if submission.baseline is not None:
        with errors_in_part("baseline", "The baseline: "), opened(submission.baseline) as path:
            inspect_package(path, limits)
    return config


def _check_indexable(config: Config) -> None:
    """Name and branch share an index entry, whose size Postgres bounds."""
    if len(f"{config.name}{config.labels.get('branch', '')}".encode()) > _MAX_INDEXED_BYTES:
        raise InputError(
            "invalid_config",
            f"`name` and `labels.branch` take over {_MAX_INDEXED_BYTES:,} bytes together.",
            "Shorten one of them.",
        )


def _settle_baseline(
    store: Store, config: Config, submission: Submission
) -> tuple[Input | None, BaselineJob | None]:
    """The baseline's file and job. In `config`, a branch or a commit is replaced by that job."""
    wanted, sent = config.baseline, submission.baseline
    if kept := submission.kept_baseline:
        return _require_model(store, kept, submission), kept
    if wanted is None:
        return sent, baselines.of_file(store, config.name or "", sha256_of(sent)) if sent else None
    if sent is not None:
        raise InputError(
            "invalid_config",
            "There are two baselines: the `baseline` file, and `baseline` in the config.",
            "Keep one of them.",
        )
    found = baselines.find(store, config, wanted)
    if found is None and wanted.job:
        fitting = " that fits `owner` and `passing`" if wanted.owner or wanted.passing else ""
        raise InputError(
            "baseline_not_found",
            f"`baseline.job` is {quoted(wanted.job)}, but there is no such job{fitting}.",
            "It may have been deleted. Name another job or a branch, or send the file.",
        )
    if found is None:
        return None, None
    config.baseline = Baseline(job=found.id)
    if wanted.job:
        return _require_model(store, found, submission), found
    # Refusing would leave the branch with a lost baseline for good. The gate is inconclusive.
    return (found.package, found) if _has_model(store, found, submission) else (None, None)


def _require_model(store: Store, baseline: BaselineJob, submission: Submission) -> str:
    if not _has_model(store, baseline, submission):
        raise Problem(
            410,
            "artifact_lost",
            f"The model of the baseline, job {baseline.id}, is missing or damaged in the service's "
            "storage.",
            "Submit that model again, which repairs it, or name another baseline.",
        )
    return baseline.package


def _has_model(store: Store, baseline: BaselineJob, submission: Submission) -> bool:
    if sha256_of(submission.package) == baseline.package:
        return True
    with suppress(ArtifactLost):
        return artifacts.find(store, baseline.package, None) is not None
    return False
