"""Addresses of pages and routes, under the path prefix that the service may sit behind."""

import re
from collections.abc import Iterable
from http import HTTPStatus
from urllib.parse import quote, urlencode

from fastapi import Request
from fastapi.responses import RedirectResponse

from batchgauge_api.dashboard.assets import asset_path
from batchgauge_api.security.access import store_of

_OUR_PAGE = re.compile(r"/(docs|ui/[\w%/.-]*)?(\?[!-~]*)?", re.ASCII)


class Addresses:
    """Templates know it as `to`. Every link, form and redirect is made here."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self.root: str = request.scope.get("root_path", "").rstrip("/")

    def __call__(self, path: str, /, **query: object) -> str:
        return self.root + path + _query(query.items())

    def job(self, job_id: str, tab: str = "") -> str:
        return self(f"/ui/jobs/{quote(job_id, safe='')}{tab}")

    def api(self, job_id: str, route: str = "", **query: object) -> str:
        return self(f"/jobs/{quote(job_id, safe='')}{route}", **query)

    def asset(self, name: str) -> str:
        return self(asset_path(name))

    def changed(self, **changes: object) -> str:
        """This page, with other values in its query."""
        given = self._request.query_params.multi_items()
        kept = [(key, value) for key, value in given if key not in changes]
        return self(self.here) + _query([*kept, *changes.items()])

    def without(self, name: str, value: str) -> str:
        """This list's first page, without one of its filters."""
        given = self._request.query_params.multi_items()
        kept = [(k, v) for k, v in given if (k, _bare(v)) != (name, _bare(value))]
        return self(self.here) + _query((k, v) for k, v in kept if not k.endswith("_token"))

    def action(self, job_id: str, verb: str) -> str:
        """Where a button on this page posts to."""
        return self.job(job_id, f"/{verb}") + _query([("next", self.here_with_query)])

    def redirect(self, address: str) -> RedirectResponse:
        """Allows only our own pages, to prevent an open redirect."""
        path = address if _OUR_PAGE.fullmatch(address) else "/"
        return RedirectResponse(self(path), HTTPStatus.SEE_OTHER)

    @property
    def here_with_query(self) -> str:
        return f"{self.here}?{self._request.url.query}".rstrip("?")

    @property
    def here(self) -> str:
        """This page's path, without the prefix."""
        path: str = self._request.scope["path"]
        is_prefixed = f"{path}/".startswith(f"{self.root}/")
        return quote(path.removeprefix(self.root) if is_prefixed else path) or "/"

    @property
    def service(self) -> str:
        """Where people reach the service, for commands that they copy."""
        public_url = store_of(self._request).settings.public_url
        return public_url or str(self._request.base_url).rstrip("/")


def _bare(text: str) -> str:
    return "".join(text.split())


def _query(values: Iterable[tuple[str, object]]) -> str:
    given = [(key, value) for key, value in values if value not in (None, "")]
    return f"?{urlencode(given)}" if given else ""
