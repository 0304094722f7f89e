"""The dashboard in headless Chromium. Any console error or request to another host fails a test."""

import os
import re

import httpx
import pytest
import torch
from playwright.sync_api import expect

from batchgauge.comparison import Quality
from batchgauge.job import JobError
from batchgauge.report import Facts
from batchgauge_store import tokens
from batchgauge_store.queue import jobs
from batchgauge_store.settings import Settings
from batchgauge_store.store import Store
from harness.parts import browser as browsing
from harness.records.histories import push
from harness.records.jobs import queue_job
from harness.records.reports import a_fix, a_gate, a_point, a_serving, a_sweep, an_audit, some_facts
from harness.records.showcase import api_and_store, claimed, ended_job
from harness.service import STANDIN, embedded_service
from harness.waiting import until

HOSTILE = "<img src=x onerror=alert(1)><a href='/x'>\"&amp;</script>%{x}{{7*7}}" + "w" * 60
PHONE = {"viewport": {"width": 360, "height": 740}}
REFUSAL = re.compile(r"Failed to load resource: .* status of 4\d\d")

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    if browsing.chromium_path() is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(browsing.INSTALL)
    with browsing.chromium() as launched:
        yield launched


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with api_and_store(tmp_path_factory.mktemp("site")) as opened:
        yield opened


@pytest.fixture(scope="module")
def stored(site):
    return site[1]


@pytest.fixture
def page(browser, site):
    with browsing.watched_page(browser, site[0].url) as (opened, complaints):
        yield opened
        assert complaints == []


@pytest.fixture(scope="module")
def hostile_pages(stored):
    """Every page, with markup and an unbreakable word wherever a user's text can be."""
    points = [a_point(size, size, runner=HOSTILE) for size in (1, 2)]
    gate = a_gate("fail", 12, word=HOSTILE)
    fixes = [a_fix(name=HOSTILE, title=HOSTILE, code=HOSTILE)]
    facts = some_facts(points, HOSTILE, fixes=fixes, serving=a_serving(HOSTILE), **gate)
    facts.layers[0].roofline_share, facts.layers[0].bound = 0.5, "compute"
    audit = an_audit(message=HOSTILE, fix=HOSTILE, layers=[HOSTILE], source=HOSTILE)
    given = {"name": HOSTILE, "labels": {"branch": HOSTILE, HOSTILE: HOSTILE}, "log": HOSTILE}
    job = f"/ui/jobs/{ended_job(stored, points, facts, audit, **given)}"
    error = JobError(code="model_failed", message=HOSTILE, hint=HOSTILE)
    failed = f"/ui/jobs/{ended_job(stored, [], Facts(), error=error, **given)}"
    history = f"/ui/history?{httpx.QueryParams(name=HOSTILE)}"
    tabs = [f"{job}/{tab}" for tab in ("comparison", "fixes", "serving", "points", "layers")]
    a, b = (address.rpartition("/")[2] for address in (job, failed))
    pairs = [f"/ui/side-by-side?a={b}", f"/ui/side-by-side?a={a}&b={b}"]
    return ["/", job, *tabs, failed, history, "/ui/models", f"/ui/submit?from={b}", *pairs]


def visit(page, address):
    assert page.goto(address).ok
    browsing.wait_for_charts(page)


def plotted(page, title, key):
    plot = page.locator("figure", has=page.get_by_role("heading", name=title, exact=True))
    return plot.locator(".plot").evaluate("(plot, key) => plot.data.map((t) => t[key])", key)


def point_at(page, index):
    mark = page.locator(".plot .point").nth(index)
    mark.evaluate("(mark) => mark.scrollIntoView({block: 'center'})")
    box = mark.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    expect(page.locator(".hovertext")).to_be_visible()


def test_a_job_gives_its_answer_then_its_charts(page, stored):
    facts = some_facts(a_sweep(), fixes=[a_fix()])
    job = ended_job(stored, facts=facts, audit=an_audit(), log="loaded")
    visit(page, f"/ui/jobs/{job}")
    expect(page.locator(".headline")).to_contain_text("is best at batch 2, with 800 samples/s")
    assert plotted(page, "Latency", "y") == [[2, 2.5, 8]]
    assert plotted(page, "Throughput", "y") == [[500, 800, 500]]
    assert plotted(page, "Peak memory", "y") == [[1, 2, 4]]
    assert plotted(page, "Spread of latencies", "y") == [pytest.approx([10, 10, 10])]
    titles = page.locator(".xtitle, .ytitle").all_text_contents()
    assert len(titles) == 8
    assert all(re.search(r"\(.+\)$", title) for title in titles), "An axis has no unit."
    for shown in ("conv.0", "A batch norm follows a convolution.", "Get the faster model"):
        expect(page.get_by_text(shown).first).to_be_visible()
    for link in page.locator("main a[href^='/jobs/']").all():
        assert page.request.get(link.get_attribute("href")).ok
        assert link.get_attribute("download").startswith(f"mlp-{job}-")
    with page.expect_download() as download:
        page.get_by_role("link", name="Markdown").click()
    assert download.value.suggested_filename == f"mlp-{job}-report.md"


