import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from worktop import Engine


@pytest.fixture
def engine():
    with Engine(window=3_000, store="sqlite:///w.db") as made:
        yield made


# Playwright keeps an event loop running, which the tests of other modules must not meet.
@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None and not os.environ.get("CI"):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser):
    """Opens a page. The test fails if it throws, breaks its own policy or asks for anything from elsewhere."""
    pages, faults = [], []

    def open_page(url, **options):
        page = browser.new_page(**{"locale": "en-US"} | options)
        home = url.partition("#")[0]
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda asked: asked.url.startswith((home, "blob:")) or faults.append(asked.url))
        page.goto(url)
        pages.append(page)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert faults == []
