"""The Python client: submit a model, get a handle, wait."""

import os
import re
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, Self

import httpx

from batchgauge.audit import Audit
from batchgauge.client.connection import Connection
from batchgauge.client.sources import Source, Sources
from batchgauge.client.uploads import LocalFile, OnUpload, unreadable
from batchgauge.config.load import read_config
from batchgauge.errors import BatchgaugeError, InputError, ServiceError
from batchgauge.job import Job, JobError, JobPage, JobStatus, Verdict, Worker, WorkerList
from batchgauge.limits import DEFAULT_LIMITS
from batchgauge.packages.libraries import require_extra
from batchgauge.quoting import escaped, quoted
from batchgauge.report import Report
from batchgauge.results import ProfilingResults

DEFAULT_URL = "http://127.0.0.1:8000"

_File = str | os.PathLike[str]
_Model = _File | Callable[..., Any]
"""The callable is an `nn.Module`, which can't be named without torch."""
_SEGMENT = re.compile(r"[A-Za-z0-9_][A-Za-z0-9._-]{0,127}")
# An unused upload may be garbage-collected before the job refers to it.
_UPLOAD_ROUNDS = 3
_HELD_S, _HELD_FOR_PROGRESS_S, _ANSWER_S = 30, 0.5, 30


class Client:
    """A batchgauge service. `url` and `token` default to BATCHGAUGE_URL and BATCHGAUGE_TOKEN.

    A request that the service can't answer is repeated for `retry_s` seconds (by default 15 until
    its first answer, and 180 from then on). `on_retry` is told once for each outage.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        retry_s: float | None = None,
        on_retry: Callable[[str], None] | None = None,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        url = url or os.environ.get("BATCHGAUGE_URL") or DEFAULT_URL
        token = token or os.environ.get("BATCHGAUGE_TOKEN")
        self._connection = Connection(url, token, transport, retry_s, on_retry)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def submit(
        self,
        path: _Model,
        config: Mapping[str, Any] | _File | None = None,
        *,
        samples: Iterable[_File] = (),
        dataset: _File | Iterable[_File] = (),
        baseline: _Model | None = None,
        example: Any = None,
        example_kwargs: Mapping[str, Any] | None = None,
        idempotency_key: str | None = None,
        on_upload: OnUpload | None = None,
    ) -> "RemoteJob":
        """Queue a model: a file, a folder, `hf:ORG/NAME` or an `nn.Module`. So is a `baseline`.

        `config` is a mapping, or the path of a JSON or YAML file. A module needs an `example`: a
        tuple of positional arguments or a dict of named ones, and `example_kwargs` for both.
        Only files that the service lacks are sent, and a repeated request makes no second job.
        """
        key = idempotency_key or uuid.uuid4().hex
        if not (key.isascii() and key.isprintable() and key == key.strip()):
            raise InputError("invalid_key", "An idempotency key must be printable ASCII.")
        settings = load_settings(config)
        with tempfile.TemporaryDirectory(prefix="batchgauge-") as scratch:
            axis = settings.get("batch_dim", 0)
            sources = Sources(Path(scratch), example, example_kwargs, axis, self._require_extra)
            model = sources.prepare(path)
            against = None if baseline is None else sources.prepare(baseline).path
            rows = list(samples) or ([] if settings.get("dims") else model.samples)
            return self._submit(model, settings, rows, dataset, against, key, on_upload)

    def _require_extra(self, extra: str) -> None:
        require_extra(extra, self.workers())

    def _submit(
        self,
        model: Source,
        settings: dict[str, Any],
        samples: Iterable[_File],
        dataset: _File | Iterable[_File],
        baseline: Path | None,
        key: str,
        on_upload: OnUpload | None,
    ) -> "RemoteJob":
        package = LocalFile.of(model.path)
        rows = [LocalFile.of(Path(sample)) for sample in samples]
        files = [dataset] if isinstance(dataset, str | os.PathLike) else dataset
        data = [LocalFile.of(Path(file)) for file in files]
        against = [] if baseline is None else [LocalFile.of(Path(baseline))]
        request: dict[str, Any] = {
            "package": package.sha256,
            "filename": escaped(model.name),
            "config": settings,
            "samples": [sample.sha256 for sample in rows],
        } | ({"baseline": against[0].sha256} if against else {})
        if data:  # An older service would refuse the key.
            request["dataset"] = [file.sha256 for file in data]
        if rows:
            request["sample_names"] = [escaped(sample.path.name) for sample in rows]
        # Asking first refuses a bad config or token before gigabytes have been sent.
        for _ in range(_UPLOAD_ROUNDS):
            try:
                return self._create(request, key)
            except ServiceError as error:
                if error.code == "invalid_request" and request.pop("sample_names", None):
                    continue  # An older service, which numbers the samples.
                if error.code != "artifact_missing":
                    raise
            for file in (package, *rows, *data, *against):
                file.upload(self._connection, on_upload)
        return self._create(request, key)

    def job(self, job_id: str) -> "RemoteJob":
        route = f"/jobs/{_segment(job_id, 'a job id')}"
        return RemoteJob(self._connection, self._connection.record(Job, "GET", route))

    def jobs(
        self,
        *,
        status: str | None = None,
        name: str | None = None,
        branch: str | None = None,
        commit: str | None = None,
        owner: str | None = None,
        limit: int = 50,
        page_token: str | None = None,
        verdict: str | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> JobPage:
        """A page of jobs, newest first. `commit` may be a prefix."""
        query = {"status": status, "name": name, "branch": branch, "commit": commit, "owner": owner}
        query |= {"limit": str(limit), "page_token": page_token, "verdict": verdict}
        params: dict[str, Any] = {key: value for key, value in query.items() if value is not None}
        params["label"] = [f"{key}={value}" for key, value in (labels or {}).items()]
        return self._connection.record(JobPage, "GET", "/jobs", params=params)

    def workers(self) -> list[Worker]:
        return self._connection.record(WorkerList, "GET", "/workers").workers

    def _create(self, request: dict[str, Any], key: str) -> "RemoteJob":
        def post(**options: Any) -> RemoteJob:
            options |= {"json": request, "headers": {"Idempotency-Key": key}}
            job = self._connection.record(Job, "POST", "/jobs", **options)
            return RemoteJob(self._connection, job)

        try:
            return post()
        except KeyboardInterrupt:
            # The job may have been created. Find it by its idempotency key, and cancel it.
            with suppress(BatchgaugeError):
                post(retry_s=0, timeout=_ANSWER_S).cancel(retry_s=0)
            raise


class RemoteJob:
    """A job on the service. `state` is the job as it was last fetched."""

    def __init__(self, connection: Connection, state: Job) -> None:
        self.state = state
        self._connection = connection
        self._route = f"/jobs/{_segment(state.id, 'a job id')}"

    def __repr__(self) -> str:
        return f"<RemoteJob {self.id} {self.status}>"

    @property
    def id(self) -> str:
        return self.state.id

    @property
    def status(self) -> JobStatus:
        return self.state.status

    @property
    def verdict(self) -> Verdict | None:
        return self.state.verdict

    @property
    def error(self) -> JobError | None:
        return self.state.error

    @property
    def url(self) -> str:
        """Its page on the dashboard."""
        return f"{self._connection.url}/ui{self._route}"

    def wait(
        self, timeout_s: float | None = None, *, on_progress: Callable[[Job], None] | None = None
    ) -> Self:
        """Return when the job has ended, in whichever way, or raise `TimeoutError`."""
        deadline = time.monotonic() + (float("inf") if timeout_s is None else timeout_s)
        longest_s = _HELD_FOR_PROGRESS_S if on_progress else _HELD_S
        while not self.state.ended:
            if on_progress:
                on_progress(self.state)
            held_s = max(0, min(longest_s, deadline - time.monotonic()))
            options = {"params": {"wait": round(held_s, 3)}, "timeout": held_s + _ANSWER_S}
            self.state = self._connection.record(Job, "GET", self._route, **options)
            if not self.state.ended and time.monotonic() >= deadline:
                raise TimeoutError(f"Job {self.id} is still {self.status} after {timeout_s} s.")
        return self

    def cancel(self, *, retry_s: float | None = None) -> Self:
        """Stop the job. One that has ended stays as it is."""
        route = f"{self._route}/cancel"
        self.state = self._connection.record(Job, "POST", route, retry_s=retry_s, timeout=_ANSWER_S)
        return self

    def accept(self) -> Self:
        """Let it be a `passing` baseline though its gate failed, and restart the drift."""
        self.state = self._connection.record(Job, "POST", f"{self._route}/accept")
        return self

    def rerun(self, config: Mapping[str, Any] | _File | None = None) -> "RemoteJob":
        """A new job on this one's stored files. `config` holds the keys to change."""
        job = self._connection.record(
            Job,
            "POST",
            f"{self._route}/rerun",
            json={"config": load_settings(config)},
            headers={"Idempotency-Key": uuid.uuid4().hex},
        )
        return RemoteJob(self._connection, job)

    def results(self, *, partial: bool = False) -> ProfilingResults:
        """Waits for the job. With `partial` it gives at once whatever was measured."""
        return ProfilingResults.model_validate_json(self.results_text(partial=partial))

    def results_text(
        self, format: Literal["json", "yaml", "csv"] = "json", *, partial: bool = False
    ) -> str:
        return self._outcome("results", format, partial)

    def report(self, *, partial: bool = False) -> Report:
        """Waits for the job. A failed or cancelled one has a report too."""
        return Report.model_validate_json(self.report_text("json", partial=partial))

    def report_text(
        self, format: Literal["json", "markdown", "junit", "bencher"], *, partial: bool = False
    ) -> str:
        return self._outcome("report", format, partial)

    def audit(self) -> Audit | None:
        """Waits for the job. None when it ended without an audit."""
        try:
            return Audit.model_validate_json(self._outcome("audit", "json", partial=False))
        except ServiceError as error:
            if error.code in ("audit_missing", "job_failed", "job_cancelled"):
                return None
            raise

    def logs(self) -> str:
        return self._connection.text(f"{self._route}/logs")

    def download(self, name: str, folder: _File = ".") -> Path:
        """Save one of the report's `files` under its name, atomically."""
        target = Path(folder) / _segment(name, "a file's name")
        unfinished = target.with_name(f".{name}.{uuid.uuid4().hex[:8]}.part")

        def save(response: httpx.Response) -> None:
            target.parent.mkdir(parents=True, exist_ok=True)
            with unfinished.open("wb") as file:
                file.writelines(response.iter_bytes())

        try:
            self._connection.send("GET", f"{self._route}/files/{name}", save)
            return unfinished.replace(target)
        finally:
            unfinished.unlink(missing_ok=True)

    def _outcome(self, what: str, format: str, partial: bool) -> str:
        if partial:
            return self._connection.text(f"{self._route}/{what}", format=format, partial=True)
        self.wait()
        return self._connection.text(f"{self._route}/{what}", format=format)


def load_settings(config: Mapping[str, Any] | _File | None) -> dict[str, Any]:
    """The keys as given. The service checks them, since it may know more than this client."""
    if not isinstance(config, str | os.PathLike):
        return read_config(config or {})
    try:
        with Path(config).open("rb") as file:
            return read_config(file.read(DEFAULT_LIMITS.max_config_bytes + 1))
    except OSError as error:
        raise unreadable(Path(config), error) from None


def _segment(text: str, what: str) -> str:
    if not _SEGMENT.fullmatch(text):
        raise InputError("not_found", f"{quoted(text)} is not {what}.", "Check its spelling.")
    return text