def test_a_failed_job_leads_with_its_error_and_hint(page, stored):
    error = JobError(code="inputs_required", message="No shapes.", hint="Send:\ninputs:\n  - {}")
    visit(page, f"/ui/jobs/{ended_job(stored, [], Facts(), error=error)}")
    expect(page.locator(".headline")).to_have_text("No shapes.")
    assert page.locator(".answer pre").text_content() == "inputs:\n  - {}"


def test_a_comparison_draws_the_interval_against_the_limit(page, stored):
    visit(page, f"/ui/jobs/{ended_job(stored, facts=some_facts(a_sweep(), **a_gate('fail', 12)))}")
    page.get_by_role("link", name="Comparison").click()
    expect(page.locator(".annotation-text")).to_have_text("limit 5%")
    assert plotted(page, "Change in median latency", "x") == [[12]]
    [whiskers] = plotted(page, "Change in median latency", "error_x")
    assert (whiskers["arrayminus"], whiskers["array"]) == ([1], [1])
    expect(page.get_by_role("region", name="Layers that moved")).to_contain_text("+250 µs")


def test_history_keeps_setups_and_branches_apart_and_links_to_jobs(page, stored):
    def run(latency, device="one", branch="main", **config):
        points, labels = [a_point(1, latency)], {"branch": branch}
        facts = some_facts(points)
        facts.environment.device_name = device
        return ended_job(stored, points, facts, name="tracked", labels=labels, **config)

    run(2), run(3, device="two"), run(4, threads=1), run(9, branch="slow")
    latest = run(5)
    visit(page, "/ui/history?name=tracked")
    assert plotted(page, "Median latency", "y") == [[9], [2, 5], [4], [3]]
    point_at(page, 2)
    page.mouse.down(), page.mouse.up()
    expect(page).to_have_url(re.compile(f"/ui/jobs/{latest}$"))


def test_the_queue_and_a_job_follow_it_live(page, stored):
    visit(page, "/")
    page.get_by_label("Search").fill("half typed")
    job = queue_job(stored, name="followed")
    waiting = page.get_by_role("region", name="Waiting jobs")
    expect(waiting).to_contain_text("followed")
    attempt = claimed(stored)
    attempt.save_stage("measuring", 0.5)
    expect(page.get_by_role("region", name="Devices")).to_contain_text("measuring · 50%")
    expect(waiting).to_be_hidden()
    expect(page.get_by_label("Search")).to_have_value("half typed")
    expect(page.get_by_label("Search")).to_be_focused()

    visit(page, f"/ui/jobs/{job.id}")
    attempt.save_point(a_point(1, 2))
    first = page.locator("figure").first
    first.locator(".legend button").click()
    attempt.save_point(a_point(2, 3))
    expect(first.locator(".plot[data-drawn]")).to_have_attribute(
        "data-chart", re.compile("batch 2")
    )
    assert plotted(page, "Latency", "y") == []
    expect(first.locator(".legend button")).to_have_attribute("aria-pressed", "false")

    page.get_by_role("button", name="Cancel the job").click()
    page.get_by_role("button", name="Keep it").click()
    assert jobs.get(stored, job.id).status == "running"
    page.get_by_role("button", name="Cancel the job").click()
    page.get_by_role("button", name="Yes, cancel it").click()
    expect(page.locator(".headline")).to_have_text("The job was cancelled.")


def test_the_list_finds_what_it_shows_and_tells_rows_apart_on_a_phone(page, stored):
    labels = {"branch": "topic", "commit": "0123456789abcdef", "team": "search"}
    failing = some_facts(a_sweep(), **a_gate("fail", 12))
    ended_job(stored, facts=failing, name="Wanted", labels=labels), ended_job(stored, name="other")
    page.set_viewport_size(PHONE["viewport"])
    visit(page, "/")
    listed = page.get_by_role("region", name="Recent jobs")
    page.get_by_label("Search").fill(listed.locator("code:visible").first.text_content())
    page.get_by_label("Outcome").select_option(label="Gate failed")
    page.get_by_role("textbox", name="Label").fill("team = search")
    page.keyboard.press("Enter")
    expect(listed.get_by_role("link")).to_have_text(["Wanted"])
    expect(listed.locator("td:visible").first).to_contain_text("topic 0123456789")
    page.get_by_role("link", name="Remove the filter label team=search").click()
    expect(page).to_have_url(re.compile(r"/\?q=0123456789&status=fail$"))


