"""The size of report.html in each output folder, and how soon it can be used in Chromium."""

import argparse
import statistics
import time
from pathlib import Path

from playwright.sync_api import Browser

from benchmarks.browser import chromium


def seconds_until_sorted(browser: Browser, report: Path) -> float:
    """From the request until the sessions have been listed, and sorted by a click."""
    with browser.new_page() as page:
        started = time.perf_counter()
        page.goto(report.absolute().as_uri())
        page.locator("#browser").get_by_role("button", name="Cost").click()
        page.wait_for_selector("th[aria-sort]")
        return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    print("| Report | Size | Listed and sorted after |\n|---|--:|--:|")
    with chromium() as browser:
        for folder in parser.parse_args().folders:
            report = folder / "report.html"
            seconds = statistics.median(seconds_until_sorted(browser, report) for _ in range(5))
            print(f"| {folder.name} | {report.stat().st_size / 1e6:.1f} MB | {seconds:.1f} s |")


if __name__ == "__main__":
    main()
