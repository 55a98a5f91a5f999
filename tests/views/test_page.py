"""The first screen and the list of sessions, in a browser."""

import re

import polars as pl
import pytest
from playwright.sync_api import expect

from tests.builders import HOSTILE, looping, record, simple, step
from tests.support import write_jsonl
from tests.traces.formats import test_claude_code as claude

ROWS = "#browser tbody tr"
PHONE = {"viewport": {"width": 390, "height": 844}}


def listed(page):
    """The keys of the sessions on the list's current page."""
    links = page.locator(f"{ROWS} a").evaluate_all("all => all.map((each) => each.hash)")
    return [link.removeprefix("#session-") for link in links]


def count(page):
    return int(page.locator("#count").inner_text().rstrip(".").rpartition(" ")[2])


def amount(text):
    """Of dollars. Waste without a price is given in tokens."""
    return 0 if "<" in text or "$" not in text else float(re.sub(r"[^\d.]", "", text))


def test_the_first_screen_answers_three_questions_and_shows_success(visit, sample):
    page, outcomes = visit(sample), sample.sessions["success"].drop_nulls()
    for question in ("What went wrong", "Where the money went", "What to change"):
        expect(page.get_by_role("heading", name=question, exact=True)).to_be_in_viewport()
    tile = page.locator("header .figures div", has_text="Succeeded")
    expect(tile).to_contain_text(f"{outcomes.sum()} of {len(outcomes)}")
    page.get_by_role("link", name=f"{(~outcomes).sum()} failed").click()
    assert count(page) == (~outcomes).sum()
    assert set(listed(page)) <= set(sample.sessions.filter(success=False)["session_key"])


def test_a_piece_of_the_bill_leads_to_the_sessions_that_paid_for_it(visit, sample):
    page = visit(sample)
    tool = page.locator(".bill .depth-1 a:has(.tool_results) .label").first
    paid = sample.spend.filter(pl.col("usd") > 0, part="tool_results", name=tool.inner_text())
    tool.click()
    assert listed(page) == paid.sort("usd", descending=True)["session_key"].to_list()[:15]
    assert count(page) == paid.height


def test_sessions_sort_both_ways_and_turn_pages(visit, sample):
    page, steps = visit(sample), dict(sample.sessions.select("session_key", "steps").rows())
    ascending = sorted(steps.values())
    heading = page.locator("#browser").get_by_role("button", name="Steps")
    heading.click()
    assert list(map(steps.get, listed(page))) == ascending[::-1][:15]
    heading.press("Enter")
    assert list(map(steps.get, listed(page))) == ascending[:15]
    page.get_by_role("button", name="Next").click()
    assert list(map(steps.get, listed(page))) == ascending[15:30]


def test_every_filter_keeps_just_its_sessions(visit, run, traces):
    write_jsonl(traces / "claude.jsonl", [claude.said("Water the orchard"), claude.reply("m1")])
    plain = [simple(f"plain-{n}") for n in range(2)]
    out = run(
        *plain,
        looping("stuck"),
        simple("won", outcome={"success": True}, agent="winner"),
        simple("late", timestamp_start="2026-04-01T10:00:00Z", model="openai/gpt-4o"),
    )
    page, ids = visit(out), dict(out.sessions.select("session_key", "session_id").rows())
    for label, value, wanted in (
        ("Outcome", "success", "won"),
        ("Finding", "loop", "stuck"),
        ("Agent", "winner", "won"),
        ("Model", "openai/gpt-4o", "late"),
        ("Repository", "shop", "s1"),
        ("From", "2026-03-15", "late"),
        ("To", "2026-02-20", "s1"),
        ("Search", "ORCHARD water", "s1"),
    ):
        control = page.locator("#filters").get_by_label(label, exact=True)
        (control.fill if label in ("From", "To", "Search") else control.select_option)(value)
        assert [ids[key] for key in listed(page)] == [wanted], label
        if label == "Search":
            expect(page.locator(f"{ROWS} a")).to_have_text("Water the orchard")
        page.get_by_role("button", name="Clear").click()
    page.get_by_role("searchbox").fill("no such session")
    expect(page.locator("#count")).to_have_text("No session matches.")


