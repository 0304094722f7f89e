"""The two forms of POST /jobs: multipart, streamed straight into the artifact folder, and JSON."""

from contextlib import ExitStack
from typing import Annotated

from fastapi import Request
from pydantic import BaseModel, ConfigDict, Field, SkipValidation, ValidationError
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header
from starlette.concurrency import run_in_threadpool

from batchgauge.config.load import parse_config
from batchgauge.config.schema import Config
from batchgauge.config.yaml_reader import Guard, load_document
from batchgauge.errors import InputError, LimitError
from batchgauge.limits import MIB, Limits
from batchgauge.quoting import quoted
from batchgauge_api.problems import Problem, errors_in_part
from batchgauge_api.submit import bodies
from batchgauge_api.submit.submission import Submission
from batchgauge_store.blobs.local import SHA256_PATTERN, Incoming
from batchgauge_store.queue.jobs import Input
from batchgauge_store.store import Store

MAX_SAMPLE_PARTS = 500

_REPEATABLE = ("samples", "dataset")
_ENVELOPE_BYTES = MIB
_EXAMPLE = "For example: `curl -F package=@model.pt -F config=@config.yaml URL/jobs`."

Sha256 = Annotated[str, Field(pattern=SHA256_PATTERN)]


class JobRequest(BaseModel):
    """A job whose files were sent with PUT /artifacts/{sha256}."""

    model_config = ConfigDict(extra="forbid")

    package: Sha256
    # `parse_config` validates it, with clearer messages.
    config: SkipValidation[Config | str | None] = None
    samples: list[Sha256] = Field(default_factory=list)
    dataset: list[Sha256] = Field(default_factory=list)
    baseline: Sha256 | None = None
    filename: str = Field("", description="The package's name, which `name` defaults to.")
    sample_names: list[str] = Field(
        default_factory=list, description="The samples' file names, which the report calls them by."
    )


async def read_submission(
    request: Request, store: Store, files: ExitStack, stored_package: str | None = None
) -> Submission:
    """Closing `files` removes what was received, unless a job has taken it.

    A form without a model gets `stored_package`, the hash of an earlier job's.
    """
    kind, options = parse_options_header(request.headers.get("content-type"))
    if kind.lower() == b"application/json":
        return await _read_json(request, store.settings.limits)
    if kind.lower() == b"multipart/form-data":
        form = _Form(store, files, stored_package)
        return await _read_multipart(request, form, options.get(b"boundary", b""))
    raise Problem(
        415,
        "unsupported_media_type",
        "The body must be multipart/form-data with a `package`, or application/json.",
        _EXAMPLE,
    )


async def _read_json(request: Request, limits: Limits) -> Submission:
    hint = "Send files with PUT /artifacts/{sha256}, and only their hashes here."
    body = await bodies.read_small(request, limits, hint)
    return await run_in_threadpool(_parse_json, body, limits)


def _parse_json(body: bytes, limits: Limits) -> Submission:
    others = ", ".join(key for key in JobRequest.model_fields if key != "package")
    hint = f'Send {{"package": SHA256}}, and any of {others}.'
    try:
        # Read as a config is: a repeated key is refused, and the label 1.10 is not 1.1.
        document = load_document(body, limits)
        given = JobRequest.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        place = quoted(".".join(map(str, first["loc"]))) if first["loc"] else "The body"
        raise InputError("invalid_request", f"{place}: {first['msg']}.", hint) from None
    with errors_in_part("config"):
        config = Config() if given.config is None else parse_config(document["config"], limits)
    filename = given.filename or given.package[:12]
    if len(given.sample_names) not in (0, len(given.samples)):
        raise InputError("invalid_request", "`sample_names` must hold one name for each sample.")
    samples, dataset = list[Input](given.samples), list[Input](given.dataset)
    return Submission(
        given.package, filename, config, samples, given.baseline, dataset, given.sample_names
    )


async def _read_multipart(request: Request, form: "_Form", boundary: bytes) -> Submission:
    limits = form.limits
    most_bytes = limits.max_upload_bytes + limits.max_config_bytes + _ENVELOPE_BYTES
    try:
        if not boundary:
            raise FormParserError("its Content-Type has no boundary")
        parser = form.parser(boundary)
        await bodies.pump(request, parser.write, most_bytes, bodies.upload_too_large(limits))
        return form.submission()
    except FormParserError as error:
        message = f"The body is not valid multipart/form-data: {error}."
        raise Problem(400, "invalid_multipart", message, _EXAMPLE) from None


