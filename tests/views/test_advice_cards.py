"""The advice in a browser. Every figure in its sentences is worked out again from tables."""

import json
import re
import shlex
from datetime import date

import polars as pl
import pytest
from playwright.sync_api import expect

from ctxrot_pipeline.views.fleet.charts import by_day, cost_curve
from tests.builders import agents_run, shell, worked
from tests.stages.fleet.test_adoption import LIMIT, Job
from tests.stages.fleet.test_advice_fits import heavy, on, on_the_small_window
from tests.support import Output, cli, run_fleet, write_jsonl
from tests.views.test_explanation import refuted
from tests.views.test_tasks import assert_figures, figures_in, share

CLIPBOARD = {"permissions": ["clipboard-read", "clipboard-write"]}


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    """Long sessions gain, and those that end just past the threshold lose."""
    traces = tmp_path_factory.mktemp("team")
    lengths = {1: 400, 2: 300, 3: 160, 4: 150, 5: 145, 8: 130, 9: 105}
    large = [agents_run("claude-code", steps, 2_000, **on(day)) for day, steps in lengths.items()]
    ending = [
        agents_run("claude-code", steps, 2_000, **on(7) | {"id": f"{steps}-{n}"})
        for steps in (105, 130)
        for n in "ab"
    ]
    small = [on_the_small_window(6), *(heavy(day, 60_000) for day in range(10, 30))]
    write_jsonl(traces / "team.jsonl", [*large, *small, *ending])
    write_jsonl(traces / "refuted.jsonl", refuted())
    return run_fleet(traces, tmp_path_factory.mktemp("report") / "out")


def test_the_first_screens_advice_says_where_it_goes_and_that_it_saves(visit, team):
    first = visit(team, **CLIPBOARD).locator(".changes li").first
    item = team.summary["advice"][0]
    expect(first.locator(".saves")).to_have_text(f"saves ${item['saved_usd']:.2f}")
    expect(first.get_by_text("~/.claude/settings.json")).to_be_in_viewport(ratio=1)
    first.get_by_role("button", name="Copy").click()
    copied = first.page.evaluate("navigator.clipboard.readText()")
    assert copied == f'{{"autoCompactWindow": {item["value"]}}}'


def test_a_policy_is_explained_where_it_is_first_named(visit, run):
    page = visit(run(agents_run("own", 120, 2_000)))
    first = page.locator(".changes li").first
    expect(first.locator("a").first).to_have_text("Stop sending old tool results")
    expect(first.locator(".how")).to_contain_text("mask-batched keeps the latest 10 tool results")
    expect(first.locator(".how")).to_contain_text("Save this as policy.toml")
    expect(first.locator("pre")).to_contain_text('name = "mask-batched"')
    expect(page.locator("#policies .note", has_text="mask-batched")).to_contain_text("20 at a time")


def test_the_top_advice_says_whom_it_helps_and_leads_to_them(visit, team):
    page = visit(team)
    page.locator(".changes a").first.click()
    card = page.locator("#advice-1")
    expect(card.locator(".title")).to_have_text("Compact earlier on the million-token window")
    expect(card.locator(".reach")).to_contain_text("The longer ones gain")
    rows = card.locator(".most-changed li")
    assert [each.split()[0] for each in rows.all_inner_texts()[:2]] == ["day-1", "day-2"]
    rows.filter(has_text="loses").locator("a").click()
    expect(page.locator("article.session h1")).to_contain_text(re.compile("day-[89]|-[ab]"))


def replayed(card, folder):
    """By session, what the card's own command gives."""
    _, *words = shlex.split(card.locator(".replay pre").text_content())
    result = cli(*words, "--output", folder)
    assert result.exit_code == 0, result.stderr
    return Output(folder).replays.filter(policy=words[-1]).drop_nulls("saved_usd")


def shares_of(out, agent, saved):
    """The share of the spend and, if the agent's sessions span a week, the monthly saving."""
    own = out.sessions.filter(agent=agent)
    last = own.select(pl.coalesce("ended_at", "started_at").max()).item()
    days = (last.date() - own["started_at"].min().date()).days + 1
    dated = saved.join(own.drop_nulls("started_at"), on="session_key", how="semi")
    monthly = [dated["saved_usd"].sum() * 30 / days] if days >= 7 else []
    return [share(saved["saved_usd"].sum(), out.totals["cost_usd"]), *monthly]


