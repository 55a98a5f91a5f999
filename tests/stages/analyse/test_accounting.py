"""Each way in which tools of this kind have been seen to get a total wrong."""

import gzip
import json
from datetime import date

import pytest

from ctxrot_pipeline.config import ModelSettings, RunConfig
from ctxrot_pipeline.stages.read.parts import PartReader
from ctxrot_pipeline.stages.read.plan import WholeFile
from tests.builders import assistant, lm_call, native, record, simple, step, tool_result, user
from tests.support import FIXTURES, Output, cli, write_jsonl
from tests.traces.formats.test_claude_code import reply

pytestmark = pytest.mark.figures_only

SONNET, OPUS = "claude-sonnet-4-5", "claude-opus-4-6"


def call(model, timestamp="2026-04-01T00:00:00Z", **usage):
    usage = {"input_tokens": 0, "output_tokens": 0, **usage}
    return assistant("text", model=model, usage=usage, timestamp=timestamp)


def chat(*replies, **fields):
    return {"messages": list(replies), **fields}


def test_one_message_id_on_three_lines(run):
    for lines in (
        [reply("m", output=n) for n in (9, 9, 159)],
        [chat(*({**call(OPUS, input_tokens=5, output_tokens=n), "id": "m"} for n in (9, 9, 159)))],
    ):
        assert run(*lines).column("output_tokens") == [159]


def test_inclusive_input_is_the_context(run):
    counts = {"cache_read_tokens": 128_955, "cache_write_tokens": 1253, "model": SONNET}
    out = run(native(lm_call("a", 130_213, 0, **counts)))
    assert out.totals["context_tokens"] == 130_213
    assert out.totals["cost_usd"] == pytest.approx((5 * 3 + 128_955 * 0.3 + 1253 * 3.75) / 1e6)


def test_exclusive_input_is_added_to_the_cache_and_billed(run):
    out = run(chat(call(SONNET, input_tokens=19, cache_read_input_tokens=39_000)))
    assert out.totals["context_tokens"] == 39_019
    assert out.totals["cost_usd"] == pytest.approx((19 * 3 + 39_000 * 0.3) / 1e6)


def test_each_call_has_its_own_models_price_at_its_own_date(run):
    # o3 went from $10 to $2 on 10 June 2025.
    days = (("o3", "2025-06-01"), ("o3", "2025-07-01"), (SONNET, "2025-10-01"))
    out = run(chat(*(call(model, day, input_tokens=100_000) for model, day in days)))
    assert out.column("cost_usd") == pytest.approx([1.0, 0.2, 0.3])


@pytest.mark.parametrize(("usual", "primary"), [(SONNET, OPUS), ("in-house", "in-house")])
def test_a_sessions_model_is_its_dearest_if_all_have_a_price(run, usual, primary):
    calls = (call(model, input_tokens=n) for model, n in [(usual, 9), (usual, 9), (OPUS, 9000)])
    assert run(chat(*calls)).session["model"] == primary


def test_a_write_to_the_one_hour_cache(run):
    written = {"cache_creation_input_tokens": 100_000}
    lifetimes = {"ephemeral_1h_input_tokens": 100_000}
    out = run(chat(call(OPUS, **written, cache_creation=lifetimes), call(OPUS, **written)))
    assert out.column("cost_usd") == pytest.approx([1.0, 0.625])


def test_the_long_context_rate_covers_cache_writes_too(run):
    sizes = (200_000, 200_001)
    out = run(chat(*(call(SONNET, cache_creation_input_tokens=size) for size in sizes)))
    assert out.column("cost_usd") == pytest.approx([200_000 * 3.75e-6, 200_001 * 7.5e-6])


def test_a_service_tier_has_its_own_price(run):
    tiers = ("standard", "batch")
    out = run(
        chat(*(call(OPUS, "2026-11-01", input_tokens=100_000, service_tier=tier) for tier in tiers))
    )
    assert out.column("cost_usd") == pytest.approx([0.5, 0.25])


