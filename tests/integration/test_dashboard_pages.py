"""The dashboard over HTTP: who may see what, long tables, and the Grafana example."""

import json
import re
from datetime import UTC, datetime, timedelta

import httpx
import pytest
import sqlalchemy as sa
from starlette.testclient import TestClient

from batchgauge.job import JobError
from batchgauge.report import Facts, File
from batchgauge_api.app import create_app
from batchgauge_store import tokens
from batchgauge_store.db.tables import history
from batchgauge_store.queue import jobs
from batchgauge_store.settings import Settings
from harness.api import script_archive
from harness.records.jobs import queue_job
from harness.records.reports import a_point, a_sweep, some_facts
from harness.records.showcase import api_and_store, ended_job
from harness.service import ROOT

ADMIN = "an-admin-token-for-these-tests"
PAGES = ["/", "/ui/models", "/ui/submit", "/ui/history", "/docs"]
TABS = ["", "/comparison", "/fixes", "/serving", "/points", "/layers"]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with api_and_store(tmp_path_factory.mktemp("site"), BATCHGAUGE_ADMIN_TOKEN=ADMIN) as opened:
        yield opened


@pytest.fixture
def stored(site):
    return site[1]


@pytest.fixture
def visitor(site):
    """Sends what a browser on our own pages would."""
    headers = {"Accept": "text/html", "Origin": site[0].url}
    with httpx.Client(base_url=site[0].url, headers=headers, timeout=60, trust_env=False) as client:
        yield client


def sign_in(visitor, token=ADMIN, **form):
    return visitor.post("/ui/sign-in", data={"token": token, **form})


def test_no_page_shows_without_a_token(visitor, stored):
    job = ended_job(stored)
    for address in [*PAGES, *(f"/ui/jobs/{job}{tab}" for tab in TABS), "/?name=a+b"]:
        answer = visitor.get(address)
        assert answer.status_code == 303
        assert answer.next_request.url.params["next"] == address
        assert visitor.get(address, headers={"Accept": "*/*"}).status_code == 401


def test_every_page_has_a_strict_policy_and_names_no_other_host(visitor, stored):
    job = queue_job(stored)
    sign_in(visitor)
    for address in [*PAGES, "/ui/sign-in", *(f"/ui/jobs/{job.id}{tab}" for tab in TABS)]:
        answer = visitor.get(address).raise_for_status()
        policy = answer.headers["Content-Security-Policy"]
        assert policy.startswith("default-src 'none'")
        assert "unsafe" not in policy
        assert not re.search(r'(src|href|action)="(\w+:|//)', answer.text)
    jobs.cancel(stored, job.id)


def test_the_cookie_is_a_session_that_sign_out_ends(visitor):
    cookie = sign_in(visitor).headers["Set-Cookie"]
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and ADMIN not in cookie
    kept = {"Cookie": cookie.partition(";")[0]}
    assert visitor.get("/jobs", headers=kept).status_code == 200
    visitor.post("/ui/sign-out")
    assert visitor.get("/jobs", headers=kept).status_code == 401


def test_the_cookie_is_secure_behind_tls(visitor, site):
    visitor.headers["Origin"] = site[0].url.replace("http:", "https:")
    assert "Secure" in sign_in(visitor).headers["Set-Cookie"]


def test_revoking_a_token_signs_its_browser_out(visitor, stored):
    token, secret = tokens.create(stored, "ada", "read")
    sign_in(visitor, secret)
    assert visitor.get("/").status_code == 200
    tokens.revoke(stored, token.id)
    assert visitor.get("/").status_code == 303


def test_pages_offer_only_what_the_token_allows(visitor, stored):
    facts = some_facts(a_sweep(), files=[File(name="tuned.pt", kind="model")])
    ended, job = ended_job(stored, facts=facts, owner="ada"), queue_job(stored, owner="ada")
    for owner, scope, submits, owns in [
        ("ada", "submit", True, True),
        ("bob", "submit", True, False),
        ("ada", "read", False, False),
    ]:
        sign_in(visitor, tokens.create(stored, owner, scope)[1])
        assert ("Profile it" in visitor.get("/ui/submit").text) == submits
        assert ("Profile a model" in visitor.get("/").text) == submits
        assert ("Edit and run again" in visitor.get(f"/ui/jobs/{ended}").text) == submits
        assert ("Cancel the job" in visitor.get(f"/ui/jobs/{job.id}").text) == owns
        assert ("tuned.pt" in visitor.get(f"/ui/jobs/{ended}").text) == owns
    for address in (f"/jobs/{job.id}/cancel", f"/ui/jobs/{job.id}/cancel", "/ui/submit"):
        assert visitor.post(address).status_code == 403
    assert visitor.post(f"/ui/jobs/{ended}/accept").status_code == 403
    jobs.cancel(stored, job.id)


