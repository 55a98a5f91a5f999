"""Replaying an agent's own settings."""

import json
import tomllib

import pytest

from ctxrot_pipeline.config import ReplaySettings
from ctxrot_pipeline.core.errors import UsageError
from ctxrot_pipeline.policies.levers import WhatIf, agents, own_loop, what_if
from tests.builders import agents_run, assistant, lm_call, native, user
from tests.stages.analyse.test_trouble import does, says, turn
from tests.stages.replay.test_replay import PRICES
from tests.support import cli, write_jsonl
from tests.traces.formats.test_claude_code import reply, said, side


@pytest.fixture
def replayed(run):
    def of_first(text, *records):
        replay = ReplaySettings(policies=("cap-outputs",), what_if=(text,))
        out = run(*records, models=PRICES, replay=replay)
        key = out.sessions.filter(session_id="s1")["session_key"].item()
        recorded, new = (
            out.replays.filter(session_key=key, policy=name) for name in ("recorded", text)
        )
        assert recorded["cost_usd"].item() - new["saved_usd"].item() == pytest.approx(
            new["cost_usd"].item()
        )
        return new.row(0, named=True)

    return of_first


@pytest.mark.parametrize(
    ("recorded", "asked"), [(None, 25_000), (20_000, 35_000), (20_000, 90_000)]
)
def test_a_new_threshold_replaces_the_recorded_compactions(recorded, asked, replayed):
    truth = agents_run("codex", 40, limit=asked)["lm_calls"]
    row = replayed(
        f"model_auto_compact_token_limit={asked}",
        agents_run("codex", 40, limit=recorded),
        agents_run("codex", 30, limit=30_000, id="shows-the-sizes"),
    )
    assert row["context_tokens"] == sum(each["prompt_tokens"] for each in truth)
    compactions = sum("after_compaction" in each for each in truth)
    assert (row["compactions"], row["summary_calls"]) == (compactions, compactions)


def test_a_compaction_costs_its_summary_a_cold_cache_and_rereading_at_stated_sizes(replayed):
    # Contexts of 10,000, 40,004 and 70,008. The third becomes 10,000 + 3,000 + 4,000.
    row = replayed("model_auto_compact_token_limit=50000", agents_run("codex", 3, 30_000))
    assert (row["summary_tokens"], row["context_tokens"]) == (72_008, 50_004 + 3 * 17_000)
    was = 40_004 * 0.1 + 30_004 * 1.25
    now = (70_008 + 2_000 * 5) + 17_000 * 1.25 + 2 * 17_000 * 0.1
    assert row["saved_usd"] == pytest.approx((was - now) / 1e6)


def test_a_setting_that_nothing_reaches_changes_nothing(replayed):
    for text in (
        "CLAUDE_CODE_AUTO_COMPACT_WINDOW=100000",
        "MAX_MCP_OUTPUT_TOKENS=1",
        "promptCacheTtl=5m",
    ):
        row = replayed(text, agents_run("claude-code", pauses={5: 20}))
        assert (row["saved_tokens"], row["saved_usd"]) == (0, 0)


def test_caps_cut_as_each_agent_does(replayed):
    # The first result is read by two calls, and the second by one.
    cut = replayed("tool_output_token_limit=500", agents_run("codex", 3, 5_000))
    assert cut["saved_tokens"] == pytest.approx(3 * (20_000 - 2_206) / 4, abs=1)
    moved = replayed("BASH_MAX_OUTPUT_LENGTH=10000", agents_run("claude-code", 2, 5_000))
    # A preview is left, and three times in ten the agent fetches the rest.
    assert moved["context_tokens"] == pytest.approx(10_000 + 1.3 * (10_004 + 575), abs=1)


def test_the_longer_cache_spares_a_rewrite_and_costs_more_to_write(run):
    replay = ReplaySettings(what_if=("promptCacheTtl=1h",))
    out = run(agents_run("claude-code", 3, pauses={2: 20, 3: 90}), replay=replay)
    saved = 10_000 * (3.75 - 0.3) - (10_000 + 1_004 + 12_008) * (6 - 3.75)
    assert out.replays.filter(policy="promptCacheTtl=1h")["saved_usd"].item() == pytest.approx(
        saved / 1e6
    )


def test_trimming_the_standing_context_and_compacting_before_a_pause(replayed):
    assert replayed("standing_tokens=7000", agents_run("claude-code", 5))["saved_tokens"] == 15_000
    session = agents_run("claude-code", 20, 10_000, pauses={3: 90, 15: 90, 19: 20})
    row = replayed("compact_before_pause=60", session)
    assert (row["compactions"], row["peak_context_tokens"]) == (1, 10_000 + 13 * 10_004)
    # Without the user's turn, the pause was a long command.
    del session["lm_calls"][14]["inputs"]
    assert replayed("compact_before_pause=60", session)["compactions"] == 0


@pytest.mark.parametrize(("later", "saves"), [("def", True), ("dea", False)])
def test_a_task_is_unrelated_only_if_it_shares_no_file(later, saves, replayed):
    def reading(names):
        return [line for name in names for line in does("Read", "text", file_path=name)]

    lines = turn("One.", reading("abc"), says("So.")) + turn("Two.", reading(later))
    for number, line in enumerate(each for each in lines if each["type"] == "assistant"):
        line["message"]["usage"]["cache_read_input_tokens"] = 1000 * (number + 1)
    assert replayed("clear_between_tasks=true", *lines)["saved_tokens"] == 3 * 3000 * saves