def test_back_and_reload_keep_the_filters_the_place_and_the_focus(visit, sample):
    page = visit(sample)
    page.get_by_label("Flagged only").check()
    page.locator("#browser").get_by_role("button", name="Cost").click()
    assert page.url.endswith("#sessions?flagged=yes&sort=-cost")
    link, keys = page.locator(f"{ROWS} a").nth(2), listed(page)
    link.focus()
    top = page.evaluate("scrollY")
    page.keyboard.press("Enter")
    expect(page.locator(f"#session-{keys[2]}")).to_be_in_viewport()
    for come_back in (page.go_back, page.reload):
        come_back()
        expect(link).to_be_focused()
        expect(page.get_by_label("Flagged only")).to_be_checked()
        assert (listed(page), page.evaluate("scrollY")) == (keys, top)
    assert top > 0


def test_a_phone_shows_the_action_and_the_key_columns(visit, sample):
    page = visit(sample, **PHONE)
    expect(page.locator(".changes a").first).to_be_in_viewport(ratio=1)
    page.locator(ROWS).first.scroll_into_view_if_needed()
    for cell in page.locator(ROWS).first.locator("td").all()[:3]:
        expect(cell).to_be_in_viewport(ratio=0.99)
    assert "$" in page.locator(ROWS).first.inner_text()
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.locator(f"{ROWS} a").first.click()
    expect(page.locator(".chart svg")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_a_cost_with_placeholders_for_output_says_at_least(visit, run):
    page = visit(run(claude.reply("m1", "word " * 400, output=2)))
    expect(page.locator("header .figures div", has_text="Cost")).to_contain_text("At least $")
    expect(page.locator(ROWS)).to_contain_text("≥ $")


def test_every_table_adds_up_to_its_total_and_the_bill_to_the_cost(visit, sample):
    page = visit(sample)
    tables = page.locator("table:has(tfoot)").evaluate_all(
        "all => all.map((t) => [...t.rows].map((r) => [...r.cells].map((c) => c.textContent)))"
    )
    sums = [
        (sum(map(amount, cells)), amount(total))
        for rows in tables
        for title, *cells, total in zip(*rows, strict=True)
        if "$" in total and title != "Per turn"
    ]
    assert len(sums) > 5
    assert [found for found, _ in sums] == pytest.approx([total for _, total in sums], abs=1e-9)
    parts = page.locator(".bill .depth-0 .saves").all_inner_texts()
    assert sum(map(amount, parts)) == pytest.approx(round(sample.totals["cost_usd"], 2))


def test_snippets_and_links_are_copied(visit, sample):
    page = visit(sample, "#sessions?flagged=yes", permissions=["clipboard-read", "clipboard-write"])
    snippet = page.locator(".advice .snippet").first
    for holder, wanted in (
        (snippet, snippet.locator("pre").text_content()),
        (page.locator("#filters"), page.url),
    ):
        holder.locator(".copy").click()
        expect(holder.locator(".copy")).to_have_text("Copied")
        assert page.evaluate("navigator.clipboard.readText()") == wanted


@pytest.mark.parametrize("options", [{}, {"color_scheme": "dark", **PHONE}])
def test_axe_finds_nothing_serious(options, visit, sample, axe):
    page = visit(sample, **options)
    page.evaluate(axe)

    def faults():
        found = page.evaluate("axe.run({resultTypes: ['violations']})")["violations"]
        serious = (each for each in found if each["impact"] in ("serious", "critical"))
        return [(each["id"], each["nodes"][0]["html"]) for each in serious]

    assert faults() == []
    page.locator(".worst a").first.click()
    expect(page.locator(".chart svg")).to_be_visible()
    assert faults() == []


def test_trace_text_does_nothing(visit, run):
    said = [record(step(text, role="user"), step(text, (9, 1)), id=text[:9]) for text in HOSTILE]
    page = visit(run(*map(looping, HOSTILE), *said))
    assert HOSTILE[0] in page.locator(f"{ROWS} a").all_inner_texts()
    for key in listed(page):
        page.goto(f"{page.url.partition('#')[0]}#session-{key}")
        expect(page.locator(f"#session-{key} .chart svg")).to_be_visible()
        assert page.locator("img, a:not([href^='#'])").count() == 0