def assert_reach(card, out, saved, is_replayed):
    amounts = saved["saved_usd"].sort(descending=True)
    gains, losses = amounts.filter(amounts > 1e-9), -amounts.filter(amounts < -1e-9)
    wanted = [len(gains)] if is_replayed else []
    wanted += [gains.sum(), len(losses), losses.sum()] if len(losses) else []
    leading = next(n for n in range(1, len(gains) + 1) if gains[:n].sum() >= 0.8 * gains.sum())
    wanted += [gains[:leading].sum(), leading] if 2 * leading <= len(gains) else []
    steps = saved.select("session_key", "saved_usd").join(out.sessions, on="session_key")
    longer, shorter = (
        steps.filter(sign * pl.col("saved_usd") > 1e-9)["steps"].median() for sign in (1, -1)
    )
    if min(len(gains), len(losses)) >= 3 and longer >= 1.25 * shorter:
        wanted += [round(longer), round(shorter)]
    if wanted:
        assert_figures(card.locator(".reach"), *wanted)
    named = card.locator(".most-changed .saves").all()
    for line, amount in zip(named, [*gains[:3], *losses[-1:]], strict=True):
        assert_figures(line, amount)


def reason_of_a_lever(out, item):
    calls = out.steps.join(out.sessions.filter(agent=item["agent"]), on="session_key", how="semi")
    size = pl.col("context_tokens")
    if item["setting"] == "standing_tokens":
        over = calls.filter(pl.col("step") == 1, size > 1.1 * item["value"])
    else:
        over = calls.filter(size > 1.1 * (item["value"] - 33_000))
    return [over["session_key"].n_unique(), over.height, 10]


def reason_of_findings(item, found):
    counts = [found.height] if found.height > 1 or item["setting"] == "trouble" else []
    return [*counts, found["session_key"].n_unique()]


@pytest.mark.parametrize("report", ["sample", "team"])
def test_every_figure_of_the_advice_follows_from_the_tables(report, visit, request, tmp_path):
    out = request.getfixturevalue(report)
    page, replayed_titles = visit(out), []
    page.evaluate("document.querySelectorAll('.advice details').forEach((it) => (it.open = true))")
    assert len(out.summary["advice"]) > 1
    for number, item in enumerate(out.summary["advice"], start=1):
        card = page.locator(f"#advice-{number}")
        own = out.sessions.filter(agent=item["agent"])
        if item["basis"] == "findings":
            is_it = pl.col("is_trouble" if item["setting"] == "trouble" else "kind")
            found = out.findings.join(own, on="session_key", how="semi").filter(
                is_it if item["setting"] == "trouble" else is_it == item["setting"]
            )
            saved = found.group_by("session_key").agg(saved_usd=pl.col("wasted_usd").sum())
            reason = reason_of_findings(item, found)
            if item["setting"] == "trouble":
                steps = out.steps.join(own, on="session_key", how="semi")
                begun = steps.join(
                    found, left_on=("session_key", "step"), right_on=("session_key", "first_step")
                )
                reason += [each["context_tokens"].quantile(0.5) for each in (begun, steps)]
        else:
            saved = replayed(card, tmp_path / str(number))
            if item["basis"] == "policy":
                fewer = saved["saved_tokens"].sum()
                reason = [saved.height, share(fewer, fewer + saved["context_tokens"].sum())]
                risk = [
                    pytest.approx(
                        100 * saved["reusing_calls"].sum() / saved["calls"].sum(), abs=0.05
                    )
                ]
            else:
                reason = reason_of_a_lever(out, item)
                summaries = saved["summary_calls"].filter(saved["summary_calls"] > 0)
                risk = [summaries.sum(), len(summaries)] if len(summaries) else []
            assert_figures(card.locator(".risk"), *risk)
            example = item["example"]
            step = out.steps.filter(session_key=example["session_key"], step=example["step"])
            assert figures_in(example["evidence"])[0] == step["context_tokens"].item()
        assert_figures(card.locator("summary .saves"), saved["saved_usd"].sum())
        if number <= 3:
            assert_figures(
                page.locator(".changes .saves").nth(number - 1), saved["saved_usd"].sum()
            )
        assert_figures(card.locator(".why-advised"), *reason, *shares_of(out, item["agent"], saved))
        assert_reach(card, out, saved, item["basis"] != "findings")
        if not item["at_most"]:
            replayed_titles.append((card.locator(".title").inner_text(), saved["saved_usd"].sum()))

    # No two of these are for one agent, so they add up.
    joint = page.locator("#what-to-do .lead").inner_text()
    total = sum(amount for _, amount in replayed_titles)
    assert joint.split('"')[1:-2:2] == [title for title, _ in replayed_titles]
    assert figures_in(joint.split('"')[-3])[:2] == [
        pytest.approx(total, abs=0.01),
        share(total, out.totals["cost_usd"]),
    ]


