"""Events, from the transaction that stores them to a receiver on loopback."""

import json
import threading
from datetime import UTC, datetime

import pytest
import sqlalchemy as sa
from standardwebhooks import Webhook

from batchgauge_migrations import upgrade
from batchgauge_store.db import tables
from batchgauge_store.queue import workers
from batchgauge_store.settings import Settings
from harness.api import problem, serving
from harness.parts.receiver import receiver
from harness.records.histories import push
from harness.records.jobs import a_worker
from harness.waiting import until


class Inbox(list):
    """Answers with the given statuses in turn, and then with 200."""

    def __init__(self, *statuses):
        self.statuses = list(statuses)

    def __call__(self, request):
        self.append(request)
        return self.statuses.pop(0) if self.statuses else 200, {}, {}


def add(api, url, **options):
    return api.post("/webhooks", json={"url": url, **options}).raise_for_status().json()


def settled(api, webhook):
    def deliveries():
        page = api.get(f"/webhooks/{webhook['id']}/deliveries").json()["deliveries"]
        return not any(each["due_at"] for each in page) and page

    return until(deliveries, "every delivery to end")


def test_each_kind_of_event_is_signed_and_sent_once(api_on_each_database):
    api, inbox = api_on_each_database, Inbox()
    with receiver(inbox) as url:
        webhook = add(api, url, branch="main")
        for commit, change in (("a", None), ("b", 3), ("c", 3), ("d", 9), ("d", 9)):
            push(api, commit, change)
        push(api, "elsewhere", 9, branch="pr")
        lost, stopped = a_worker(api.store), a_worker(api.store)
        workers.heartbeat(api.store, stopped.model_copy(update={"state": "stopped"}))
        with api.store.database.write() as connection:
            silent = sa.update(tables.workers).where(tables.workers.c.id.in_([lost.id, stopped.id]))
            connection.execute(silent.values(last_seen_at=datetime(2020, 1, 1, tzinfo=UTC)))
            for _ in range(2):
                workers.announce_lost(api.store, connection)
        settled(api, webhook)
    events = [Webhook(webhook["secret"]).verify(r.body, dict(r.headers)) for r in inbox]
    assert sorted((event["type"], event["data"].get("commit", "")) for event in events) == [
        *[("gate.failed", "d")] * 2,
        ("history.drift", "c"),
        *[("history.step", commit) for commit in "bcd"],
        *[("job.ended", commit) for commit in "abcdd"],
        ("worker.lost", ""),
    ]


def test_a_delivery_survives_failures_and_a_restart_with_one_id(tmp_path):
    settings, inbox = Settings(data_dir=tmp_path, default_device="cpu"), Inbox(*[500] * 1000)
    settings.webhook_retry_s, settings.lease_s = 0.02, 1
    upgrade(settings.database)
    with receiver(inbox) as url:
        with serving(settings) as api:
            webhook = add(api, url, events=["job.ended"])
            push(api, "a")
            until(lambda: len(inbox) >= 2, "a retry")
        inbox.statuses[:] = [None]
        with serving(settings) as api:
            (delivery,) = settled(api, webhook)
    assert delivery["delivered_at"] and delivery["attempts"] >= 4
    assert {(r.headers["webhook-id"], r.body) for r in inbox} == {
        (delivery["event_id"], inbox[0].body)
    }


def test_a_stuck_receiver_delays_no_job_and_no_other_webhook(api_on_each_database):
    api, inbox, release = api_on_each_database, Inbox(), threading.Event()
    api.store.settings.public_url = "https://perf.example"
    with receiver(lambda _: (release.wait(60) and 410, {}, {})) as stuck, receiver(inbox) as url:
        slow, slack = add(api, stuck), add(api, url, format="slack")
        job = push(api, "<!channel>")
        push(api, "next")
        assert len(settled(api, slack)) == 2
        release.set()
        assert {each["delivered_at"] for each in settled(api, slow)} == {None}
    assert api.get("/webhooks").json()["webhooks"][0]["disabled_at"]
    message = json.loads(inbox[0].body)
    assert "&lt;!channel&gt;" in message["text"]
    words, link = (block["text"] for block in message["blocks"])
    assert words["type"] == "plain_text"
    assert link["text"] == f"<https://perf.example/ui/jobs/{job['id']}|Open the job>"


@pytest.mark.parametrize("scope", ["read", "submit", "worker"])
def test_only_an_admin_sees_or_sets_an_address(api, scope):
    with receiver(Inbox()) as url:
        webhook, headers = add(api, url), api.bearer("ci", scope)
        route = f"/webhooks/{webhook['id']}"
        for method, path in [
            ("GET", "/webhooks"),
            ("POST", "/webhooks"),
            ("DELETE", route),
            ("GET", f"{route}/deliveries"),
        ]:
            assert problem(api.request(method, path, json={"url": url}, headers=headers))[0] == 403
        api.headers.update(api.bearer("root", "admin"))
        assert problem(api.submit({"webhooks": [url]})) == (422, "invalid_config")
        for body in ({"url": "not a url"}, {"url": url, "events": ["job.begun"]}, {}, []):
            assert problem(api.post("/webhooks", json=body)) == (422, "invalid_request")
        assert api.get("/webhooks").json()["webhooks"][0]["secret"] is None
        assert [api.delete(route).status_code for _ in range(2)] == [204, 404]
