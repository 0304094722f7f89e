"""The service's errors for someone at a page, who has no headers, routes or curl at hand."""

import re

from batchgauge.errors import BatchgaugeError
from batchgauge_api.problems import Problem, as_problem

_SEND_AGAIN = "Reload this page, and send the form again."
_CHOOSE_AGAIN = "Remove the stored files from the form, and choose them again."
# By code: the message, unless it can stay, and the hint.
_REWORDED: dict[str, tuple[str | None, str | None]] = {
    "unauthorized": (
        "You are no longer signed in.",
        "Sign in again in another tab, and then come back to this one.",
    ),
    "job_not_found": (None, "It may have been deleted."),
    "package_required": ("Choose a model to profile.", None),
    "artifact_missing": ("A stored file of that job can't be used any more.", _CHOOSE_AGAIN),
    "idempotency_key_reused": ("This form has already made a job.", _SEND_AGAIN),
    "invalid_multipart": ("The upload arrived damaged.", _SEND_AGAIN),
    "invalid_page_token": ("This address names no page of the list.", None),
    "too_many_samples": (
        "The form has too many sample and dataset files.",
        "`batchgauge submit` takes any number.",
    ),
}
_CURL_ADVICE = re.compile(r": with curl, put @ before \w+ name")


def for_people(error: BatchgaugeError) -> Problem:
    given = as_problem(error)
    message, hint = _REWORDED.get(given.code, (None, given.hint))
    hint = hint and _CURL_ADVICE.sub("", hint)
    problem = Problem(given.status, given.code, message or given.message, hint)
    problem.part = given.part
    return problem