@pytest.mark.parametrize("origin", ["http://elsewhere.example", "http://127.0.0.1:1", "null"])
def test_another_site_cannot_post_with_the_cookie(visitor, stored, origin):
    job = ended_job(stored)
    sign_in(visitor)
    visitor.headers["Origin"] = origin
    for address in ("/jobs", f"/jobs/{job}/cancel", "/ui/sign-out", "/ui/sign-in"):
        assert visitor.post(address, data={"token": ADMIN}).status_code == 403


@pytest.mark.parametrize(
    ("wanted", "reached"),
    [
        ("/ui/history?name=a%20b", "/ui/history?name=a%20b"),
        ("//elsewhere.example", "/"),
        ("/\\elsewhere.example", "/"),
        ("https://elsewhere.example/", "/"),
        ("/ui/\r\nX: y", "/"),
    ],
)
def test_sign_in_leads_only_to_our_pages(visitor, wanted, reached):
    assert sign_in(visitor, next=wanted).headers["Location"] == reached


def test_a_wrong_or_endless_token_gets_no_cookie(visitor):
    assert sign_in(visitor, "wrong").status_code == 401
    assert sign_in(visitor, "x" * 20_000).status_code in (413, 422)
    assert not visitor.cookies


def test_a_refusal_is_a_page_that_names_its_cause(visitor):
    sign_in(visitor)
    for address, status, cause in [
        ("/ui/jobs/nothing", 404, "There is no job"),
        ("/?status=done", 422, "is not an outcome"),
        ("/?page_token=x", 422, "no page of the list"),
    ]:
        answer = visitor.get(address)
        assert (answer.status_code, answer.headers["Content-Type"][:9]) == (status, "text/html")
        assert cause in answer.text


def test_every_layer_can_be_reached_and_found(visitor, stored):
    layers = f"/ui/jobs/{ended_job(stored, facts=some_facts(a_sweep(), layers=450))}/layers"
    sign_in(visitor)

    def shown(**query):
        return re.findall(r"<code>conv\.(\d+)</code>", visitor.get(layers, params=query).text)

    assert shown() + shown(page=2) + shown(page=3) == [str(index) for index in range(450)]
    assert shown(find="CONV.449", page=99) == ["449"]


def test_many_samples_become_a_band_with_a_line_on_the_slowest(visitor, stored):
    job = ended_job(stored, [a_point(1, 1 + sample, sample=sample) for sample in range(9)])
    sign_in(visitor)
    latency = json.loads(re.search("data-chart='(.*?)'", visitor.get(f"/ui/jobs/{job}").text)[1])
    [line] = latency["series"]
    assert (line["low"], line["y"], line["high"]) == ([1], [9], [9])


def test_docs_describe_every_route_and_type(visitor):
    sign_in(visitor)
    spec, text = visitor.get("/openapi.json").json(), visitor.get("/docs").text
    assert all(f"<code>{path}</code>" in text for path in spec["paths"])
    anchors = set(re.findall(r' id="([^"]+)"', text))
    assert set(re.findall(r'href="#([^"]+)"', text)) | set(spec["components"]["schemas"]) <= anchors


def test_the_grafana_example_reads_real_history_rows(site, stored):
    for branch in ("main", "main", "other"):
        ended_job(stored, name="resnet50", labels={"branch": branch})
    dashboard = json.loads((ROOT / "examples/grafana-dashboard.json").read_text())
    now = datetime.now(UTC)
    variables = {f"${{{v['name']}:raw}}": v["query"] for v in dashboard["templating"]["list"]} | {
        "${__from:date:iso}": f"{now - timedelta(days=1):%Y-%m-%dT%H:%M:%S}.000Z",
        "${__to:date:iso}": f"{now + timedelta(days=1):%Y-%m-%dT%H:%M:%S}.000Z",
    }
    spec = site[0].http.get("/openapi.json").json()
    known = {parameter["name"] for parameter in spec["paths"]["/history"]["get"]["parameters"]}
    kinds = {"timestamp": str, "string": str, "number": int | float}
    for panel in dashboard["panels"]:
        [target] = panel["targets"]
        query = {each["key"]: variables[each["value"]] for each in target["url_options"]["params"]}
        size, cursor = (target[f"pagination_param_{k}_field_name"] for k in ("size", "cursor"))
        assert {*query, size, cursor} <= known
        full = {size: target["pagination_param_size_value"]}
        assert site[0].http.get(target["url"], params=query | full).is_success
        first = site[0].http.get(target["url"], params=query | {size: 4}).json()
        query[cursor] = first[target["pagination_param_cursor_extraction_path"]]
        second = site[0].http.get(target["url"], params=query | {size: 4}).json()
        rows = first[target["root_selector"]] + second[target["root_selector"]]
        assert len(rows) == 6
        for column in target["columns"]:
            assert all(isinstance(row[column["selector"]], kinds[column["type"]]) for row in rows)
        [line_key] = panel["transformations"][-1]["options"]["fields"]
        assert len({row[line_key] for row in rows}) == 3