def test_switching_the_cache_on(replayed):
    session = agents_run("react", 3)
    for row in session["lm_calls"]:
        row |= {"cache_read_tokens": 0, "cache_write_tokens": 0}
    now = 12_008 * 1.25 + (10_000 + 11_004) * 0.1
    assert replayed("prompt_caching=true", session)["saved_usd"] == pytest.approx(
        (33_012 - now) / 1e6
    )


def test_a_trace_without_cache_counts_is_not_told_to_cache(run):
    session = agents_run("react", 8)
    for row in session["lm_calls"]:
        row["known_counts"] = ["output_tokens"]
    assert "prompt_caching" not in [each["setting"] for each in run(session).summary["advice"]]


def test_a_row_counts_the_other_agents_compactions_as_recorded(run):
    replay = ReplaySettings(policies=("mask",), what_if=("MAX_MCP_OUTPUT_TOKENS=1",))
    out = run(
        agents_run("codex", 30, limit=30_000), agents_run("claude-code", id="b"), replay=replay
    )
    assert [each["compactions"] for each in out.summary["replay"]["policies"]] == [1, 1, 1]


def test_fewer_demos(replayed, run):
    demos = [m for n in range(4) for m in (user(f"{n}" * 400), assistant(f"{n}" * 400))]
    prompt = [{"role": "system", "content": "x" * 400}, *demos, user("y" * 400)]
    session = native(lm_call("So.", 1000, prompt=prompt))
    assert replayed("max_demos=1", session)["saved_tokens"] == 600
    assert run().spend.filter(part="demos")["tokens"].item() == 800


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("window=5", "names no setting that can be replayed. The choices are: for claude-code, "),
        ("tool_output_token_limit", "takes a whole number from 1"),
        ("tool_output_token_limit=0.5", "takes a whole number from 1"),
        ("model.compressionThreshold=nan", "takes a number from 0.001 to 1.0"),
        ("promptCacheTtl=2h", "takes 5m or 1h"),
        ("promptCacheTtl=1h", "of which the input has no session. The choices are: for codex, "),
    ],
)
def test_a_wrong_what_if_gets_the_choices(text, words, traces, tmp_path):
    write_jsonl(traces / "a.jsonl", [agents_run("codex", 2)])
    result = cli(
        "replay", "-i", traces, "-o", tmp_path / "o", "--tokenizer", "chars", "--what-if", text
    )
    assert (result.exit_code, words in " ".join(result.stderr.split())) == (2, True)


@pytest.mark.parametrize("agent", [*agents().values(), own_loop()])
def test_every_advised_value_is_allowed_and_its_snippet_is_well_formed(agent):
    for lever in agent.levers:
        for change in (WhatIf(lever, value) for value in lever.values):
            assert what_if(change.text, agent) == change
            snippet = change.filled(lever.snippet)
            if ".json" in lever.where:
                json.loads(snippet)
            elif ".toml" in lever.where:
                assert tomllib.loads(snippet) == {lever.setting: change.value}
        is_sourced = bool(lever.source and (lever.since or lever.checked))
        assert is_sourced != (lever.effect in ("pause", "tasks"))


@pytest.mark.parametrize(
    ("setting", "saved_usd"),
    # Opus 4.6 takes $5, $0.50 and $25 for fresh, cached and written tokens; Haiku 4.5 a fifth.
    [("model", 0.8 * (1650 + 4 * 138.5) / 1e6), ("sub_agent_model", 0.8 * (150 + 2 * 138.5) / 1e6)],
)
def test_the_same_calls_can_be_priced_on_another_model(setting, saved_usd, run):
    inner = side([said("Look."), reply("m2", context=100), reply("m3", context=200)])
    lines = [said("Go."), reply("m1"), *inner, reply("m4", context=2000)]
    text = f"{setting}=claude-haiku-4-5"
    out = run(*lines, replay=ReplaySettings(what_if=(text,)))
    assert out.replays.filter(policy=text)["saved_usd"].item() == pytest.approx(saved_usd)
    assert out.summary["advice"] == []
    with pytest.raises(UsageError, match="names a model without a price"):
        run(replay=ReplaySettings(what_if=(f"{setting}=no-such-model",)))


def test_policies_are_replayed_for_a_ready_made_agent_only_when_asked_for(run):
    sessions = (agents_run("codex", 5), agents_run("own", 5, id="s2"))

    def replayed_ids(**replay):
        out = run(*sessions, replay=ReplaySettings(**replay))
        return set(out.replays.join(out.sessions, on="session_key")["session_id"])

    assert replayed_ids() == {"s2"}
    assert replayed_ids(every_agent=True) == replayed_ids(policies=("mask",)) == {"s1", "s2"}


def test_a_model_that_bills_cache_writes_is_paid_for_them(run):
    lines = [said("Go."), reply("m1", model="gpt-5"), reply("m2", context=2000, model="gpt-5")]
    out = run(*lines, replay=ReplaySettings(what_if=(text := "model=claude-haiku-4-5",)))
    # Six tokens are written at $1.25, 2,994 are read at $0.10, and ten are output at $5.
    cost = out.replays.filter(policy=text)["cost_usd"].item()
    assert cost == pytest.approx((6 * 1.25 + 2994 * 0.1 + 10 * 5) / 1e6)
