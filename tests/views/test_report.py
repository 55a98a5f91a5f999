import csv
import re
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt

from ctxrot_pipeline.config import ReportSettings, Thresholds
from tests.builders import HOSTILE, call, looping, record, shell, simple, step, worked
from tests.support import Output, cli, write_jsonl
from tests.views.test_page_data import pages_of


class Page(HTMLParser):
    """What a reader sees, leaving out scripts and styles."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.cells, self.text, self._in_cell, self._hidden = [], [], "", False, False
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self._hidden = tag in ("script", "style")
        if tag == "td":
            self._in_cell = True
            self.cells.append("")

    def handle_endtag(self, tag):
        self._in_cell &= tag != "td"
        self._hidden = False

    def handle_data(self, data):
        self.text += "" if self._hidden else data
        if self._in_cell:
            self.cells[-1] += data


def pages(out):
    markdown = MarkdownIt().enable(["table", "strikethrough"]).render(out.markdown)
    return Page(out.html), Page(markdown)


def test_both_renderings_tell_the_same_story_in_the_same_order(sample):
    out = sample
    html, markdown = pages(out)
    below = ["What to do", "Lessons", "Sessions", "Over time", "Where the context goes", "Policies"]
    chapters = ["What went wrong", "Where the money went", *below, "Data quality"]
    assert re.findall(r"^## (.*)", out.markdown, re.MULTILINE) == chapters
    # The page's first screen also names the first items of "What to do".
    chapters.insert(1, "What to change")
    assert re.findall(r"^<h2>(.*)</h2>", out.html, re.MULTILINE) == chapters
    verdict = re.search(r"<h1>(.*)</h1>", out.html)[1]
    assert verdict.startswith(f"{out.totals['flagged']} of ")
    assert verdict in markdown.text
    after_the_totals = markdown.cells[markdown.cells.index("Output tokens") + 3 :]
    remaining = iter(html.cells)
    assert len(after_the_totals) > 500
    assert [cell for cell in after_the_totals if cell not in remaining][:1] == []


def test_charts_are_inline_in_the_page_and_beside_the_markdown_and_never_stale(run):
    out = run(*(simple(str(day), timestamp_start=f"2026-03-0{day}T10:00:00Z") for day in (1, 2, 3)))
    assert pages(out)[0].tags.count("svg") == 2
    assert (out.folder / "charts" / "by-day.svg").exists()
    out = run(simple("a"))
    assert not (out.folder / "charts" / "by-day.svg").exists()
    assert (out.folder / "charts" / "growth-fleet.svg").exists()
    assert "(charts/growth-fleet.svg)" in out.markdown


def test_actions_are_ranked_by_dollars_and_one_fault_in_many_sessions_is_one_lesson(run):
    broken = shell("make docs", "make: no rule for docs", error=True)
    fleet = [worked(broken, shell(f"cat {n}"), "done", id=f"s{n}") for n in range(40)]
    stuck = [
        worked(*[call(tool, {"q": "x"}, "nothing " * 200)] * times, id=tool)
        for tool, times in (("search", 6), ("lookup", 9))
    ]
    out = run(*fleet, *stuck)
    items = re.findall(
        r"^\d\. \*\*(Stop.*)\*\* \(saves up to \$([\d.]+)\)", out.markdown, re.MULTILINE
    )
    assert [title for title, _ in items] == ["Stop loops: lookup", "Stop loops: search"]
    assert float(items[0][1]) > float(items[1][1]) > 0
    (lesson,) = out.summary["lessons"]
    assert (lesson["sessions"], lesson["example"]) == (40, "make: no rule for docs")
    assert "40 times in 40 of 40 sessions" in out.markdown


def test_the_markdown_of_a_wide_fleet_fits_in_a_comment(run):
    out = run(*(looping(f"{n}" + "|*" * 200) for n in range(30)))
    assert len(out.markdown) < 65_536
    assert "30 of 30 sessions need a look" in out.markdown


@pytest.mark.parametrize("name", HOSTILE)
def test_trace_text_stays_text(name, traces, tmp_path):
    def report_of(text, folder):
        write_jsonl(traces / "a.jsonl", [looping(text), simple()])
        result = cli("run", "-i", traces, "-o", tmp_path / folder, "--tokenizer", "chars", "--csv")
        return result.stdout, Output(tmp_path / folder)

    (_, harmless), (terminal, hostile) = report_of("plain", "a"), report_of(name, "b")
    shown = name.replace("\n", "\\n").replace("\x1b", "\\x1b").replace("\u202e", "\\u202e")
    for expected, page in zip(pages(harmless), pages(hostile), strict=True):
        assert page.tags == expected.tags
        assert page.cells.count(shown) == expected.cells.count("plain") >= 5
    assert f"Stop loops: {shown}" in terminal
    for path in (hostile.folder / "tables").glob("*.csv"):
        with path.open(newline="", encoding="utf-8") as file:
            cells = [cell for row in csv.reader(file) for cell in row]
        assert not any(re.search(r"^[=+@]|^-\D|[\x1b\u202e]", cell) for cell in cells), path


def test_csv_holds_every_table_and_goes_with_its_flag(run):
    out = run(looping("stuck"), report=ReportSettings(csv=True))
    tables = out.folder / "tables"
    assert {path.stem for path in tables.glob("*.csv")} == {
        path.stem for path in tables.glob("*.parquet")
    }
    with (tables / "steps.csv").open(newline="") as file:
        assert [int(row["context_tokens"]) for row in csv.DictReader(file)] == out.column(
            "context_tokens"
        )
    run()
    assert not list(tables.glob("*.csv"))


def test_without_content_no_file_holds_trace_text_and_the_figures_are_the_same(run):
    read = call("Read", {"file_path": "/srv/private/plans.md"}, "private plans " * 900)
    turns = [{**read, "text": "private thoughts"}] * 5
    faulty = record(step("a", timestamp="private time"), id="faulty")
    full = run(worked(*turns), faulty)
    shared = run(report=ReportSettings(content=False, csv=True))
    files = (shared.folder / "tables").glob("*.csv")
    for path in [*files, *(shared.folder / name for name in ("report.md", "summary.json"))]:
        assert "private" not in path.read_text("utf-8"), path
    assert not re.search("private[ /](plans|thoughts|time)", shared.html)
    assert ["private" in str(pages_of(each)) for each in (full, shared)] == [True, False]
    assert shared.totals == full.totals


def test_a_model_is_one_row_with_and_without_its_provider(run):
    html, _ = pages(run(simple("a"), simple("b", model="gpt-4o-mini")))
    assert "gpt-4o-mini" not in html.cells
    assert html.cells[html.cells.index("openai/gpt-4o-mini") + 2] == "2"


@pytest.mark.parametrize(("size", "state"), [(60_000, "Worth a look"), (60, "Healthy")])
def test_a_fleet_without_prices_is_judged_by_its_wasted_tokens(size, state, run):
    session = worked(call("fetch", {"page": 1}, "x" * size), "One.", "Two more.", "And the end.")
    for each in session["lm_calls"]:
        each["model"] = "in-house/unlisted"
    out = run(session)
    assert (out.totals["cost_usd"], out.totals["flagged"]) == (None, 0)
    assert state in Page(out.html).text


def test_an_example_quotes_the_call_that_its_finding_is_about(run):
    def fetching(tokens, *calls):
        turn = step("Fetching.", (tokens, 10))
        turn["tool_calls"] = [
            {"tool_call_id": page, "tool_name": "fetch", "input": {"page": page}}
            for page, _ in calls
        ]
        turn["observations"] = [{"source_call_id": page, **result} for page, result in calls]
        return turn

    fine, failing = {"content": "x" * 5000}, {"content": "No.", "error": "timeout"}
    first = fetching(1000, ("the-large-one", fine), ("the-failing-one", failing))
    session = record(first, fetching(2400, ("the-failing-one", fine)), step("Done.", (4000, 5)))
    out = run(session, thresholds=Thresholds(policy_saving_share=0.0001))
    assert out.finding("failed_retry")["call"] == 2
    advice = out.html.partition('class="title">Avoid failed retries')[2].partition("</details>")[0]
    assert ("the-failing-one" in advice, "the-large-one" in advice) == (True, False)


def test_failures_alone_give_no_rate_of_success(run):
    failed, unknown = simple("a", outcome={"success": False}), simple("b", outcome={})
    assert "| Failed | 1 | the others have no known outcome |" in run(failed, unknown).markdown
    assert "| Succeeded | 0% |" in run(failed).markdown
