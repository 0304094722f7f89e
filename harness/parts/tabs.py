"""A tab of Chromium or of Firefox behind one small interface, so that a test can run in both.

Playwright drives only its own build of Firefox, so Selenium drives the system's.
"""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

from playwright.sync_api import Page
from selenium import webdriver
from selenium.webdriver.common.by import By

from harness.parts.browser import chromium, chromium_path

INSTALL = "These tests need chromium, firefox-esr and geckodriver: scripts/install-test-tools"


class Tab(Protocol):
    """Elements are named by CSS selectors."""

    def open(self, url: str) -> None: ...
    def back(self) -> None: ...
    def click(self, selector: str) -> None: ...
    def type(self, selector: str, text: str) -> None: ...
    def choose(self, selector: str, *files: Path) -> None: ...
    def evaluate(self, expression: str) -> Any: ...


class _ChromiumTab:
    def __init__(self, page: Page) -> None:
        self._page = page

    def open(self, url: str) -> None:
        self._page.goto(url)

    def back(self) -> None:
        self._page.go_back()

    def click(self, selector: str) -> None:
        self._page.locator(selector).first.click()

    def type(self, selector: str, text: str) -> None:
        self._page.fill(selector, text)

    def choose(self, selector: str, *files: Path) -> None:
        self._page.set_input_files(selector, list(files))

    def evaluate(self, expression: str) -> Any:
        # Unlike `evaluate`, this outlasts a navigation. A string needs no second trip to the page.
        handle = self._page.wait_for_function(f"() => JSON.stringify([{expression}])")
        return json.loads(handle.json_value())[0]


class _FirefoxTab:
    def __init__(self, driver: webdriver.Firefox) -> None:
        self._driver = driver

    def open(self, url: str) -> None:
        self._driver.get(url)

    def back(self) -> None:
        self._driver.back()

    def click(self, selector: str) -> None:
        self._driver.find_element(By.CSS_SELECTOR, selector).click()

    def type(self, selector: str, text: str) -> None:
        field = self._driver.find_element(By.CSS_SELECTOR, selector)
        field.clear()
        field.send_keys(text)

    def choose(self, selector: str, *files: Path) -> None:
        self._driver.find_element(By.CSS_SELECTOR, selector).send_keys("\n".join(map(str, files)))

    def evaluate(self, expression: str) -> Any:
        return self._driver.execute_script(f"return {expression}")


def _firefox_path() -> str | None:
    return shutil.which("firefox-esr") or shutil.which("firefox")


def is_installed(browser: str) -> bool:
    if browser == "chromium":
        return chromium_path() is not None
    return bool(_firefox_path() and shutil.which("geckodriver"))


@contextmanager
def open_tab(browser: str) -> Iterator[Tab]:
    if browser == "chromium":
        with chromium() as launched:
            yield _ChromiumTab(launched.new_page())
        return
    options = webdriver.FirefoxOptions()
    options.add_argument("-headless")
    options.binary_location = _firefox_path() or ""
    # With both paths given, Selenium downloads nothing.
    service = webdriver.FirefoxService(shutil.which("geckodriver"))
    with webdriver.Firefox(options, service) as driver:
        yield _FirefoxTab(driver)
