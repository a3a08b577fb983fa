"""Open a page in a real headless Chromium."""

import contextlib
import os
import shutil

import pytest


@contextlib.contextmanager
def open_browser():
    """A Playwright page. Skips the test where there is no browser."""
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    path = os.environ.get("CHROME_PATH", path)
    if path is None:
        pytest.skip("no Chromium on PATH or in CHROME_PATH")
    sync_api = pytest.importorskip("playwright.sync_api")
    with sync_api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])
        yield browser.new_page(viewport={"width": 1300, "height": 900})
        browser.close()
