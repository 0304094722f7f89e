"""Headless Chromium on the dashboard of a service that was started here."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from playwright.sync_api import Browser, Page, sync_playwright

INSTALL = "These tests need Chromium on PATH: apt-get install chromium"

# Playwright's own waits poll as seldom as twice a second, which a benchmark would count.
_ALL_DRAWN = """async () => {
    for (let plot; (plot = document.querySelector("[data-chart]:not([data-drawn])")); ) {
        plot.scrollIntoView({ block: "nearest" });
        if (performance.now() > 120_000) throw new Error("A chart was never drawn.");
        await new Promise((wake) => setTimeout(wake, 10));
    }
    scrollTo(0, 0);
}"""


def chromium_path() -> str | None:
    names = ("chromium", "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, names)), None)


@contextmanager
def chromium() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium_path())
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def watched_page(browser: Browser, url: str, **options: Any) -> Iterator[tuple[Page, list[str]]]:
    """A page, and its problems so far: console errors, dialogs and requests to other hosts."""
    complaints: list[str] = []
    with browser.new_context(base_url=url, **options) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: complaints.append(f"exception: {error}"))
        page.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
        page.on(
            "console",
            lambda said: said.type in ("error", "warning") and complaints.append(said.text),
        )
        page.on(
            "request",
            lambda request: request.url.startswith(f"{url}/") or complaints.append(request.url),
        )
        yield page, complaints


def wait_for_charts(page: Page) -> None:
    """Scrolls to each, since a chart is drawn only once it comes into view."""
    page.evaluate(_ALL_DRAWN)
