"""A model's diagnosis on its session's page, in a browser."""

from playwright.sync_api import expect

from tests.stages.deep.support import EPISODE, looping, save_diagnosis
from tests.support import run_fleet, write_jsonl


def test_a_checked_episode_leads_as_the_models_and_a_rejected_finding_does_not(
    visit, traces, tmp_path
):
    cause = "<img src=x onerror=alert(1)>"
    episodes = [EPISODE | {"cause": cause, "checked": True}, EPISODE | {"checked": False}]
    loop = {"kind": "loop", "first_step": 1, "last_step": 6}
    verdicts = [loop | {"verdict": "rejected", "why": "It pages on."}]
    save_diagnosis(tmp_path / "out", episodes=episodes, verdicts=verdicts)
    write_jsonl(traces / "a.jsonl", [looping()])
    page = visit(run_fleet(traces, tmp_path / "out"))
    expect(page.locator(".worst li")).to_contain_text("A model found:")
    page.locator(".worst a").click()
    items = page.locator("article .finding")
    expect(items).to_have_count(3)
    expect(items.first.locator(".badge")).to_have_text("found by a model")
    expect(items.first).to_contain_text(cause)
    expect(items.last).to_contain_text("A model rejected this finding. It pages on.")
    expect(items.last.locator(".badge")).to_have_count(0)
    expect(page.locator("article")).to_contain_text("so left out: 1 episode")
