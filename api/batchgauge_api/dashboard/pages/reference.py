"""/docs, made from the OpenAPI description. FastAPI's own page loads its scripts from a CDN."""

from collections import defaultdict
from typing import Any

from fastapi import Request
from fastapi.responses import HTMLResponse

from batchgauge_api.dashboard.rendering import render
from batchgauge_api.dashboard.routing import page_router

router = page_router()


@router.get("/docs")
def reference(request: Request) -> HTMLResponse:
    spec = request.app.openapi()
    groups: dict[str, list[tuple[str, str, Any]]] = defaultdict(list)
    for path in sorted(spec["paths"], key=lambda path: (not path.startswith("/jobs"), path)):
        for method, operation in spec["paths"][path].items():
            groups[operation.get("tags", ["routes"])[0]].append((method, path, operation))
    return render(request, "reference.html", spec=spec, groups=groups)