class _Form:
    """Handles the multipart parser's callbacks, and refuses a bad part as early as it can."""

    def __init__(self, store: Store, files: ExitStack, stored_package: str | None) -> None:
        self._stored_package = stored_package
        self.limits = store.settings.limits
        self._folder = store.folder
        self._open_files = files
        self._guard: Incoming | None = None
        self._files: dict[str, list[Incoming]] = {
            name: [] for name in ("package", "baseline", *_REPEATABLE)
        }
        self._file_bytes = 0
        self._config: Config | None = None
        self._package_name = ""
        self._sample_names: list[str] = []
        self._dataset_names: list[str] = []
        self._complete = False
        self._begin_part()

    def parser(self, boundary: bytes) -> MultipartParser:
        return MultipartParser(
            boundary,
            {
                "on_part_begin": self._begin_part,
                "on_header_field": lambda data, start, end: self._header.extend(data[start:end]),
                "on_header_value": lambda data, start, end: self._value.extend(data[start:end]),
                "on_header_end": self._end_header,
                "on_headers_finished": self._open_part,
                "on_part_data": lambda data, start, end: self._write(memoryview(data)[start:end]),
                "on_part_end": self._end_part,
                "on_end": self._end,
            },
        )

    def submission(self) -> Submission:
        if not self._complete:
            raise FormParserError("it ends before its closing boundary")
        package = self._files["package"][0] if self._files["package"] else self._stored_package
        if package is None:
            with errors_in_part("package"):
                raise InputError("package_required", "The form has no `package` file.", _EXAMPLE)
        return Submission(
            package,
            self._package_name,
            self._config or Config(),
            list(self._files["samples"]),
            next(iter(self._files["baseline"]), None),
            list(self._files["dataset"]),
            self._sample_names,
            dataset_names=self._dataset_names,
        )

    def _begin_part(self) -> None:
        self._header, self._value, self._text = bytearray(), bytearray(), bytearray()
        self._name = ""
        self._filename: str | None = None

    def _end_header(self) -> None:
        if self._header.lower() == b"content-disposition":
            _, options = parse_options_header(bytes(self._value))
            self._name = options.get(b"name", b"").decode(errors="replace")
            if b"filename" in options:
                self._filename = options[b"filename"].decode(errors="replace")
        self._header.clear()
        self._value.clear()

    def _open_part(self) -> None:
        name = self._name
        if name != "config" and name not in self._files:
            raise InputError(
                "unknown_part",
                f"The form has a part called {quoted(name)}.",
                "The parts are `package`, `config`, `samples`, `dataset` and `baseline`. "
                "Settings go inside `config`.",
            )
        seen = self._config is not None if name == "config" else self._files[name]
        if seen and name not in _REPEATABLE:
            raise InputError("repeated_part", f"The form has `{name}` twice.", "Send it once.")
        if (
            name in _REPEATABLE
            and sum(len(self._files[n]) for n in _REPEATABLE) == MAX_SAMPLE_PARTS
        ):
            raise LimitError(
                "too_many_samples",
                f"The form has over {MAX_SAMPLE_PARTS} `samples` and `dataset` files.",
                "Send them with PUT /artifacts/{sha256}, and submit the job as JSON.",
            )
        if name != "config":
            # One guard stays open, in place of a descriptor for each of hundreds of files.
            self._guard = self._guard or self._open_files.enter_context(self._folder.receive())
            file = self._open_files.enter_context(self._folder.receive(self._guard))
            self._files[name].append(file)

    def _write(self, data: memoryview) -> None:
        with errors_in_part(self._name):
            if self._name == "config":
                Guard(self.limits).check(size=len(self._text) + len(data))
                self._text += data
                return
            self._file_bytes += len(data)
            if self._file_bytes > self.limits.max_upload_bytes:
                raise bodies.upload_too_large(self.limits)
        self._files[self._name][-1].write(data)

    def _end_part(self) -> None:
        name = self._name
        with errors_in_part(name):
            if name == "config":
                self._config = parse_config(bytes(self._text), self.limits)
                return
            self._files[name][-1].close()
            size_bytes = self._files[name][-1].size_bytes
            if not self._filename and size_bytes == 0:  # A browser's empty file input.
                self._files[name].pop()
            elif self._filename is None and size_bytes < 100:
                raise InputError(
                    "file_expected",
                    f"`{name}` is a short text, not a file.",
                    f"With curl, put @ before the file's name: `-F {name}=@FILE`.",
                )
            elif name == "package":
                self._package_name = self._filename or ""
            elif name == "samples":
                self._sample_names.append(self._filename or "")
            elif name == "dataset":
                self._dataset_names.append(self._filename or "")

    def _end(self) -> None:
        self._complete = True
