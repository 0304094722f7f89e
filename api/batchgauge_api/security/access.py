"""Authentication, and what each token scope may do."""

from typing import Annotated

from fastapi import Depends, Request

from batchgauge.job import Job
from batchgauge_api.problems import Problem
from batchgauge_api.security.origin_check import refuse_origin
from batchgauge_store import tokens
from batchgauge_store.store import Store
from batchgauge_store.tokens import Grant

SESSION_COOKIE = "batchgauge_session"
LOCAL = Grant("local", "admin")


def store_of(request: Request) -> Store:
    store: Store = request.app.state.store
    return store


def identify(request: Request) -> Grant:
    """By bearer token, else by the dashboard's cookie. Without tokens everyone is `local`."""
    store = store_of(request)
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    grant = None
    if scheme.lower() == "bearer":
        grant = tokens.find(store, secret.strip())
    elif session := request.cookies.get(SESSION_COOKIE):
        # A browser sends the cookie by itself, even for a page that CORS lets in.
        if request.method not in ("GET", "HEAD") and not request.state.same_origin:
            raise refuse_origin(request.headers)
        grant = tokens.find_session(store, session)
    if grant:
        return grant
    if not tokens.in_use(store):
        return LOCAL
    raise Problem(
        401,
        "unauthorized",
        "The token is unknown or revoked." if secret else "This service needs a token.",
        "Send `Authorization: Bearer TOKEN`. An operator makes one with `batchgauge token create`.",
    )


def may_submit(caller: Grant) -> bool:
    return caller.scope in ("submit", "admin")


def may_change(caller: Grant, job: Job) -> bool:
    return caller.scope == "admin" or (caller.scope == "submit" and caller.owner == job.owner)


def may_download_model(caller: Grant, job: Job) -> bool:
    return caller.scope == "worker" or may_change(caller, job)


def artifact_owner(caller: Grant) -> str | None:
    """Whose uploads the caller may reach by hash. None is everyone's."""
    return None if caller.scope in ("worker", "admin") else caller.owner


def forbidden(caller: Grant, action: str, needed: str) -> Problem:
    return Problem(
        403,
        "forbidden",
        f"The {caller.scope} token of {caller.owner} may not {action}.",
        f"That needs {needed}.",
    )


# No route declares its body, so FastAPI runs this before a byte of an upload is read.
AUTHENTICATED = Depends(identify)
Caller = Annotated[Grant, AUTHENTICATED]
