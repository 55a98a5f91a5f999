"""Ordinary tasks of a reader, in a browser. Nearly all share one small team's report."""

import re

import polars as pl
import pytest
from playwright.sync_api import expect

from ctxrot_pipeline.config import Filters, Limits
from ctxrot_pipeline.stages.fleet.filters import filtered
from ctxrot_pipeline.views.numbers import dollars
from tests.builders import agents_run, looping, record, shell, simple, step, worked
from tests.stages.analyse.test_trouble import edits, says, turn
from tests.support import run_fleet, write_jsonl
from tests.traces.formats import test_claude_code as claude
from tests.views.test_explanation import refuted
from tests.views.test_page import ROWS, amount, count
from tests.views.test_session_page import opened

FOLDERS = "services/irrigation/controllers/valves/adapters/legacy"
STARTS = [f"2026-03-0{day}T10:00:00+00:00" for day in (3, 4, 5, 6)]


def delegating():
    """Its sub-agent takes an edit back."""
    old, new = "limit = the_first_value_of_all", "limit = another_value_altogether"
    inner = turn("Try it.", edits(old, new), edits(new, old))
    lines = [claude.said("Delegate."), claude.reply("d1", claude.use("task", "Task"))]
    lines += claude.side(inner + says("No use."))
    lines += [claude.result("task", toolUseResult={"agentId": "a1"}), claude.reply("d2", "Done.")]
    return [each | {"sessionId": "delegating"} for each in lines]


def reading(number):
    """Of another agent, which names the project by its path."""
    calls = [
        shell(f"cat {FOLDERS}/pump_{n}.py", f"{n:04}" * 9000 if n == 0 else "x" * 4000)
        for n in range(12)
    ]
    calls += [
        shell(
            f"probe{n} --deep",
            "warming up\n" * 90 + f"    OSError: gauge {'ABC'[n]} is silent",
            error=True,
        )
        for n in range(3)
    ]
    place = {"project": "/srv/shop", "working_directory": "/srv/shop", "started_at": STARTS[number]}
    built = worked(*calls, "Done.", id=f"reading-{number}", **place)
    built["session"]["mode"] = "codex"
    for row in built["lm_calls"]:
        row["model"] = "claude-sonnet-4-6"
    return built


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    traces = tmp_path_factory.mktemp("team")
    write_jsonl(traces / "refuted.jsonl", refuted())
    write_jsonl(traces / "delegating.jsonl", delegating())
    pauses = dict.fromkeys(range(10, 60, 4), 90)
    dear = agents_run("claude-code", steps=60, pauses=pauses, id="dear")
    write_jsonl(traces / "others.jsonl", [dear, *map(reading, range(4))])
    return run_fleet(traces, tmp_path_factory.mktemp("report") / "out")


def session(out, id):
    (row,) = out.sessions.filter(session_id=id).to_dicts()
    return row


def test_a_dear_session_says_why_it_cost_that(visit, team):
    page, dear = visit(team), session(team, "dear")
    page.locator(".dearest a").click()
    expired = team.findings.filter(session_key=dear["session_key"], kind="cache_expiry")
    total = dollars(expired["wasted_usd"].sum())
    expect(page.locator(".why")).to_be_in_viewport(ratio=1)
    expect(page.locator(".why")).to_contain_text(f'{total} went on 13 findings of "Expired caches"')
    parts = page.locator(".sums").first.locator("td:last-child").all_inner_texts()
    assert sum(map(amount, parts)) == pytest.approx(round(dear["cost_usd"], 2))
    expect(page.locator(".actions li").first).to_contain_text("/compact")


