"""Pages in headless Chromium. Use `from tests.browser import chromium, visit  # noqa: F401`."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def chromium():
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if executable is None:
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=executable) as browser:
        yield browser


@pytest.fixture
def visit(chromium):
    """`visit(path, **context_options)` opens a file, offline, and returns Playwright's page.

    The test fails if a page logs an error, throws, opens an alert or asks for anything but a local file.
    `page.faults` lists these so far; a test that expects one takes it out.
    """
    faults = []
    contexts = []

    def record_request(request):
        if not request.url.startswith(("file:///", "data:", "blob:")):
            faults.append(f"network request: {request.url}")

    def open_page(path, **options):
        contexts.append(chromium.new_context(**{"viewport": {"width": 1360, "height": 860}, "offline": True} | options))
        page = contexts[-1].new_page()
        page.faults = faults
        page.on("console", lambda message: message.type == "error" and faults.append(f"console: {message.text}"))
        page.on("pageerror", lambda error: faults.append(f"exception: {error}"))
        page.on("dialog", lambda dialog: (faults.append(f"dialog: {dialog.message}"), dialog.dismiss()))
        page.on("request", record_request)
        page.goto(Path(path).resolve().as_uri())
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert faults == []