@pytest.mark.whole_run
@pytest.mark.parametrize(
    "model", ["claude-opus-9-9", "acme/secret-1", "ollama/gpt-4o-mini", "deepseek-r1:14b", None]
)
def test_an_unlisted_model_is_unpriced(run, model):
    out = run(chat(call(model, input_tokens=100, cost=0)))
    assert (out.totals["cost_usd"], out.totals["unpriced_calls"]) == (None, 1)
    assert "| Unpriced | 1 | 100% |" in out.markdown


def test_a_dspy_cache_hit_is_free_and_stays_on_the_curve(run):
    out = run(native(lm_call("a", 500, cost=0.5), lm_call("a", 500, cost=0.5, cache_hit=1)))
    assert out.steps.select("context_tokens", "cost_usd").rows() == [(500, 0.5), (500, 0.0)]


@pytest.mark.parametrize("settings", [{}, {"context_window": 200_000}])
def test_a_context_larger_than_its_window_never_shows_over_100_percent(run, settings):
    out = run(chat(call(SONNET, input_tokens=1000), call(SONNET, input_tokens=219_313)), **settings)
    windows = out.steps.select("context_window", "window_source", "window_fill")
    assert windows.rows() == [(219_313, "outgrown", None)] * 2


def test_a_lone_surrogate_in_a_tool_result_is_replaced(run):
    out = run(chat(assistant(None, ("c", "cat", {})), tool_result("c", "cut \ud83d")))
    assert out.tool_calls["output_characters"].to_list() == [5]


def test_a_jsonl_file_is_streamed(traces):
    path = traces / "a.jsonl.gz"
    data = gzip.compress(
        "".join(json.dumps(simple(f"s{n}")) + "\n" for n in range(20_000)).encode()
    )
    path.write_bytes(data[:-9])
    reader = PartReader(RunConfig())
    sessions = reader.sessions(WholeFile(path))
    # The damage at the end is met only after the sessions before it have been handed on.
    assert (next(sessions).session_id, reader.problems) == ("s0", [])
    assert sum(1 for _ in sessions) > 19_000
    assert len(reader.problems) == 1


@pytest.mark.parametrize(("zone", "day"), [("America/Los_Angeles", 24), ("utc", 25)])
def test_the_time_zone_sets_the_day(traces, tmp_path, zone, day):
    write_jsonl(traces / "a.jsonl", [chat(call(SONNET, "2026-01-25T04:08:00Z", input_tokens=5))])
    only_that_day = ("--since", f"2026-01-{day}", "--until", f"2026-01-{day}")
    cli(
        "run",
        "-i",
        traces,
        "-o",
        tmp_path / "out",
        "--tokenizer",
        "chars",
        "--timezone",
        zone,
        *only_that_day,
    )
    out = Output(tmp_path / "out")
    assert out.column("day") == [date(2026, 1, day)]
    assert [each["day"] for each in out.summary["days"]] == [f"2026-01-{day}"]
    assert f"| 2026-01-{day} | 1 |" in out.markdown


@pytest.mark.whole_run
def test_cost_per_turn_and_per_hour(run):
    session = native(lm_call(cost=1.0), lm_call(cost=2.0), lm_call(model="unlisted"))
    session["session"]["ended_at"] = "2026-03-02T10:30:00+00:00"
    out = run(session)
    for figures in (out.totals, out.session):
        assert (figures["cost_per_turn_usd"], figures["cost_per_hour_usd"]) == (1.5, 6.0)
    assert "$1.50 per turn" in out.html


def test_the_config_file_prices_private_and_local_models(traces, tmp_path):
    usage = {"input_tokens": 1000, "cache_read_input_tokens": 9000, "output_tokens": 100}
    models = ("in-house/helpdesk-v3", "ollama/qwen3", "openai/gpt-4.1")
    write_jsonl(traces / "a.jsonl", [chat(*(call(model, **usage) for model in models))])
    options = ("-i", traces, "-o", tmp_path / "out", "--tokenizer", "chars")
    options += ("--config", FIXTURES / "config-1.toml")
    assert cli("run", *options).exit_code == 0
    out = Output(tmp_path / "out")
    assert out.column("cost_usd") == pytest.approx([0.00075, 0, 0.0073])
    assert out.column("context_window") == [32_000, None, 100_000]
    assert out.summary["timezone"] == "Europe/Paris"
    cli("run", *options, "--context-window", 20_000)
    assert Output(tmp_path / "out").column("window_fill") == [0.5] * 3


