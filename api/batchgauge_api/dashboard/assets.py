"""The files that pages load: our styles and scripts, and Plotly from its installed wheel."""

import re
from functools import cache
from hashlib import sha256
from importlib.metadata import distribution
from pathlib import Path

from starlette.middleware.gzip import GZipMiddleware
from starlette.responses import Response
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

_OURS = Path(__file__).with_name("static")
_PLOTLY = Path(str(distribution("plotly").locate_file("plotly/package_data/plotly.min.js")))


class _VersionedFiles(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        # During an upgrade, an old process may be asked for a new page's files.
        is_current = scope["path_params"]["version"] == _version()
        caching = "max-age=31536000, immutable" if is_current else "no-store"
        response.headers.update({"Cache-Control": caching, "X-Content-Type-Options": "nosniff"})
        return response


def mount() -> Mount:
    files = _VersionedFiles(directory=_OURS, packages=[("plotly", "package_data")])
    return Mount("/ui/static/{version}", GZipMiddleware(files, compresslevel=1))


@cache
def _version() -> str:
    paths = [*sorted(_OURS.iterdir()), _PLOTLY]
    return sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:12]


def asset_path(name: str) -> str:
    """A path that changes with the files, so that a browser may cache them indefinitely."""
    return f"/ui/static/{_version()}/{name}"


@cache
def plotly_style_ids() -> list[str]:
    """Plotly adds an inline style sheet for its maps unless an element already has the sheet's id.

    The pages draw no maps and their policy refuses inline styles, so they take that id themselves.
    """
    return re.findall(r'getElementById\("([0-9a-f]{64})"\)', _PLOTLY.read_text("utf-8"))
