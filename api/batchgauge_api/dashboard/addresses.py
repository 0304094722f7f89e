"""Addresses of pages and routes, under the path prefix that the service may sit behind."""

from urllib.parse import quote, urlencode

from fastapi import Request

from batchgauge_api.dashboard.assets import asset_path
from batchgauge_api.security.access import store_of


class Addresses:
    """Templates know it as `to`. Every link, form and redirect is made here."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self.root: str = request.scope.get("root_path", "").rstrip("/")

    def __call__(self, path: str, /, **query: object) -> str:
        return self.root + path + _query(query)

    def job(self, job_id: str, tab: str = "") -> str:
        return self(f"/ui/jobs/{quote(job_id, safe='')}{tab}")

    def api(self, job_id: str, route: str = "", **query: object) -> str:
        return self(f"/jobs/{quote(job_id, safe='')}{route}", **query)

    def asset(self, name: str) -> str:
        return self(asset_path(name))

    def changed(self, **changes: object) -> str:
        """This page, with other values in its query."""
        return self(self.here, **{**self._request.query_params, **changes})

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


def _query(values: dict[str, object]) -> str:
    given = {key: value for key, value in values.items() if value not in (None, "")}
    return f"?{urlencode(given)}" if given else ""