def test_findings_show_the_words_that_they_rest_on(visit, team):
    page = visit(team)
    episode = opened(page, session(team, "s1")["session_key"]).locator(".finding").first
    expect(episode.locator(".said.agent").first).to_contain_text("Fixed, attempt 0.")
    # As it is rendered, with its indentation.
    assert "\n    ValueError: valve 7" in episode.locator(".said.user span").first.inner_text()
    article = opened(page, session(team, "reading-0")["session_key"])
    article.get_by_role("link", name="Runs of errors").click()
    errors = article.locator(".finding.current pre").all_inner_texts()
    assert errors == [f"…\n    OSError: gauge {each} is silent" for each in "ABC"]


def test_text_goes_to_flagged_sessions_before_dear_ones(visit, run, traces):
    def sized(name, padding, built):
        write_jsonl(traces / f"{name}.jsonl", [built | {"padding": "x" * padding}])

    sized("dear", 30_000, record(step("Much.", (900_000, 10)), id="dear"))
    for name in "abc":
        sized(name, 10_000, looping(f"stuck-{name}"))
    out = run(limits=Limits(excerpt_bytes=45_000))
    page = visit(out)
    for key, is_flagged in out.sessions.select("session_key", "flagged").rows():
        assert (opened(page, key).locator(".said").count() > 0) == is_flagged


def test_every_mark_of_trouble_leads_to_its_finding(visit, team):
    page, marked = visit(team), team.findings.filter("is_trouble")
    assert marked["thread"].n_unique() > 1
    for (key,), findings in marked.group_by("session_key"):
        reached = set()
        for number in range(findings.height):
            opened(page, key).locator(".chart .cap").nth(number).click()
            summary = page.locator(".finding.current[open] > summary")
            expect(summary).to_be_in_viewport(ratio=1)
            reached.add((page.url, *map(int, re.findall(r"\d+", summary.inner_text())[:2])))
        spans = findings.select("first_step", "last_step").rows()
        assert sorted(each[1:] for each in reached) == sorted(spans)


def test_the_rest_of_the_bill_opens_and_a_command_counts_the_files_that_it_read(visit, team):
    page = visit(team)
    by_cat = team.messages.filter(part="tool_results").join(
        team.tool_calls.filter(program="cat"),
        left_on=("session_key", "from_step", "from_call"),
        right_on=("session_key", "step", "call"),
    )
    cat = page.locator(".bill .line", has=page.locator("[title=cat]"))
    shown = amount(cat.locator(".saves").inner_text())
    assert shown == pytest.approx(by_cat["carried_usd"].sum(), abs=0.01)
    name = page.get_by_text("/pump_0.py", exact=True)
    assert name.evaluate("(each) => each.scrollWidth <= each.clientWidth")
    rests = page.locator(".bill details").all()
    for rest in rests:
        rest.locator("summary").click()
        lines = rest.locator("li b").all_inner_texts()
        assert sum(map(amount, lines)) == pytest.approx(amount(rest.locator(".saves").inner_text()))
    assert page.locator(".rest li:visible", has_text="pump_").count() == 11


def test_a_ready_made_agent_gets_its_own_settings_in_place_of_policies(visit, team, sample):
    chapter = visit(team).locator("#policies")
    chapter.locator("summary").click()
    expect(chapter).to_contain_text("--what-if BASH_MAX_OUTPUT_LENGTH=")
    expect(chapter).not_to_contain_text("mask")
    assert "`mask-batched`" in sample.markdown
    assert not re.search(r"\| \+0\.0% \|.*no change", sample.markdown)


