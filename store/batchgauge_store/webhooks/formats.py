"""An event as a request: signed as Standard Webhooks specifies, with our body or Slack's."""

import base64
import hmac
import html
import json
import time

from batchgauge.text import one_line
from batchgauge_store.webhooks.endpoints import SECRET_PREFIX
from batchgauge_store.webhooks.events import Event

_MAX_SLACK_TEXT = 3000


def body(event: Event, format: str, public_url: str | None) -> bytes:
    job_id = event.data.get("job_id")
    url = f"{public_url}/ui/jobs/{job_id}" if public_url and job_id else None
    if format != "slack":
        return (
            event.model_copy(update={"data": event.data | {"url": url}}).model_dump_json().encode()
        )
    # Plain text, so that a model's name can neither format the message nor mention anyone.
    message = one_line(str(event.data["message"]), _MAX_SLACK_TEXT)
    texts: list[dict[str, object]] = [{"type": "plain_text", "text": message, "emoji": False}]
    if url:
        texts.append({"type": "mrkdwn", "text": f"<{url}|Open the job>"})
    blocks = [{"type": "section", "text": text} for text in texts]
    return json.dumps({"text": html.escape(message, quote=False), "blocks": blocks}).encode()


def headers(event_id: str, content: bytes, secret: str) -> dict[str, str]:
    timestamp = int(time.time())
    key = base64.b64decode(secret.removeprefix(SECRET_PREFIX))
    signature = hmac.digest(key, f"{event_id}.{timestamp}.".encode() + content, "sha256")
    return {
        "Content-Type": "application/json",
        "webhook-id": event_id,
        "webhook-timestamp": str(timestamp),
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }
