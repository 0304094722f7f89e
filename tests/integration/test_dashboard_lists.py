"""The pages that list jobs and their history, on both databases."""

import csv
import re
from html import unescape

import pytest

from batchgauge_store.queue import jobs
from harness.records.histories import push
from harness.records.jobs import queue_job
from harness.records.reports import a_gate, a_sweep, some_facts
from harness.records.showcase import ended_job


@pytest.fixture
def api(api_on_each_database):
    api_on_each_database.headers["Accept"] = "text/html"
    return api_on_each_database


def listed(page):
    recent = page.raise_for_status().text.partition('data-part="recent"')[2]
    return re.findall(r'href="/ui/jobs/(\w+)"', recent)


def link(page, title):
    found = re.search(rf'href="([^"]+)"[^>]*>{title}<', page.text)
    return found and unescape(found[1])


def test_a_job_is_found_by_whatever_one_remembers_of_it(api):
    labels = {"branch": "topic", "commit": "0a1b2c3d4e5f6789", "team": "search"}
    failing = some_facts(a_sweep(), **a_gate("fail", 12))
    wanted = ended_job(api.store, facts=failing, name="ResNet-50", labels=labels, owner="ada")
    ended_job(api.store, name="other", labels={"team": "ads"})
    texts = ["0a1b2c3d4e", "0A1B2C3D4E", "resnet-50", "ResNet-50 ", "net-5", "topic", "ad", wanted]
    for query in [
        *({"q": text} for text in texts),
        {"name": "resnet "},
        {"commit": "0a1b2c3d4e"},
        {"status": "fail"},
        {"label": "team=search"},
        {"q": "net", "label": ["team = search", "branch=topic"], "verdict": "fail"},
    ]:
        assert listed(api.get("/", params=query)) == [wanted], query
    for query in [{"q": "%"}, {"q": "_"}, {"q": "\0"}, {"q": "net", "label": "team=ads"}]:
        assert listed(api.get("/", params=query)) == [], query
    refused = api.get("/?label=team")
    assert refused.status_code == 422 and "<code>team=search</code>" in refused.text


def test_the_list_pages_to_older_jobs_and_back(api):
    made = [queue_job(api.store).id for _ in range(55)][::-1]
    pages = [api.get("/?q=mlp")]
    while older := link(pages[-1], "Older jobs"):
        pages.append(api.get(older))
    assert [listed(page) for page in pages] == [made[:25], made[25:50], made[50:]]
    middle = api.get(link(pages[2], "Newer jobs"))
    newest = api.get(link(middle, "Newer jobs"))
    assert (listed(middle), listed(newest)) == (made[25:50], made[:25])
    assert link(newest, "Newer jobs") is None


def test_the_csv_has_the_chosen_point_and_branch(api):
    for branch in ("main", "topic", "main"):
        ended_job(api.store, name="net", labels={"branch": branch})
    point = "batch 2, sample 0, TorchScriptCPU, torchscript"
    page = api.get("/ui/history", params={"name": "net", "branch": "main", "point": point})
    answer = api.get(link(page, "Rows as CSV"))
    rows = [(row["branch"], row["batch_size"]) for row in csv.DictReader(answer.text.splitlines())]
    assert rows == [("main", "2")] * 2
    assert "net-main-history.csv" in answer.headers["Content-Disposition"]


def test_the_models_page_shows_a_drift_and_forgets_a_slowdown_that_was_won_back(api):
    def state():
        return re.findall(r'class="badge[^"]*">([^<]+)', api.get("/ui/models").text)

    push(api, "c0")
    assert state() == ["not gated"]
    push(api, "c1", 9)
    assert state() == ["gate failed"]
    push(api, "c2", 0), push(api, "pr", 30, branch="topic")
    assert "+9.0% at c1" in api.get("/ui/models").text
    push(api, "c3", -8.3)
    assert state() == ["nothing to do"]
    for number in range(4, 8):
        push(api, f"c{number}", 2)
    assert state() == ["drift"]


def test_a_comparison_names_its_point_and_does_not_link_to_a_deleted_baseline(api):
    old, new = push(api, "c0"), push(api, "c1", 9)
    address = f"/ui/jobs/{new['id']}/comparison"
    assert "median, batch 1" in api.get(address).text
    assert link(api.get(address), f"job {old['id']}") == f"/ui/jobs/{old['id']}"
    jobs.delete(api.store, old["id"])
    page = api.get(address).text
    assert "which has been deleted" in page and f"/ui/jobs/{old['id']}" not in page