def test_next_onto_a_short_page_shows_its_first_row(visit, sample):
    last = -(-sample.sessions.height // 15)
    page = visit(sample, f"#sessions?page={last - 1}")
    page.get_by_role("button", name="Next").evaluate("(it) => it.scrollIntoView()")
    page.get_by_role("button", name="Next").click()
    assert page.locator(ROWS).count() < 15
    expect(page.locator(ROWS).first).to_be_in_viewport(ratio=0.99)


def test_one_folder_is_one_project_however_its_agents_spell_it(visit, team):
    page = visit(team)
    choice = page.get_by_label("Project", exact=True)
    expect(choice.locator("option")).to_have_text(["All", "/srv/shop (6)"])
    choice.select_option("/srv/shop")
    assert count(page) == 6
    assert team.projects.select("project", "sessions").rows() == [("/srv/shop", 6)]
    assert filtered(team.sessions, pl.DataFrame(), Filters(projects=("-srv-shop",))).height == 6


def test_without_scripts_a_line_says_so(browser, visit, team):
    expect(visit(team).get_by_text("runs no scripts")).to_have_count(0)
    # A mail's preview removes scripts, so that it would not show what is in a <noscript>.
    with browser.new_page() as page:
        page.set_content(re.sub(r"(?s)<script.*?</script>", "", team.html))
        expect(page.get_by_text("runs no scripts")).to_be_in_viewport()
        expect(page.locator(".worst a").first).to_have_css("text-decoration-line", "none")
        expect(page.get_by_role("group", name="Worst sessions")).to_be_visible()


def test_the_keyboard_gets_from_the_chart_to_a_link_and_back_to_the_row(visit, sample):
    page = visit(sample, "#sessions?page=2", permissions=["clipboard-read", "clipboard-write"])
    row = page.locator(f"{ROWS} a").nth(4)
    anchor = row.get_attribute("href")
    row.press("Enter")
    expect(page.locator(".chart svg")).to_be_visible()
    for key in ("Tab", "Tab", "Tab", "ArrowRight", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(f"{anchor}-step-2")).to_be_focused()
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".current .copy")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()").endswith(f"{anchor}-step-2")
    page.get_by_role("link", name="← Sessions").press("Enter")
    expect(page.locator(f"{ROWS} a[href='{anchor}']")).to_be_focused()
    expect(row).to_be_in_viewport()


def test_one_dear_day_does_not_flatten_the_others(visit, run):
    sizes = (1_000_000, 20_000, 25_000, 30_000)
    days = zip(sizes, STARTS, strict=True)
    out = run(*(record(step("a", (size, 1)), id=day, timestamp_start=day) for size, day in days))
    chart = visit(out).locator("#by-day svg")
    heights = [float(bar.get_attribute("height")) for bar in chart.locator("rect").all()[:4]]
    assert min(heights) > max(heights) / 3
    expect(chart).to_contain_text(f"↑ {dollars(out.sessions['cost_usd'].max())}")


def test_data_quality_names_the_unpriced_model(visit, run):
    quality = visit(run(simple(), simple("odd", model="acme/unheard-of"))).locator("#data-quality")
    expect(quality.locator(".caveats")).to_contain_text("acme/unheard-of")
    expect(quality).to_contain_text("An unpriced call has")


def figures_in(text):
    scales = {"": 1, " million": 1e6, " billion": 1e9}
    found = re.findall(r"(\d[\d,]*(?:\.\d+)?)( [mb]illion)?", text)
    return [float(digits.replace(",", "")) * scales[word] for digits, word in found]


def assert_figures(locator, *wanted):
    """Dollars are within a cent, shares within half a point, and tokens within three digits."""
    found = figures_in(locator.inner_text())
    assert len(found) == len(wanted), locator.inner_text()
    for shown, value in zip(found, wanted, strict=True):
        assert shown == (pytest.approx(value, abs=0.01) if isinstance(value, float) else value)


def share(part, whole):
    return pytest.approx(100 * part / whole, abs=0.5)


def tokens(number):
    return pytest.approx(number, rel=0.005)