def test_fixes_the_plan_and_the_roofline_are_drawn_from_the_report(page, stored):
    quality = Quality(metric="top1", score=0.999, low=0.995, rows=1000)
    best = a_fix(quality=quality, file="fixed.onnx", script="run-fixed.py")
    facts = some_facts(a_sweep(), fixes=[best], serving=a_serving(), **a_gate("pass", 1))
    facts.comparison.quality = quality
    facts.layers[0].roofline_share, facts.layers[0].bound = 0.25, "memory"
    job = ended_job(stored, facts=facts, serving={"max_p99_latency_ms": 20})

    def open_tab(title):
        page.get_by_role("navigation", name="This job").get_by_role("link", name=title).click()
        page.wait_for_url(f"**/{title.lower()}")
        browsing.wait_for_charts(page)

    visit(page, f"/ui/jobs/{job}")
    open_tab("Fixes")
    assert plotted(page, "Speed against quality", "x") == [[1.43]]
    assert plotted(page, "Speed against quality", "y") == [[pytest.approx(3)]]  # Three nines.
    for title, file in [("Download fixed.onnx", "fixed.onnx"), ("its script", "run-fixed.py")]:
        link = page.get_by_role("link", name=title)
        expect(link).to_have_attribute("href", f"/jobs/{job}/files/{file}")
    open_tab("Serving")
    assert plotted(page, "Latency against load", "y") == [[5, 18], [2, 4], [17]]
    expect(page.locator(".annotation-text")).to_have_text(["limit 20 ms", "the plan: 400/s"])
    open_tab("Layers")
    assert plotted(page, "Layers under the roofline", "y") == [[25]]
    open_tab("Comparison")
    expect(page.locator(".figures")).to_contain_text("top1 on 1,000 rows, at least 0.9950")


def test_any_two_jobs_stand_side_by_side_as_not_paired(page, stored):
    def run(device, latency):
        points = [a_point(1, latency)]
        return ended_job(stored, points, some_facts(points, device), name="twice")

    run("Big GPU", 2)
    visit(page, f"/ui/jobs/{run('Small GPU', 6)}")
    page.get_by_role("link", name="Side by side").click()
    page.get_by_role("row", name="Big GPU").get_by_role("link").click()
    expect(page.get_by_text("not paired")).to_be_visible()
    browsing.wait_for_charts(page)
    assert plotted(page, "Latency", "y") == [[6], [2]]
    expect(page.get_by_text("B is 3.00\N{MULTIPLICATION SIGN} as fast")).to_be_visible()


def test_a_model_needs_attention_until_its_marked_step_is_accepted(browser, api):
    push(api, "c0")
    for number in (1, 2, 3):
        push(api, f"c{number}", 2)
    push(api, "c4", 9, versions={"torch": "2.14.0"})
    with browsing.watched_page(browser, str(api.base_url)) as (page, complaints):
        visit(page, "/ui/models")
        row = page.get_by_role("row", name="net main")
        expect(row).to_contain_text(re.compile(r"gate failed\s*\+9.0% at c4.*\+15.7%", re.S))
        row.get_by_role("link", name="net", exact=True).click()
        page.wait_for_url("**/history?*")
        browsing.wait_for_charts(page)
        band, index, upgrades, drifts, steps, failures = plotted(page, "Paired index", "y")
        assert index == pytest.approx([0, 2, 4.04, 6.12, 15.67], abs=0.01)
        assert min(band[4:6]) < index[4] < max(band[4:6])
        assert (upgrades, drifts, steps, failures) == (index[4:], index[3:4], index[1:], index[4:])
        page.get_by_role("row", name="failed gate").get_by_role("button", name="Accept").click()
        page.get_by_role("button", name="Yes, accept it").click()
        expect(page.get_by_text("Accepted by local")).to_be_visible()
        visit(page, "/ui/models")
        expect(row).to_contain_text("nothing to do")
    assert complaints == []


def test_after_back_the_form_names_the_model_that_is_drawn(page, stored):
    ended_job(stored, name="first"), ended_job(stored, name="second")
    page.goto("/ui/history?name=first")
    page.locator("[name=name]").select_option("second")
    page.get_by_role("button", name="Draw").click()
    expect(page.locator("h1")).to_have_text("History of second")
    page.go_back()
    expect(page.locator("h1")).to_have_text("History of first")
    expect(page.locator("[name=name]")).to_have_value("first")


