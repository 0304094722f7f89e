"""Turns a stored job, and changes to its config, into a new submission."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from batchgauge.config.load import parse_config, read_config
from batchgauge.config.yaml_reader import load_document
from batchgauge.errors import InputError
from batchgauge.limits import Limits
from batchgauge_api.problems import errors_in_part
from batchgauge_api.submit.submission import Submission
from batchgauge_store.queue import jobs
from batchgauge_store.queue.jobs import NewJob
from batchgauge_store.store import Store

# A stored config is resolved, so a changed key takes with it those that followed from the old one.
_DISPLACES = {
    "baseline": ("baseline",),
    "dims": ("dims",),
    "fixes": ("try_fixes",),
    "batch_sizes": ("max_batch_size",),
    "max_batch_size": ("batch_sizes",),
    "runners": ("target_device", "target_formats"),
    "target_device": ("runners",),
    "target_formats": ("runners",),
}


class RerunRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    config: dict[str, Any] | str | None = Field(
        None, description="Keys to change. Sections are merged, and null gives a key its default."
    )


def read_rerun(store: Store, job_id: str, body: bytes) -> Submission:
    limits, old = store.settings.limits, jobs.as_submitted(store, job_id)
    changes = _changes(body, limits)
    displaced = {key for changed in changes for key in _DISPLACES.get(changed, ())}
    if changes.get("try_fixes", True) is None:  # The stored section would turn it on again.
        displaced.add("fixes")
    stored = old.config.model_dump(mode="json", exclude=displaced)
    with errors_in_part("config"):
        config = parse_config(_merged(stored, changes), limits)
    # A baseline that was named, and not sent, was never the caller's own file.
    was_named = old.config.baseline is not None
    keeps = "baseline" not in changes
    return Submission(
        old.package,
        config.name or old.config.name or "",
        config,
        list(old.samples),
        old.baseline if keeps and not was_named else None,
        list(old.dataset),
        list(old.sample_names),
        old.baseline_job if keeps else None,
    )


def with_stored_files(new: Submission, old: NewJob) -> Submission:
    """Adds a job's samples and dataset to a submission, and its baseline unless that has one."""
    merged = replace(
        new,
        filename=new.filename or old.config.name or "",
        samples=[*old.samples, *new.samples],
        sample_names=[*old.sample_names, *new.sample_names],
        dataset=[*old.dataset, *new.dataset],
        dataset_names=[""] * len(old.dataset) + new.dataset_names,
    )
    if new.baseline or new.config.baseline or not old.baseline:
        return merged
    if old.config.baseline is None:
        return replace(merged, baseline=old.baseline, kept_baseline=old.baseline_job)
    config = new.config.model_copy(update={"baseline": old.config.baseline})
    return replace(merged, config=config, kept_baseline=old.baseline_job)


def _changes(body: bytes, limits: Limits) -> dict[str, Any]:
    document = load_document(body, limits) or {}
    if not isinstance(document, Mapping) or document.keys() - RerunRequest.model_fields.keys():
        message = "The body of a rerun may hold only `config`."
        raise InputError("invalid_request", message, 'Send {"config": {...}}, or no body.')
    with errors_in_part("config"):
        return read_config(document.get("config") or {}, limits)


def _merged(stored: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """As JSON Merge Patch does, except that `batch_dim: null` keeps its meaning."""
    merged = dict(stored)
    for key, value in changes.items():
        if value is None and key != "batch_dim":
            merged.pop(key, None)
        elif isinstance(value, Mapping):
            section = merged.get(key)
            merged[key] = _merged(section if isinstance(section, Mapping) else {}, value)
        else:
            merged[key] = value
    return merged
