"""The window beside the one before it, and the trend over runs."""

import json
from datetime import UTC, datetime, timedelta

import jsonschema
import pytest

from ctxrot_pipeline.config import Filters
from ctxrot_pipeline.core.schema_files import load_schema
from tests.builders import looping, record, step
from tests.support import Output, cli, run_fleet, write_jsonl
from tests.traces.formats.test_claude_code import reply

WEEK = timedelta(7)


def aged(days, id, tokens=1_000_000, **extra):
    """A million tokens cost $0.15 on the default model."""
    start = (datetime.now(UTC) - timedelta(days)).isoformat()
    return record(step("Done.", (tokens, 0)), id=id, timestamp_start=start, **extra)


def test_a_week_is_set_beside_the_one_before_with_what_drove_the_change(run):
    stuck = {**looping("stuck"), "timestamp_start": aged(1, "")["timestamp_start"]}
    earlier = [aged(20, "older"), aged(13, "a"), aged(8, "b")]
    out = run(
        *earlier,
        aged(6, "c"),
        aged(2, "d", 5_000_000, agent="greedy"),
        aged(1, "e"),
        stuck,
        filters=Filters(window=WEEK, models=("gpt-4o-mini",)),
    )
    windows = out.summary["windows"]
    jsonschema.validate(out.summary, load_schema("summary-2"))
    figures = [(windows[n]["sessions"], windows[n]["cost_usd"]) for n in ("previous", "current")]
    assert figures == [(2, pytest.approx(0.30)), (3, pytest.approx(1.05))]
    assert windows["current"]["cost_usd"] == pytest.approx(out.totals["cost_usd"])
    (per_session,) = (each for each in windows["changes"] if each["metric"] == "cost_per_session")
    assert (per_session["before"], per_session["after"]) == pytest.approx((0.15, 0.35))
    assert [each for each in windows["drivers"] if each["kind"] == "agent"] == [
        {"kind": "agent", "name": "greedy", "before_usd": 0, "after_usd": pytest.approx(0.75)}
    ]
    for page in (out.html, out.markdown):
        assert "Spend $1.05, against $0.30 in the 7 days before (+250%)." in page
        assert "sessions makes +$0.15 of the change. The cost of each session makes +$0.60" in page
        assert "may lack sessions" not in page

    unpriced = run(filters=Filters(window=WEEK)).markdown
    assert "Spend ≥ $1.05, against $0.30 in the 7 days before. 4 sessions against 2" in unpriced
    assert "1 flagged against 0" in unpriced


def test_an_input_that_does_not_cover_the_earlier_window_says_so(run):
    out = run(aged(8, "a"), aged(1, "b"), filters=Filters(window=WEEK))
    assert "so the earlier window may lack sessions" in out.markdown
    out = run(filters=Filters(window=timedelta(2)))
    assert "no session in the 2 days before" in out.markdown
    assert run(filters=Filters(since=datetime(2001, 1, 1, tzinfo=UTC))).summary["windows"] is None


def test_dates_make_a_window_too_and_the_trend_has_only_windows_of_its_length(traces, tmp_path):
    days = (f"2026-03-{day:02}T00:00:00Z" for day in (1, 8, 9, 15, 16, 17))
    write_jsonl(traces / "a.jsonl", [{**aged(0, day), "timestamp_start": day} for day in days])

    def report(first, last):
        dates = ("--since", f"2026-03-{first:02}", "--until", f"2026-03-{last:02}")
        result = cli("run", "-i", traces, "-o", tmp_path / "out", "--tokenizer", "chars", *dates)
        return result.stdout, Output(tmp_path / "out")

    report(1, 7), report(1, 21), report(8, 14)
    terminal, out = report(15, 21)
    assert "3 sessions against 2" in " ".join(terminal.split())
    assert out.summary["windows"]["previous"]["start"] == "2026-03-08T00:00:00Z"
    assert (out.folder / "charts" / "spend-by-run.svg").read_text().count("<circle") == 3


def test_consecutive_windows_add_up_to_the_whole_and_agree_with_the_days(traces, tmp_path):
    def at(day, name, session):
        return reply(name, session=session) | {"timestamp": f"2026-03-{day:02}T12:00:00Z"}

    days = (2, 3, 9, 10, 11, 23)
    write_jsonl(traces / "long.jsonl", [at(day, f"m{day}", "long") for day in days])
    resumed = [at(3, "m3", "resumed"), at(12, "own", "resumed")]
    write_jsonl(traces / "resumed.jsonl", resumed)

    def week(monday):
        since = datetime(2026, 3, monday, tzinfo=UTC)
        filters = Filters(since=since, until=since + WEEK - timedelta(microseconds=1))
        return run_fleet(traces, tmp_path / "out", filters=filters)

    whole = run_fleet(traces, tmp_path / "out")
    weeks = [week(monday) for monday in (2, 9, 16, 23)]
    assert [each.totals["calls"] for each in weeks] == [2, 4, 0, 1]
    assert [each.totals["sessions"] for each in weeks] == [1, 2, 0, 1]
    assert [day for each in weeks for day in each.summary["days"]] == whole.summary["days"]
    for name in ("cost_usd", "context_tokens", "output_tokens"):
        assert sum(each.totals[name] or 0 for each in weeks) == pytest.approx(whole.totals[name])
    first, second = weeks[:2]
    for table, column in (("sessions", "cost_usd"), ("spend", "usd")):
        assert getattr(second, table)[column].sum() == pytest.approx(second.totals["cost_usd"])
    windows = second.summary["windows"]
    assert windows["previous"]["cost_usd"] == pytest.approx(first.totals["cost_usd"])
    assert second.totals["copied_calls"] == 1
    assert "1 session also made 3 calls outside the window" in second.markdown


def test_export_takes_a_rolling_window_and_every_session_that_was_active_in_it(traces):
    def at(days, name, session):
        moment = datetime.now(UTC) - timedelta(days)
        return reply(name, session=session) | {"timestamp": moment.isoformat()}

    write_jsonl(traces / "a.jsonl", [at(20, "m1", "goes-on"), at(1, "m2", "goes-on")])
    write_jsonl(traces / "b.jsonl", [at(20, "m3", "ended")])
    result = cli("export", "-i", traces, "--since", "7d", "-f", "ctxrot", "--tokenizer", "chars")
    record = json.loads(result.stdout)
    assert (record["session"]["id"], len(record["lm_calls"])) == ("goes-on", 2)
