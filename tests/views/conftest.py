"""Reports in a real browser, each from a copy of its output folder."""

import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

from benchmarks.browser import chromium, chromium_path
from tests.support import ROOT, SAMPLES, run_fleet

AXE = ROOT / ".venv" / "node_modules" / "axe-core" / "axe.min.js"


def require(is_there, what):
    if not is_there:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed.")


@pytest.fixture(scope="module")
def browser():
    require(chromium_path(), "Chromium")
    with chromium() as started:
        yield started


@pytest.fixture(scope="session")
def axe():
    require(AXE.exists(), "axe-core")
    return AXE.read_text("utf-8")


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    output = tmp_path_factory.mktemp("page") / "out"
    return run_fleet(SAMPLES, output, outcomes=SAMPLES / "outcomes.csv")


@pytest.fixture
def visit(browser, tmp_path_factory):
    """Opens a report. Afterwards, no page may have logged, asked or requested anything."""
    noise, pages = [], []

    def open_page(out, anchor="", without=(), **options):
        copy = Path(tmp_path_factory.mktemp("copy"), "sent on")
        shutil.copytree(out.folder, copy, ignore=shutil.ignore_patterns(".*", "tables", *without))
        pages.append(page := browser.new_page(**options))
        for event in ("pageerror", "dialog", "popup", *["console"] * (not without)):
            page.on(event, lambda what: noise.append(str(what)))
        page.on("request", lambda to: to.url.startswith(copy.as_uri()) or noise.append(to.url))
        page.goto((copy / "report.html").as_uri() + anchor)
        expect(page.locator("article.session, #fleet:not([hidden]) #count")).not_to_be_empty()
        return page

    yield open_page
    for page in pages:
        page.close()
    assert noise == []