def test_under_a_prefix_every_address_has_it(stored):
    job = ended_job(stored, name="prefixed")
    settings = Settings(data_dir=stored.settings.data_dir, admin_token=ADMIN)
    settings.public_url = "http://localhost/perf"
    headers = {"Accept": "text/html"}
    with TestClient(create_app(settings), "http://localhost", root_path="/perf") as client:
        client.headers, client.follow_redirects = headers, False
        turned_away = client.get("/perf/ui/history").headers["Location"]
        assert turned_away == "/perf/ui/sign-in?next=%2Fui%2Fhistory"
        entered = client.post("/perf/ui/sign-in", data={"token": ADMIN, "next": "/ui/history"})
        assert entered.headers["Location"] == "/perf/ui/history"
        assert "Path=/perf;" in entered.headers["Set-Cookie"]
        found = set()
        for address in [*PAGES, *(f"/ui/jobs/{job}{tab}" for tab in TABS)]:
            text = client.get(f"/perf{address}").raise_for_status().text
            found |= set(re.findall(r'(?:src|href|action|data-post)="([^#"][^"]*)"', text))
        assert [link for link in found if not link.startswith("/perf/")] == []
        assert all(client.get(link).is_success for link in found if "/static/" in link)
        assert "http://localhost/perf/jobs" in client.get("/perf/docs").text
        rows = client.get("/perf/history", params={"name": "prefixed", "limit": 1})
        assert rows.links["next"]["url"].startswith("/perf/history?")
        assert client.post("/perf/ui/sign-out").headers["Location"] == "/perf/ui/sign-in"
        assert not client.cookies


def test_a_browser_gets_a_page_at_any_wrong_address_and_a_program_gets_json(visitor):
    sign_in(visitor)
    browser = {"Accept": "text/html,application/xhtml+xml,*/*;q=0.8"}
    assert visitor.get("/ui", headers=browser).headers["Location"] == "/"
    for address in ("/nothing", "/ui/nothing", "/jobs/nothing/report", "/ui/side-by-side"):
        page, answer = (visitor.get(address, headers=h) for h in (browser, {"Accept": "*/*"}))
        assert page.status_code == answer.status_code in (404, 422)
        assert "Back to the queue" in page.text and "`" not in page.text
        assert answer.json()["code"]


def test_docs_say_how_to_send_a_token(visitor):
    sign_in(visitor)
    assert "Authorization: Bearer $BATCHGAUGE_TOKEN" in visitor.get("/docs").text


def test_a_tab_of_an_unfinished_job_says_where_the_job_stands(visitor, stored):
    asked = {
        "baseline": {"branch": "main"},
        "try_fixes": True,
        "serving": {"max_p99_latency_ms": 9},
    }
    error = JobError(code="model_failed", message="It raised.")
    failed = ended_job(stored, [], Facts(), error=error, **asked)
    job = queue_job(stored, target_device="cuda", **asked).id
    sign_in(visitor)

    def all_tabs_say(job_id, words):
        return all(words in visitor.get(f"/ui/jobs/{job_id}{tab}").text for tab in TABS[1:4])

    assert "<code>batchgauge worker --device cuda:0</code>" in visitor.get(f"/ui/jobs/{job}").text
    assert all_tabs_say(job, "waiting for a worker")
    jobs.cancel(stored, job)
    assert all_tabs_say(job, "was cancelled before")
    assert all_tabs_say(failed, "It raised.")


def test_the_csv_does_not_stop_at_a_thousand_rows(visitor, stored):
    job = ended_job(stored, [a_point(1, 2)], name="long")
    with stored.database.write() as connection:
        row = connection.execute(sa.select(history).filter_by(job_id=job)).one()._asdict()
        del row["number"]
        connection.execute(sa.insert(history), [row] * 1200)
    sign_in(visitor)
    assert visitor.get("/ui/history.csv?name=long").text.count(job) == 1201


def test_only_its_owner_can_run_a_job_again_on_its_files(visitor, stored):
    ada, bob = (tokens.create(stored, owner, "submit")[1] for owner in ("ada", "bob"))
    sign_in(visitor, ada)
    job = visitor.post("/jobs", files={"package": script_archive(b"ada's")}).json()["id"]
    jobs.cancel(stored, job)
    sign_in(visitor, bob)
    assert "data-stored" not in visitor.get(f"/ui/submit?from={job}").text
    form = {"files": {"config": (None, "{}")}, "headers": {"Accept": "*/*"}}
    assert visitor.post(f"/ui/submit?from={job}", **form).json()["code"] == "artifact_missing"
    sign_in(visitor, ada)
    jobs.cancel(stored, visitor.post(f"/ui/submit?from={job}", **form).json()["id"])