def test_advice_that_was_taken_is_on_the_first_screen_with_its_figures(visit, tmp_path):
    job = Job(tmp_path)
    job.work(7)
    first = job.report()
    (item,) = first.summary["advice"]
    job.work(5, limit=item["value"])
    out = job.report()
    (before, calls_before), (after, calls) = (
        side.select("cost_usd", "calls").sum().row(0)
        for side in out.whole_sessions.sort("started_at").iter_slices(7)
    )
    was, now = before / calls_before, after / calls
    line = visit(out).locator(".adopted")
    expect(line).to_be_in_viewport(ratio=1)
    expect(line).to_contain_text(f"{LIMIT}={item['value']} took effect on 2026-03-08.")
    predicted = share(item["saved_usd"], first.totals["cost_usd"])
    assert_figures(
        line, item["value"], 2026, 3, 8, 5, share(was - now, was), (was - now) * calls, predicted
    )
    line.locator("a").click()
    expect(line.page.locator("#advice-taken")).to_contain_text(f"in {calls:,} calls, it was 0.")


def test_an_evaluation_opens_on_what_failed_and_which_version_to_ship(visit, run):
    def scored(number, version):
        own = {"tags_json": json.dumps({"version": version, "team": "a"}), "example": f"{number}"}
        steps = (shell(f"page {n}", f"{n}" * 30_000) for n in range(3))
        score = float(version == "new")
        return worked(*steps, "Done.", id=f"{version}{number}", score=score, **own)

    out = run(*(scored(number, version) for number in range(6) for version in ("old", "new")))
    page, waste = visit(out), out.findings.filter(kind="large_output")["wasted_usd"].sum()
    wrong = page.locator("#what-went-wrong p").first
    expect(wrong).to_contain_text("All 6 runs that failed have version=old.")
    expect(wrong).to_contain_text('The largest waste is "Large outputs"')
    assert_figures(wrong, 6, waste, 10_000)
    expect(page.locator("h1")).to_contain_text("0 of 12 sessions are flagged, though 6 failed")
    page.locator(".to-ship").get_by_role("link", name="Ship version=new").click()
    expect(page.get_by_role("heading", name="Which to ship")).to_be_in_viewport()


def test_a_value_that_costs_far_more_does_not_flatten_the_curve():
    points = [(100, 2.5), (200, 0.8), (300, 0.9), (400, 1.0)]
    svg = cost_curve(points, [points[1]], "limit")
    heights = [float(each) for each in re.findall(r'cy="([\d.]+)" r="3"', svg)]
    assert (len(heights), max(heights) - min(heights) > 50, "↑ 250%" in svg) == (3, True, True)


def test_a_day_that_runs_off_the_chart_keeps_its_share_of_waste():
    svg = by_day(date(2026, 3, 1), [100, 10, 8, 9], [15, 1, 0, 0], in_dollars=True)
    heights = [float(each) for each in re.findall(r'<rect [^>]*height="([\d.]+)"', svg)]
    assert heights[4] / heights[0] == pytest.approx(0.15, abs=0.001)
    assert "↑ $100.00, 15% waste" in svg
