"""Opens a report in Chromium with the network off."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright


@contextmanager
def open_offline_page(path):
    """Yield the page at `path`. Fails on any network request, script error, dialog or console message."""
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=["--disable-quic"]) as browser,
    ):
        page = browser.new_context(offline=True, viewport={"width": 1280, "height": 800}).new_page()
        unexpected_events = []
        page.on(
            "request",
            lambda request: request.url.startswith(("data:", "file:")) or unexpected_events.append(request),
        )
        for event in ("pageerror", "dialog", "console"):
            page.on(event, unexpected_events.append)
        page.goto(path.absolute().as_uri())
        yield page
        assert not unexpected_events
