"""`usage`, `query`, `run --json` and the skill."""

import csv
import io
import json
import re
import shlex

import pytest

from ctxrot_pipeline.core.tables import DECLARED
from ctxrot_pipeline.views.numbers import abbreviated, dollars
from ctxrot_pipeline.views.terminal.sql import EXAMPLES
from tests.builders import HOSTILE, agents_run, lm_call, native, record, simple, step
from tests.support import SAMPLES, Output, cli, cli_process, write_jsonl
from tests.traces.formats.test_claude_code import reply, result as tool_result, said, use

CHARS = ("--tokenizer", "chars")
OF_SAMPLES = ("-i", SAMPLES, *CHARS)


def usage(*options):
    return json.loads(cli("usage", "--json", *options).stdout)


def query(sql):
    return json.loads(cli("query", "--json", sql, *OF_SAMPLES).stdout)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("usage") / "out"
    printed = cli("run", *OF_SAMPLES, "-o", folder, "--json").stdout
    assert json.loads(printed) == Output(folder).summary
    return Output(folder)


@pytest.mark.parametrize("by", ["day", "week", "month", "model", "agent", "project", "session"])
def test_the_rows_add_up_to_the_totals_of_the_report_and_fit_80_columns(by, report):
    found = usage(*OF_SAMPLES, "--by", by)
    for name in ("calls", "context_tokens", "output_tokens", "cost_usd", "wasted_usd"):
        assert found["totals"][name] == pytest.approx(report.totals[name])
        assert sum(row[name] or 0 for row in found["rows"]) == pytest.approx(report.totals[name])
    screen = cli("usage", *OF_SAMPLES, "--by", by).stdout
    assert max(map(len, screen.splitlines())) <= 80
    assert "API prices" in screen


def test_the_last_digits_do_not_depend_on_the_order_of_the_cache(tmp_path):
    folders = sorted(each for each in SAMPLES.iterdir() if each.is_dir())
    for count in range(1, len(folders), 3):
        usage(*CHARS, "--cache", tmp_path / "grown", *(f"-i{each}" for each in folders[-count:]))
    every_folder = (*CHARS, "--by", "agent", *(f"-i{each}" for each in folders))
    grown = usage(*every_folder, "--cache", tmp_path / "grown")
    assert grown == usage(*every_folder, "--cache", tmp_path / "fresh")


def test_the_last_digits_do_not_depend_on_how_threads_share_the_waste(traces):
    sizes = [6_000 + 7 * number for number in range(12)]
    runs = [agents_run("codex", 120, size, id=f"s{size}", limit=190_000) for size in sizes]
    write_jsonl(traces / "a.jsonl", runs)
    command = ("query", "--json", "SELECT wasted_usd FROM steps", "-i", traces, *CHARS)
    first, second = (
        json.loads(cli_process(*command, "--cache", traces.parent / name).stdout) for name in "ab"
    )
    assert any(row["wasted_usd"] for row in first)
    assert first == second


def test_a_call_counts_on_its_own_day_and_periods_come_oldest_first(traces):
    # A Sunday night, and the Monday after it. The pause lets the cache expire.
    night = agents_run("codex", 4, pauses={3: 120}, started_at="2026-05-31T23:00:00+00:00")
    write_jsonl(traces / "a.jsonl", [night])

    def calls(*options):
        return [(r["key"], r["calls"]) for r in usage("-i", traces, *CHARS, *options)["rows"]]

    assert calls() == [("2026-05-31", 2), ("2026-06-01", 2)]
    assert calls("--by", "week") == [("2026-05-25", 2), ("2026-06-01", 2)]
    assert calls("--by", "month", "--limit", 1) == [("2026-06", 2)]
    assert calls("--timezone", "Europe/Paris") == [("2026-06-01", 4)]
    assert calls("--since", "2026-06-01") == [("2026-06-01", 2)]
    assert [row["wasted_usd"] > 0 for row in usage("-i", traces, *CHARS)["rows"]] == [False, True]
    assert "No call" in cli("usage", "-i", traces, *CHARS, "--agent", "pi").stdout
    assert calls("--agent", "pi") == []


def test_an_answer_is_given_again_without_loading_until_anything_changes(
    traces, tmp_path, monkeypatch
):
    write_jsonl(traces / "a.jsonl", [native(lm_call("a", 1_000_000, 0))])
    (traces / "b.jsonl").write_text('{"broken\n')
    options = ("-i", traces, *CHARS)
    first = cli("usage", *options)
    with monkeypatch.context() as patch:
        patch.setattr("ctxrot_pipeline.loading.load", None)
        again = cli("usage", *options)
    assert (again.stdout, again.stderr) == (first.stdout, first.stderr)
    assert "1 error" in again.stderr
    (traces / "c.jsonl").symlink_to(tmp_path / "gone")
    assert "2 errors" in cli("usage", *options).stderr
    write_jsonl(traces / "a.jsonl", [native(lm_call("a", 2_000_000, 0))])
    assert usage(*options)["totals"]["cost_usd"] == pytest.approx(0.3)
    (config := tmp_path / "prices.toml").write_text('[models."*"]\ninput = 1\noutput = 1\n')
    assert usage(*options, "--config", config)["totals"]["cost_usd"] == pytest.approx(2)