def test_a_bedrock_id_has_bedrocks_price(run):
    out = run(chat(call("us.anthropic.claude-sonnet-4-5-20250929-v1:0", input_tokens=100_000)))
    assert out.totals["cost_usd"] == pytest.approx(0.33)


def test_prices_and_windows_are_looked_up_apart_and_unused_tables_are_named(run):
    models = {
        "claude-*": ModelSettings(input=1, output=1),
        SONNET: ModelSettings(context_window=5000),
        "typo": ModelSettings(context_window=1),
    }
    out = run(chat(call(SONNET, input_tokens=1000)), models=models)
    assert out.steps.select("cost_usd", "context_window").row(0) == pytest.approx((0.001, 5000))
    assert out.found("warning", "pointer", "code") == [("/models/typo", "unused_setting")]


def test_a_call_that_needs_a_missing_cache_rate_is_unpriced_and_the_rate_is_asked_for(run):
    plain = call(SONNET, input_tokens=1000)
    reads = call(SONNET, input_tokens=1000, cache_read_input_tokens=9000)
    writes = call(SONNET, input_tokens=1000, cache_creation_input_tokens=9000)

    def costs(**rates):
        out = run(chat(plain, reads, writes), models={SONNET: ModelSettings(output=0, **rates)})
        return out.column("cost_usd"), [text for (text,) in out.found("warning", "message")]

    priced, (warning,) = costs(input=1)
    assert priced == [0.001, None, None]
    assert "Add cache_read, cache_write" in warning
    assert costs(input=1, cache_read=0.5)[0] == [0.001, 0.0055, None]
    assert costs(input=1, cache_read=0.5, cache_write=2) == ([0.001, 0.0055, 0.019], [])
    assert costs(input=0) == ([0, 0, 0], [])


def test_a_configured_price_replaces_the_catalogues_but_not_a_recorded_cost(run):
    models = {"gpt-4o-mini": ModelSettings(input=1000, output=0)}
    out = run(native(lm_call(), lm_call(cost=7.0)), models=models)
    assert out.column("cost_usd") == pytest.approx([0.1, 7.0])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("timezone = ", "line 1"),
        ('timzone = "UTC"', "'timzone' (did you mean timezone?)"),
        ('timezone = "Mars/Olympus"', "time zone 'Mars/Olympus' is unknown"),
        ("format_version = 2", "needs a later release"),
        ("[limits]\nrecord_mb = -1", "record_mb"),
        ("[models.gpt-4.1]\ninput = 1", "put the model's name in quotes"),
        ("[models.a]\ninput = 1", "both an input and an output price"),
        ('[models.a]\ninput = "1"\noutput = 1', "models.a.input must be a number"),
    ],
)
def test_a_bad_config_file_gets_one_sentence(traces, tmp_path, text, words):
    (tmp_path / "c.toml").write_text(text + "\n")
    write_jsonl(traces / "a.jsonl", [record(step("a"))])
    result = cli("run", "-i", traces, "-o", tmp_path / "out", "--config", tmp_path / "c.toml")
    (line,) = result.stderr.splitlines()
    assert (result.exit_code, words in line) == (2, True), line


def test_an_anthropic_message_list_has_its_system_prompt_beside_it(run):
    asked = assistant([{"type": "tool_use", "id": "c", "name": "ls", "input": {}}])
    answered = user(
        [{"type": "tool_result", "tool_use_id": "c", "content": "no", "is_error": True}]
    )
    out = run(chat(user("abcd"), asked, answered, system=[{"type": "text", "text": "x" * 40}]))
    assert out.column("context_tokens") == [11]
    assert out.tool_calls.select("tool_name", "error").rows() == [("ls", True)]
