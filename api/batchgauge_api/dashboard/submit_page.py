"""The Submit page. Its script sends the form to POST /jobs, like any other client."""

from fastapi import Request
from fastapi.responses import HTMLResponse

from batchgauge_api.dashboard.rendering import render
from batchgauge_api.dashboard.routing import Visitor, page_router
from batchgauge_api.security.access import may_submit

router = page_router()


@router.get("/ui/submit")
def submit(request: Request, visitor: Visitor) -> HTMLResponse:
    return render(request, "submit.html", can_submit=may_submit(visitor))
