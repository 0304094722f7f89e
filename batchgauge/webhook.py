"""Webhooks and their deliveries, as the API takes and returns them."""

from datetime import datetime
from typing import Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, HttpUrl

from batchgauge.record import Record

EventType = Literal["job.ended", "gate.failed", "history.step", "history.drift", "worker.lost"]
WebhookFormat = Literal["standard", "slack"]


class NewWebhook(BaseModel):
    model_config = ConfigDict(extra="forbid")

    url: HttpUrl
    format: WebhookFormat = "standard"
    events: list[EventType] = Field(default=list(get_args(EventType)), min_length=1)
    branch: str | None = Field(None, min_length=1, description="Leave out other branches' events.")


class Webhook(Record):
    id: str
    url: str
    format: str
    events: list[str]
    branch: str | None = None
    created_at: datetime
    disabled_at: datetime | None = Field(None, description="When its receiver answered 410.")
    secret: str | None = Field(None, description="Shown once, when the webhook is made.")


class WebhookList(Record):
    webhooks: list[Webhook]


class Delivery(Record):
    event_id: str = Field(description="The `webhook-id` header, the same in every attempt.")
    type: str
    created_at: datetime
    attempts: int
    due_at: datetime | None = Field(None, description="Null once delivered or given up.")
    delivered_at: datetime | None = None
    error: str | None = Field(None, description="Why the last attempt failed.")


class DeliveryPage(Record):
    deliveries: list[Delivery]
    next_page_token: str | None = None
