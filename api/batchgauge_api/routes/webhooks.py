import logging
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import ValidationError
from starlette.concurrency import run_in_threadpool

from batchgauge.errors import InputError
from batchgauge.quoting import quoted
from batchgauge.webhook import DeliveryPage, NewWebhook, Webhook, WebhookList
from batchgauge_api import openapi
from batchgauge_api.security.access import Caller, forbidden, store_of
from batchgauge_api.submit import bodies
from batchgauge_store.webhooks import endpoints

log = logging.getLogger(__name__)


def _require_admin(caller: Caller) -> None:
    """The service posts to these addresses from inside its network, and Slack's are secrets."""
    if caller.scope != "admin":
        raise forbidden(caller, "see or change webhooks", "an admin token")


router = APIRouter(prefix="/webhooks", tags=["Webhooks"], dependencies=[Depends(_require_admin)])


@router.post("", status_code=201, openapi_extra=openapi.json_body(NewWebhook))
async def add_webhook(request: Request, caller: Caller) -> Webhook:
    """The answer holds the signing secret, which is not shown again."""
    store = store_of(request)
    try:
        new = NewWebhook.model_validate_json(
            await bodies.read_small(request, store.settings.limits)
        )
    except ValidationError as error:
        first = error.errors()[0]
        place = quoted(first["loc"][0]) if first["loc"] else "The body"
        hint = 'Send {"url": URL}, and any of format, events and branch.'
        raise InputError("invalid_request", f"{place}: {first['msg']}.", hint) from None
    webhook = await run_in_threadpool(endpoints.add, store, new)
    log.info("Added a webhook.", extra={"webhook_id": webhook.id, "by": caller.owner})
    return webhook


@router.get("")
def list_webhooks(request: Request) -> WebhookList:
    """Oldest first."""
    return WebhookList(webhooks=endpoints.list_webhooks(store_of(request)))


@router.delete("/{webhook_id}", status_code=204, response_class=Response)
def remove_webhook(request: Request, caller: Caller, webhook_id: str) -> None:
    """Remove the webhook, and what it has not yet been sent."""
    endpoints.remove(store_of(request), webhook_id)
    log.info("Removed a webhook.", extra={"webhook_id": webhook_id, "by": caller.owner})


@router.get("/{webhook_id}/deliveries")
def list_deliveries(
    request: Request,
    webhook_id: str,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
    page_token: str | None = None,
) -> DeliveryPage:
    """Those of the last 30 days, newest first."""
    return endpoints.list_deliveries(store_of(request), webhook_id, limit, page_token)