def test_an_unpriced_model_costs_null_and_its_name_is_no_formula(traces):
    write_jsonl(traces / "a.jsonl", [native(lm_call("a", model=HOSTILE[3]))])
    options = ("-i", traces, *CHARS, "--by", "model")
    (row,) = usage(*options)["rows"]
    assert (row["cost_usd"], row["wasted_usd"], row["unpriced_calls"]) == (None, None, 1)
    (line,) = csv.DictReader(io.StringIO(cli("usage", *options, "--csv").stdout))
    assert line["key"] == f"'{HOSTILE[3]}"


@pytest.mark.parametrize(
    ("first_day", "options", "warns"),
    [
        ("2026-03-02", (), True),
        ("2026-03-02", ("--since", "2026-03-20"), False),
        ("2026-03-25", (), False),
        ("2026-01-02", (), False),
    ],
)
def test_a_history_of_just_thirty_days_was_probably_cleaned_up(first_day, options, warns, traces):
    for day in (first_day, "2026-03-31"):
        extra = {"session": day, "timestamp": f"{day}T10:00:00Z"}
        write_jsonl(traces / f"{day}.jsonl", [said("Go.", **extra), reply(day, **extra)])
    assert ("--keep" in cli("usage", "-i", traces, *CHARS, *options).stdout) == warns


def test_counts_are_shortened_without_a_thousand_of_one_unit():
    counts = (950, 12_345, 999_700, 1_652_344_799)
    assert list(map(abbreviated, counts)) == ["950", "12.3k", "1M", "1.65B"]


@pytest.mark.parametrize("table", DECLARED)
def test_every_table_can_be_asked_and_has_the_rows_of_the_report(table, report):
    assert query(f"SELECT count(*) AS n FROM {table}") == [{"n": getattr(report, table).height}]
    assert table in cli("query").stdout
    assert {row["column"] for row in query(table)} >= set(getattr(report, table).columns)


@pytest.mark.parametrize("sql", EXAMPLES.values())
def test_every_example_has_an_answer(sql):
    assert query(sql)


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        ("SELECT cost FROM sessions", "no column 'cost' in sessions. Did you mean 'cost_usd'?"),
        ("SELECT s.modle FROM steps s", "Did you mean 'model'?"),
        ("SELECT * FROM sesions", "no table 'sesions'. Did you mean 'sessions'?"),
        ("SELEC 1", "The query can't be run: sql parser error"),
        ("SELECT model + 1 FROM steps", "The query can't be run: arithmetic"),
    ],
)
def test_a_mistake_gets_one_sentence_with_the_nearest_name(sql, words):
    result = cli("query", sql, *OF_SAMPLES)
    assert (result.exit_code, len(result.stderr.splitlines())) == (2, 1)
    assert words in result.stderr


def test_every_command_that_the_skill_teaches_works(report):
    text = cli("skill").stdout
    assert text.startswith("---\nname: ctxrot\ndescription: ")
    examples = {
        "DATE": f"{report.sessions['started_at'].max():%Y-%m-%d}",
        "ID": report.sessions["session_key"][0],
        "NAME": "*",
        "SELECT ... LIMIT 20": "SELECT 1",
    }
    commands = re.findall(r"`ctxrot-pipeline ([^`]+--json[^`]*)`", text)
    assert {each.split()[0] for each in commands} == {"usage", "analyze", "lessons", "query"}
    for command in commands:
        result = cli(*(examples.get(word, word) for word in shlex.split(command)), *OF_SAMPLES)
        assert json.loads(result.stdout)
        assert len(result.stdout) < 8000


@pytest.mark.parametrize("command", [["lessons"], ["usage"], ["query", "SELECT * FROM tools"]])
def test_an_empty_answer_says_when_the_filters_are_why(command):
    result = cli(*command, "--json", "--project", "no-such-project", *OF_SAMPLES)
    assert "The filters leave none of the" in result.stderr


def test_json_says_when_it_holds_only_some_rows():
    assert "only the latest 2 of" in cli("usage", "--json", "--limit", "2", *OF_SAMPLES).stderr
    assert "only the" not in cli("usage", "--json", *OF_SAMPLES).stderr


