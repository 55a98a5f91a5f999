"""The page of one session, in a browser."""

import os
import shlex

import pytest
from playwright.sync_api import expect

from ctxrot_pipeline.config import Limits, ReportSettings
from ctxrot_pipeline.views.html import rendering as files
from ctxrot_pipeline.views.html.pages import making
from tests.builders import agents_run, looping, simple
from tests.stages.analyse.test_trouble import PASTED, edits, says, turn
from tests.support import Output, cli, write_jsonl
from tests.views.test_page import PHONE, ROWS


def refuted():
    lines = turn("Mend the pump in the orchard.", edits(), says("It is mended."))
    for number in range(4):
        lines += turn(PASTED.format(number), edits(), says(f"Fixed, attempt {number}."))
    return lines


def opened(page, key, step=None):
    anchor = f"session-{key}" + (f"-step-{step}" if step else "")
    page.evaluate("(anchor) => { location.hash = anchor; }", anchor)
    expect(page.locator(f"#{anchor}")).to_be_in_viewport()
    return page.locator("article.session")


def test_the_dearest_session_opens_and_so_does_every_other(visit, sample):
    page = visit(sample)
    page.locator("#browser").get_by_role("button", name="Cost").click()
    page.locator(f"{ROWS} a").first.click()
    dearest = sample.sessions.top_k(1, by="cost_usd")["session_key"].item()
    expect(page.locator(f"#session-{dearest} .chart svg")).to_be_in_viewport()
    for key, steps in sample.sessions.select("session_key", "steps").rows():
        assert opened(page, key).locator(".timeline li").count() == steps


def test_a_page_opens_on_the_episode_that_flagged_it_with_both_sides_words(visit, run):
    out = run(*refuted())
    page, finding = visit(out), out.finding("false_done")
    page.locator(".worst a").click()
    expect(page.locator("article h1")).to_have_text("Mend the pump in the orchard.")
    expect(page.locator("article > p").first).to_contain_text("shop")
    episode = page.locator(".finding").first
    expect(episode.locator("summary")).to_contain_text(["Not done after all"])
    expect(episode.locator(".badge")).to_be_in_viewport()
    expect(episode.locator(".said.agent").first).to_be_in_viewport()
    expect(episode.locator(".said.user").first).to_contain_text("valve 7")
    episode.get_by_role("link", name="Go to step").click()
    step = page.locator(f"#session-{finding['session_key']}-step-{finding['first_step']}")
    expect(step).to_be_in_viewport(ratio=1)
    expect(step).to_contain_text(finding["evidence"])


def test_the_chart_marks_events_and_leads_to_any_step_of_a_long_session(visit, run):
    out = run(agents_run("claude-code", steps=300, limit=200_000, pauses={50: 90}))
    key = out.session["session_key"]
    page = visit(out, f"#session-{key}")
    for mark in ("compaction", "pause", "turn", "tool_results"):
        expect(page.locator(f".chart .{mark}")).to_have_count(1)
    chart, area = page.locator(".chart svg"), page.locator(".chart .tool_results").bounding_box()
    page.mouse.click(area["x"] + area["width"] * 269.5 / 300, chart.bounding_box()["y"] + 100)
    expect(page.locator(f"#session-{key}-step-270")).to_be_in_viewport()
    page.reload()
    expect(page.locator(f"#session-{key}-step-270")).to_be_in_viewport()
    opened(page, key, 1)


def test_advice_leads_to_the_very_step(visit, sample):
    page = visit(sample, **PHONE)
    link = page.locator(".advice a[href*='-step-']").first
    step = link.inner_text().rpartition("step ")[2]
    link.click()
    expect(page.locator(".current .facts a")).to_have_text(f"Step {step}")
    expect(page.locator(".current .facts")).to_be_in_viewport()


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"limits": Limits(excerpt_bytes=100)}, "limits.excerpt_mb"),
        ({"report": ReportSettings(content=False)}, "--no-content"),
    ],
)
def test_a_page_without_text_gives_the_true_reason_and_its_timeline(settings, reason, visit, run):
    out = run(*refuted(), **settings)
    article = opened(visit(out), out.session["session_key"])
    expect(article.locator(".notice")).to_contain_text(reason)
    expect(article.locator(".timeline li")).to_have_count(out.session["steps"])
    assert "valve" not in article.inner_text()
    assert ("orchard" in article.inner_text()) == ("limits" in settings)


def test_pages_that_do_not_fit_lie_beside_it_and_the_rest_get_a_command(visit, run, monkeypatch):
    monkeypatch.setattr(files, "PAGES_INSIDE_BYTES", 0)
    monkeypatch.setattr(making, "MOST_PAGES", 1)
    out = run(looping("stuck"), simple("calm"))
    keys = dict(out.sessions.select("session_id", "session_key").rows())
    alone = opened(visit(out, without=["sessions"]), keys["stuck"])
    expect(alone).to_contain_text("must lie beside report.html")
    page = visit(out)
    expect(opened(page, keys["stuck"]).locator(".chart svg")).to_be_visible()
    article = opened(page, keys["calm"])
    expect(article).to_contain_text("the worst and the dearest 1 sessions")
    _, command, *options = map(os.path.expanduser, shlex.split(article.locator("pre").inner_text()))
    assert command == "tui"
    assert "calm" in cli("analyze", *options, "--tokenizer", "chars").stdout


def test_dashboard_opens_a_session_whatever_its_rank(visit, traces, tmp_path, monkeypatch):
    addresses = []
    monkeypatch.setattr(making, "MOST_PAGES", 2)
    monkeypatch.setattr("webbrowser.open", lambda address: addresses.append(address) or True)
    write_jsonl(traces / "a.jsonl", [*(looping(f"s{n}") for n in range(5)), simple("calm")])
    cli("dashboard", "-i", traces, "-o", tmp_path / "out", "-s", "calm", "--tokenizer", "chars")
    page = visit(Output(tmp_path / "out"), "#" + addresses[0].partition("#")[2])
    expect(page.locator("article h1")).to_have_text("calm")
    expect(page.locator(".chart svg")).to_be_visible()