def test_charts_wait_to_be_seen_and_a_swipe_on_one_scrolls(browser, site, stored):
    job = ended_job(stored, name="swiped")
    with browsing.watched_page(browser, site[0].url, has_touch=True, **PHONE) as (page, complaints):
        held = []
        page.route("**/plotly.min.js", lambda route: held.append(route))
        with page.expect_request("**/plotly.min.js"):
            page.goto(f"/ui/jobs/{job}", wait_until="domcontentloaded")
        expect(page.locator(".headline")).to_be_visible()
        expect(page.get_by_role("region", name="Runners")).to_be_visible()
        page.unroute_all()
        expect(page.locator(".plot").first).to_have_attribute("data-drawn", "")
        assert page.locator(".plot").last.get_attribute("data-drawn") is None

        for address in (f"/ui/jobs/{job}", "/ui/history?name=swiped"):
            visit(page, address)
            area = page.locator(".nsewdrag").first
            area.scroll_into_view_if_needed()
            box, before = area.bounding_box(), page.evaluate("scrollY")
            touch = page.context.new_cdp_session(page)
            for step, kind in enumerate(["touchStart", *["touchMove"] * 5]):
                finger = {"x": box["x"] + 50, "y": box["y"] + 150 - 25 * step}
                touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [finger]})
            touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
            until(lambda at=before: page.evaluate("scrollY") > at + 50, "the page to scroll")
    assert complaints == []


def test_foreign_text_stays_text_and_every_page_fits_a_phone(browser, site, hostile_pages):
    with browsing.watched_page(browser, site[0].url, **PHONE) as (page, complaints):
        for address in [*hostile_pages, "/docs"]:
            visit(page, address)
            if address in hostile_pages:
                assert HOSTILE in page.locator("main").text_content(), address
            if page.locator(".plot").count():
                point_at(page, 0)
            assert page.locator("main img, main script, .plot a, a[href='/x']").count() == 0
            assert page.evaluate("document.documentElement.scrollWidth") == 360, address
        visit(page, hostile_pages[1])
        point_at(page, 0)
        expect(page.locator(".hovertext")).to_contain_text(HOSTILE[:55])
    assert complaints == []


def test_the_keyboard_alone_switches_theme_and_hides_a_line(page, stored):
    page.emulate_media(color_scheme="dark")
    visit(page, f"/ui/jobs/{ended_job(stored)}")
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 16, 21)")
    line = page.locator(".js-line").first
    expect(line).to_have_css("stroke", "rgb(139, 149, 255)")

    def tab_to(target):
        for _ in range(40):
            page.keyboard.press("Tab")
            if target.evaluate("(element) => element === document.activeElement"):
                return page.keyboard.press("Enter")
        pytest.fail("Tab never reaches it.")

    tab_to(page.locator("#theme"))
    expect(line).to_have_css("stroke", "rgb(74, 84, 225)")
    tab_to(page.locator(".legend button").first)
    expect(page.locator(".plot").first.locator(".point")).to_have_count(0)
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(246, 247, 249)")


def test_sign_in_submit_watch_and_sign_out(browser, tmp_path):
    model = tmp_path / "tiny.pt"
    torch.jit.trace(torch.nn.Linear(2, 2), torch.zeros(1, 2)).save(model)
    with (
        embedded_service(tmp_path / "service", **STANDIN) as service,
        Store(Settings(data_dir=service.data_dir)) as store,
        browsing.watched_page(browser, service.url) as (page, complaints),
    ):
        _, secret = tokens.create(store, "ada", "submit")
        page.goto("/ui/submit")
        page.get_by_label("Token").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.locator("#token-error")).to_contain_text("doesn't know that token")
        page.get_by_label("Token").fill(secret)
        page.keyboard.press("Enter")
        expect(page).to_have_url(f"{service.url}/ui/submit")
        assert page.evaluate("document.cookie") == ""

        send = page.get_by_role("button", name="Profile it")
        send.click()
        expect(page.locator("#package-error")).to_have_text("Choose a model to profile.")
        notes = {"name": "notes.pt", "mimeType": "text/plain", "buffer": b"<html>Not found</html>"}
        page.locator("#package").set_input_files(notes)
        send.click()
        expect(page.locator("#package-error")).to_contain_text("HTML")
        page.locator("#package").set_input_files(model)

        config = "labels: {points: 3, seconds: 2}"
        upload = {"name": "c.yaml", "mimeType": "text/plain", "buffer": config.encode("utf-16")}
        page.locator("#config-file").set_input_files(upload)
        expect(page.locator("#config")).to_have_value(config)
        send.click()
        expect(page.locator(".answer progress")).to_be_visible()
        expect(page.locator(".headline")).to_contain_text("Throughput is best at batch 3")
        expect(page.locator(".plot")).to_have_count(3)
        with page.expect_download() as download:
            page.get_by_role("link", name="timings.json").click()
        assert "pid" in download.value.path().read_text()

        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("Token")).to_be_visible()
        page.goto("/")
        expect(page.get_by_label("Token")).to_be_visible()
    # The browser itself logs each 4xx: the wrong token and the file.
    assert [bool(REFUSAL.match(said)) for said in complaints] == [True] * 2, complaints