def test_every_figure_on_the_first_screen_follows_from_the_tables(visit, sample):
    page, sessions, findings = visit(sample), sample.sessions, sample.findings
    calls = sample.steps.filter(~pl.col("copied"))
    cost, waste = calls["cost_usd"].sum(), findings["wasted_usd"].sum()
    certain, flagged = findings.filter("certain")["wasted_usd"].sum(), sessions["flagged"].sum()
    scored = sessions["max_repetition"].count()
    assert_figures(
        page.locator("h1"), flagged, scored, certain, waste - certain, share(waste, cost)
    )

    outcomes, cached = sessions["success"].drop_nulls(), calls.drop_nulls("cache_read_tokens")
    gaps = (
        calls["cost_source"] == "unpriced",
        calls["output_is_floor"],
        calls["missing_sub_agents"],
    )
    unknown = sessions.filter("in_rot_figures")["success"].null_count()
    tiles = [
        (sessions.height, flagged),
        (share(outcomes.sum(), len(outcomes)), outcomes.sum(), len(outcomes), unknown),
        (cost, *filter(None, (each.sum() for each in gaps))),
        (waste, findings.height, certain),
        (calls.height, calls["failed"].sum()),
        (
            tokens(calls["context_tokens"].sum()),
            share(cached["cache_read_tokens"].sum(), cached["context_tokens"].sum()),
        ),
        (tokens(calls["output_tokens"].sum()),),
    ]
    for tile, wanted in zip(page.locator("header .figures div").all(), tiles, strict=True):
        assert_figures(tile, *wanted)

    expect(page.locator("header .figures div", has_text="Waste")).to_contain_text("Up to $")

    for chip in page.locator("#what-went-wrong .counts a").all():
        kind = chip.get_attribute("href").partition("finding=")[2]
        others = flagged if "flagged" in chip.inner_text() else (~outcomes).sum()
        assert_figures(
            chip, findings.filter(kind=kind)["session_key"].n_unique() if kind else others
        )
    largest = findings.group_by("kind").agg(pl.col("wasted_usd").sum())["wasted_usd"].max()
    assert_figures(page.locator("#what-went-wrong p", has_text="The largest waste"), largest)
    assert_figures(page.locator(".dearest b"), sessions["cost_usd"].max())
    for part, usd in sample.spend.group_by("part").agg(pl.col("usd").sum()).rows():
        assert_figures(page.locator(f".bill .depth-0:has(.{part}) .saves"), usd)


@pytest.mark.parametrize("report", ["sample", "team"])
def test_the_amount_beside_an_episode_is_its_waste(report, visit, request):
    out = request.getfixturevalue(report)
    items = visit(out).locator(".worst li").all()
    for item in items:
        key = item.locator("a").get_attribute("href").removeprefix("#session-")
        line, steps = item.locator("span"), out.steps.filter(session_key=key)
        first, last, *_ = figures_in(line.inner_text())
        found = out.findings.filter(session_key=key, first_step=first, last_step=last)
        waste, total = found["wasted_usd"].max(), steps["cost_usd"].sum()
        is_trifle = bool(waste) and waste < total / 100
        assert ("little money lost" in line.inner_text()) == is_trifle
        assert_figures(line, first, last, *([waste] if waste and not is_trifle else []))
    assert items


def test_the_rot_curves_sentence_names_all_that_its_shares_count(visit, run):
    def steady(number):
        calls = (shell(f"job {number} {n}", f"r{n}", error=n % 5 == 1) for n in range(14))
        return worked(*calls, "Done.", id=f"s{number}", growth=500)

    out = run(*map(steady, range(20)))
    sentence = visit(out).get_by_text("no clear change for the worse")
    expect(sentence).to_contain_text("fail, repeat or belong to an episode of trouble")
    # The first step is never compared, nor a last good one, which ends any session.
    compared = out.steps.filter(pl.col("step").is_between(2, 14))
    size = pl.col("context_tokens").sqrt()
    is_bad = pl.any_horizontal("tool_failed", "repeats_previous", "redundant", "in_trouble")
    halves = compared.group_by(is_fuller=size > size.mean().over("session_key") + 1e-9)
    rates = halves.agg(is_bad.fill_null(False).mean().alias("rate")).sort("is_fuller")["rate"]
    assert_figures(sentence, 20, *(pytest.approx(100 * rate, abs=0.05) for rate in rates))
