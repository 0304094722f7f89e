"""Send the stored deliveries. Each webhook has a thread, so a slow receiver delays only itself."""

import logging
import random
import threading
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

import httpx
import sqlalchemy as sa

from batchgauge_store.db.database import now
from batchgauge_store.db.tables import deliveries, webhooks
from batchgauge_store.errors import Unavailable
from batchgauge_store.store import Store
from batchgauge_store.webhooks import formats
from batchgauge_store.webhooks.events import Event

log = logging.getLogger(__name__)

TIMEOUT_S = 15
GIVE_UP_AFTER = timedelta(days=3)
FORGET_AFTER = timedelta(days=30)
_BACKOFF = 3
_LONGEST_WAIT_S = 6 * 3600


class Sender:
    """Each call starts a thread for every webhook that has a delivery due, and none running."""

    def __init__(self, store: Store, stop: threading.Event) -> None:
        self._store, self._stop = store, stop
        self._threads: dict[str, threading.Thread] = {}
        self.interval_s = min(store.settings.webhook_retry_s, 1)

    def __call__(self) -> None:
        self._threads = {key: thread for key, thread in self._threads.items() if thread.is_alive()}
        with self._store.database.read() as connection:
            due = deliveries.c.webhook_id == webhooks.c.id, deliveries.c.due_at <= now(connection)
            waiting = connection.execute(sa.select(webhooks).where(sa.exists().where(*due))).all()
        for webhook in waiting:
            if webhook.id not in self._threads:
                thread = threading.Thread(target=self._drain, args=(webhook,), daemon=True)
                self._threads[webhook.id] = thread
                thread.start()

    def _drain(self, webhook: sa.Row[Any]) -> None:
        # After an outage the claim runs out, and the delivery is sent again with the same id.
        with suppress(Unavailable), httpx.Client(timeout=TIMEOUT_S) as http:
            while not self._stop.is_set() and (delivery := self._claim(webhook.id)):
                answer = self._post(http, webhook, delivery)
                if not self._stop.is_set():  # The store may be closed.
                    self._record(delivery, answer)

    def _claim(self, webhook_id: str) -> sa.Row[Any] | None:
        """Put off the oldest due delivery for a lease, so that another API leaves it alone."""
        with self._store.database.write() as connection:
            moment = now(connection)
            due = deliveries.c.webhook_id == webhook_id, deliveries.c.due_at <= moment
            oldest = sa.select(deliveries.c.number).where(*due).order_by(deliveries.c.due_at)
            number = connection.scalar(oldest.limit(1).with_for_update(skip_locked=True))
            claim = sa.update(deliveries).where(deliveries.c.number == number).returning(deliveries)
            due_at = moment + timedelta(seconds=self._store.settings.lease_s)
            claim = claim.values(due_at=due_at, attempts=deliveries.c.attempts + 1)
            return None if number is None else connection.execute(claim).one()

    def _post(
        self, http: httpx.Client, webhook: sa.Row[Any], delivery: sa.Row[Any]
    ) -> httpx.Response | str:
        """The answer, whose body is never read, or why there was none."""
        event = Event.model_validate_json(delivery.event)
        content = formats.body(event, webhook.format, self._store.settings.public_url)
        headers = formats.headers(delivery.event_id, content, webhook.secret)
        try:
            with http.stream("POST", webhook.url, content=content, headers=headers) as response:
                return response
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            return f"{type(error).__name__}: {error}"[:300]

    def _record(self, delivery: sa.Row[Any], answer: httpx.Response | str) -> None:
        this = sa.update(deliveries).where(deliveries.c.number == delivery.number)
        with self._store.database.write() as connection:
            moment = now(connection)
            if not isinstance(answer, str) and answer.is_success:
                connection.execute(this.values(due_at=None, delivered_at=moment, error=None))
                return
            error = answer if isinstance(answer, str) else f"HTTP {answer.status_code}"
            due_at = self._next_try(delivery, answer, moment)
            pending = this.where(deliveries.c.delivered_at.is_(None))
            connection.execute(pending.values(due_at=due_at, error=error))
            if not isinstance(answer, str) and answer.status_code == httpx.codes.GONE:
                _disable(connection, delivery.webhook_id, moment)
        context = {"webhook_id": delivery.webhook_id, "event_id": delivery.event_id}
        log.warning("A webhook's delivery failed: %s", error, extra=context)

    def _next_try(
        self, delivery: sa.Row[Any], answer: httpx.Response | str, moment: datetime
    ) -> datetime | None:
        if moment - delivery.created_at > GIVE_UP_AFTER:
            return None
        wait_s = self._store.settings.webhook_retry_s * _BACKOFF ** min(delivery.attempts - 1, 30)
        asked = "" if isinstance(answer, str) else answer.headers.get("retry-after", "")
        wait_s = max(wait_s * random.uniform(0.8, 1.2), float(asked) if asked.isdecimal() else 0)
        return moment + timedelta(seconds=min(wait_s, _LONGEST_WAIT_S))


def forget_old(store: Store) -> None:
    with store.database.write() as connection:
        old = deliveries.c.created_at < now(connection) - FORGET_AFTER
        connection.execute(sa.delete(deliveries).where(old, deliveries.c.due_at.is_(None)))


def _disable(connection: sa.Connection, webhook_id: str, moment: datetime) -> None:
    """A receiver answers 410 to say that it wants no more."""
    gone = sa.update(webhooks).where(webhooks.c.id == webhook_id)
    connection.execute(gone.values(disabled_at=moment))
    pending = deliveries.c.webhook_id == webhook_id, deliveries.c.due_at.is_not(None)
    connection.execute(sa.update(deliveries).where(*pending).values(due_at=None))
