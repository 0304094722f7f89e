"""Keep one comment up to date on a GitHub pull request or a GitLab merge request."""

import hashlib
import itertools
import json
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import tenacity

from batchgauge.errors import BatchgaugeError
from batchgauge.text import clipped, one_line

MOST_WAIT_S = 130
"""In all. It allows two of the minutes that GitHub asks for, and holds up no build for long."""
_MOST_ATTEMPTS = 5
_UNSTATED_WAIT_S = 60


@dataclass(frozen=True)
class Thread:
    """The comments of one pull request, in its host's terms."""

    api: str
    headers: dict[str, str]
    comments: str
    one_comment: str
    """The path under which a comment's id is."""
    edit_method: str
    author_key: str
    max_length: int
    permission_hint: str


def find_thread(environment: Mapping[str, str]) -> Thread:
    if number := environment.get("CI_MERGE_REQUEST_IID"):
        if not (token := environment.get("GITLAB_TOKEN")):
            hint = "GitLab's job token can only read notes: use a project token with the api scope."
            raise BatchgaugeError("no_comment", "GITLAB_TOKEN is not set.", hint)
        project = environment["CI_MERGE_REQUEST_PROJECT_ID"]
        notes = f"/projects/{project}/merge_requests/{number}/notes"
        return Thread(
            api=environment["CI_API_V4_URL"],
            headers={"Authorization": f"Bearer {token}"},
            comments=notes,
            one_comment=notes,
            edit_method="PUT",
            author_key="author",
            max_length=1_000_000,
            permission_hint="GITLAB_TOKEN needs the api scope, and at least the Reporter role.",
        )
    path = environment.get("GITHUB_EVENT_PATH")
    request = json.loads(Path(path).read_bytes()).get("pull_request") if path else None
    if not request:
        raise BatchgaugeError("no_comment", "This build is not of a pull or a merge request.")
    if not (token := environment.get("GITHUB_TOKEN") or environment.get("GH_TOKEN")):
        hint = "Give the step `env: {GITHUB_TOKEN: ${{ github.token }}}`."
        raise BatchgaugeError("no_comment", "GITHUB_TOKEN is not set.", hint)
    issues = f"/repos/{environment['GITHUB_REPOSITORY']}/issues"
    return Thread(
        api=environment["GITHUB_API_URL"],
        headers={"Authorization": f"Bearer {token}", "Accept": "application/vnd.github+json"},
        comments=f"{issues}/{request['number']}/comments",
        one_comment=f"{issues}/comments",
        edit_method="PATCH",
        author_key="user",
        max_length=65_536,
        permission_hint="The workflow needs `pull-requests: write`, which a fork's never has.",
    )


def update_comment(
    thread: Thread,
    name: str,
    markdown: str,
    *,
    create: bool = True,
    sleep: Callable[[float], None] = time.sleep,
) -> bool:
    """Each model's name has one comment. Without `create`, it is only edited. True if written."""
    marker = f"<!-- batchgauge {hashlib.sha256(name.encode()).hexdigest()[:16]} -->"
    body = {"body": clipped(f"{marker}\n{markdown}", thread.max_length)}

    def write(http: httpx.Client) -> bool:
        # Every attempt looks again, since a post whose answer was lost may have gone through.
        if (own := _own_comment(http, thread, marker)) is not None:
            path = f"{thread.one_comment}/{own}"
            http.request(thread.edit_method, path, json=body).raise_for_status()
        elif create:
            http.post(thread.comments, json=body).raise_for_status()
        return create or own is not None

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(_is_passing),
        wait=_wait_s,
        stop=lambda state: (
            state.attempt_number == _MOST_ATTEMPTS
            or state.idle_for + state.upcoming_sleep > MOST_WAIT_S
        ),
        sleep=sleep,
        reraise=True,
    )
    try:
        with httpx.Client(base_url=thread.api, headers=thread.headers, timeout=20) as http:
            return retrying(write, http)
    except httpx.HTTPStatusError as error:
        answer = error.response
        is_refusal = answer.status_code in (401, 403, 404) and _rate_limit_s(answer) is None
        message = f"{answer.url.host} answered {answer.status_code}: {one_line(answer.text, 200)}"
        hint = thread.permission_hint if is_refusal else None
        raise BatchgaugeError("no_comment", message, hint) from None


def _own_comment(http: httpx.Client, thread: Thread, marker: str) -> int | None:
    """Anyone can paste the marker, so the comment must also be by this token's account."""
    marked = [c for c in _comments(http, thread) if (c.get("body") or "").startswith(marker)]
    if not marked:
        return None
    me = http.get("/user")
    # A workflow's token is an app's. It has no user, and writes as a bot.
    is_app = me.status_code == 403 and _rate_limit_s(me) is None
    key, value = ("type", "Bot") if is_app else ("id", me.raise_for_status().json()["id"])
    own = (c["id"] for c in marked if (c.get(thread.author_key) or {}).get(key) == value)
    return min(own, default=None)


def _comments(http: httpx.Client, thread: Thread) -> Iterator[dict[str, Any]]:
    # By number, and not by the link's address, so that the token goes to no other host.
    for page in itertools.count(1):
        answer = http.get(thread.comments, params={"per_page": 100, "page": page})
        yield from answer.raise_for_status().json()
        if "next" not in answer.links and not answer.headers.get("x-next-page"):
            return


def _is_passing(error: BaseException) -> bool:
    if isinstance(error, httpx.HTTPStatusError):
        return error.response.is_server_error or _rate_limit_s(error.response) is not None
    return isinstance(error, httpx.TransportError)


def _wait_s(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    asked = _rate_limit_s(error.response) if isinstance(error, httpx.HTTPStatusError) else None
    return max(asked or 0, 2.0 ** (state.attempt_number - 1))


def _rate_limit_s(answer: httpx.Response) -> float | None:
    """How long to wait, if this is a rate limit. GitHub also says so with a 403."""
    headers = answer.headers
    if answer.status_code not in (403, 429):
        return None
    if (seconds := headers.get("retry-after", "")).isdecimal():
        return float(seconds)
    if headers.get("x-ratelimit-remaining") == "0":
        return float(headers.get("x-ratelimit-reset", 0)) - time.time() + 1
    is_limit = answer.status_code == 429 or "rate limit" in answer.text.lower()
    return _UNSTATED_WAIT_S if is_limit else None