@pytest.mark.parametrize(
    "name", ["read_csv", "READ_JSON ", '"read_parquet"', "'read_csv'", "read_ipc/**/", "read_csv.x"]
)
def test_a_query_opens_no_file(name, tmp_path):
    (path := tmp_path / "own.csv").write_text("key\nnot-to-be-shown\n")
    result = cli("query", f"SELECT * FROM {name}('{path}')", *OF_SAMPLES)
    assert (result.exit_code, result.stdout) == (2, "")
    assert "reads only the tables" in result.stderr


def test_a_tool_may_be_named_like_a_table_function_and_the_tables_can_be_shown():
    assert query("SELECT * FROM tools WHERE tool_name IN ('read_csv', 'read_json')") == []
    assert [row["table"] for row in query("SHOW TABLES;")] == list(DECLARED)


def test_waste_counts_on_the_day_of_the_calls_that_paid_for_it(traces, report, run):
    big = tool_result("t1", "a long line of output\n" * 8000)
    lines = [said("Go."), reply("m1", use("t1")), big, reply("m2", context=60_000)]
    lines = [each | {"timestamp": "2026-02-09T23:59:59Z"} for each in lines]
    next_day = [reply(f"n{n}", f"Part {n}.", context=60_000) for n in range(9)]
    lines += [each | {"timestamp": "2026-02-10T00:00:01Z"} for each in next_day]
    write_jsonl(traces / "s1.jsonl", lines)
    first, second = usage("-i", traces, *CHARS)["rows"]
    assert second["wasted_tokens"] == pytest.approx(9 * first["wasted_tokens"], abs=10)
    assert all(0 < row["wasted_usd"] < row["cost_usd"] for row in (first, second))
    assert report.steps["wasted_tokens"].sum() == report.totals["wasted_tokens"]
    by_day = run().markdown.partition("| Day |")[2]
    for day in (first, second):
        cells = by_day.partition(day["key"])[2].split(" | ")
        assert cells[3:5] == [dollars(day["cost_usd"]), dollars(day["wasted_usd"])]


def test_a_days_cost_is_marked_as_a_floor_in_the_report_too(traces, run):
    lines = [said("Go."), reply("m1", "word " * 400, output=2)]
    write_jsonl(
        traces / "s.jsonl", [each | {"timestamp": "2026-02-09T10:00:00Z"} for each in lines]
    )
    cells = run().markdown.partition("| 2026-02-09")[2].split(" | ")
    assert cells[3].startswith("≥ $")


def test_output_that_is_a_floor_is_marked_and_rounded_down_as_in_the_report(traces, run):
    replies = [reply("m1", "word " * 400, output=2), reply("m2", "Done.", output=857_918)]
    write_jsonl(traces / "s.jsonl", [said("Go."), *replies])
    assert "At least 857,000" in run().markdown
    assert re.search(r"Total .* ≥ 857k +≥ \$", cli("usage", "-i", traces, *CHARS).stdout)


def test_a_runs_spend_is_marked_as_a_floor_wherever_it_is_shown(traces, tmp_path, chat):
    out = tmp_path / "out"
    for day in (1, 9):
        lines = [said("Go."), reply(f"m{day}", "word " * 400, output=2)]
        of_the_day = {"timestamp": f"2026-02-0{day}T10:00:00Z", "sessionId": f"s{day}"}
        lines = [each | of_the_day | {"uuid": f"{day}-{n}"} for n, each in enumerate(lines)]
        write_jsonl(traces / f"s{day}.jsonl", lines)
        cli("run", "-i", traces, *CHARS, "-o", out, "--notify", chat.url)
    assert Output(out).summary["totals"]["floor_calls"] == 2
    assert Output(out).markdown.partition("By run")[2].partition("\n## ")[0].count("≥ $") == 2
    assert "Spend: ≥ $" in chat.messages[-1]
    assert re.search(r"Total spend +≥ \$\S+ +≥ \$", cli("compare", out).stdout)


def test_sessions_that_made_no_call_are_counted_below_the_table(traces):
    write_jsonl(
        traces / "a.jsonl", [simple("busy"), record(step("Hello?", role="user"), id="idle")]
    )
    # The second answer is the remembered one.
    for _ in range(2):
        assert "1 more session made no call." in cli("usage", "-i", traces, *CHARS).stdout


def test_tokens_that_no_provider_counted_are_marked(traces):
    chat = [{"role": "user", "content": "Hello " * 200}, {"role": "assistant", "content": "Hi."}]
    write_jsonl(traces / "chat.jsonl", [{"messages": chat}])
    assert usage("-i", traces, *CHARS)["totals"]["estimated_calls"] == 1
    assert re.search(r"Total +1 +~\d", cli("usage", "-i", traces, *CHARS).stdout)
