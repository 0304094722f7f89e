"""Every error as RFC 9457 problem+json."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import Field
from starlette.exceptions import HTTPException

from batchgauge.errors import BatchgaugeError, InputError, LimitError
from batchgauge.quoting import quoted
from batchgauge.record import Record
from batchgauge.text import storable
from batchgauge_store.blobs.collection import note_shortage
from batchgauge_store.errors import DiskFull, NotFound, QueueFull, Unavailable

log = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"

# The first matching class gives the status.
_STATUSES = (
    (NotFound, 404),
    (QueueFull, 429),
    (DiskFull, 507),
    (Unavailable, 503),
    (InputError, 422),
)
_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    409: {"Retry-After": "1"},
    429: {"Retry-After": "10"},
    503: {"Retry-After": "2"},
    507: {"Retry-After": "60"},
}


class ProblemDetails(Record):
    type: str = "about:blank"
    title: str
    status: int
    code: str = Field(description="Stable. Programs decide by this.")
    detail: str = Field(description="`message`, then `hint`.")
    message: str
    hint: str | None = None
    part: str | None = Field(None, description="The part of a submission that was refused.")


class Problem(BatchgaugeError):
    """An error with its HTTP status."""

    def __init__(self, status: int, code: str, message: str, hint: str | None = None) -> None:
        super().__init__(code, message, hint)
        self.status = status
        self.part: str | None = None

    def response(self, headers: Mapping[str, str] | None = None) -> Response:
        details = ProblemDetails(
            title=HTTPStatus(self.status).phrase,
            status=self.status,
            code=self.code,
            detail=storable(str(self)),
            message=storable(self.message),
            hint=self.hint and storable(self.hint),
            part=self.part,
        )
        headers = {**_HEADERS.get(self.status, {}), **(headers or {})}
        return Response(details.model_dump_json(), self.status, headers, MEDIA_TYPE)


class NoContent(Exception):
    """Lets a dependency answer 204."""


def as_problem(error: BatchgaugeError) -> Problem:
    if isinstance(error, Problem):
        return error
    status = next((status for kind, status in _STATUSES if isinstance(error, kind)), 500)
    if isinstance(error, LimitError) and error.code.endswith("_too_large"):
        status = 413
    return Problem(status, error.code, error.message, error.hint)


@contextmanager
def errors_in_part(part: str, lead: str = "") -> Iterator[None]:
    """Tag an `InputError` raised in the block with the submission's part that caused it."""
    try:
        yield
    except InputError as error:
        problem = as_problem(error)
        problem.part, problem.message = part, lead + error.message
        raise problem from error


def install(app: FastAPI) -> None:
    for kind in (BatchgaugeError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, _answer)
    app.add_exception_handler(NoContent, lambda *_: Response(status_code=204))


async def _answer(request: Request, error: Exception) -> Response:
    problem = _explain(request, error)
    if isinstance(error, DiskFull):
        note_shortage(request.app.state.store)
    if request.method not in ("GET", "HEAD") or problem.status >= 500:
        # The other parameters are in the path, and a log record reserves names such as `name`.
        fields = {"status": problem.status, "code": problem.code}
        fields |= {key: value for key, value in request.path_params.items() if key == "job_id"}
        log.info("Refused %s %s", request.method, request.scope["path"], extra=fields)
    return problem.response(error.headers if isinstance(error, HTTPException) else None)


def _explain(request: Request, error: Exception) -> Problem:
    match error:
        case BatchgaugeError():
            return as_problem(error)
        case RequestValidationError():
            causes = (f"{quoted(each['loc'][-1])}: {each['msg']}." for each in error.errors())
            return Problem(422, "invalid_request", " ".join(causes), "/docs lists the parameters.")
        case HTTPException():
            status = HTTPStatus(error.status_code)
            message = f"{request.method} {quoted(request.scope['path'])}: {error.detail}."
            return Problem(status, status.name.lower(), message, "/docs lists the routes.")
    return Problem(
        500, "internal_error", "The service failed.", "Its log has the cause. Please report it."
    )
