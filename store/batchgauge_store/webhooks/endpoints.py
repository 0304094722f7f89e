"""Add, list and remove webhooks."""

import base64
import json
import secrets

import sqlalchemy as sa

from batchgauge.webhook import Delivery, DeliveryPage, NewWebhook, Webhook
from batchgauge_store.db.database import now
from batchgauge_store.db.paging import newest_first
from batchgauge_store.db.tables import deliveries, webhooks
from batchgauge_store.errors import NotFound
from batchgauge_store.store import Store

SECRET_PREFIX = "whsec_"


def add(store: Store, new: NewWebhook) -> Webhook:
    secret = SECRET_PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()
    row = new.model_dump(mode="json") | {"id": f"w{secrets.token_hex(6)}", "secret": secret}
    with store.database.write() as connection:
        row["created_at"] = now(connection)
        connection.execute(sa.insert(webhooks), row)
    return Webhook.model_validate(row)


def list_webhooks(store: Store) -> list[Webhook]:
    with store.database.read() as connection:
        rows = connection.execute(sa.select(webhooks).order_by(webhooks.c.created_at))
        return [Webhook.model_validate({**row._mapping, "secret": None}) for row in rows]


def remove(store: Store, webhook_id: str) -> None:
    """With its deliveries, sent or not."""
    with store.database.write() as connection:
        if not connection.execute(sa.delete(webhooks).where(webhooks.c.id == webhook_id)).rowcount:
            raise _not_found(webhook_id)


def list_deliveries(
    store: Store, webhook_id: str, limit: int = 50, page_token: str | None = None
) -> DeliveryPage:
    """Newest first."""
    query = sa.select(deliveries).where(deliveries.c.webhook_id == webhook_id)
    with store.database.read() as connection:
        if not connection.scalar(sa.select(webhooks.c.id).where(webhooks.c.id == webhook_id)):
            raise _not_found(webhook_id)
        rows, token = newest_first(connection, query, deliveries.c.number, limit, page_token)
    listed = [Delivery(**row._mapping, type=json.loads(row.event)["type"]) for row in rows]
    return DeliveryPage(deliveries=listed, next_page_token=token)


def _not_found(webhook_id: str) -> NotFound:
    message = f"There is no webhook {webhook_id[:64]!r}."
    return NotFound("webhook_not_found", message, "See `batchgauge webhook list`.")
