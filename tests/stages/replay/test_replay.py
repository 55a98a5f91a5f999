"""Replaying policies: tokens, dollars under the prompt cache, risk and advice."""

import json

import polars as pl
import pytest

import ctxrot_pipeline
from ctxrot_pipeline import ContextManager
from ctxrot_pipeline.config import ModelSettings, PolicyChoice, ReplaySettings
from ctxrot_pipeline.live.texts import size_of
from ctxrot_pipeline.policies import notices
from examples.managed_agent import ModelError, run_agent
from tests.builders import assistant, call, lm_call, native, tool_result, user, worked
from tests.support import ROOT, SAMPLES, cli, run_fleet, write_jsonl

PRICES = {"*": ModelSettings(input=1, output=5, cache_read=0.1, cache_write=1.25)}
# What is left of a masked result, at four characters a token.
NOTICE = len(notices.CLEARED) / 4
# It changes nothing, but counts as an edit, so every call is priced again.
EMPTY_NOTE = {
    "id": "a",
    "on": "turn_start",
    "condition": {"type": "always"},
    "action": {"type": "inject_message", "message": "", "role": "user"},
}


def only(name, **settings):
    return ReplaySettings(policies=(PolicyChoice(name, {"name": name, **settings}),))


def of(out, policy):
    return out.replays.row(by_predicate=pl.col("policy") == policy, named=True)


def long_run(steps=100, tokens=1000, **extra):
    """Each call reads the one before from the cache and writes the rest to it."""
    session = worked(
        *(call("look", {"n": 1000 + n}, "x" * 4 * tokens) for n in range(steps)), **extra
    )
    for row in session["lm_calls"]:
        row["cache_write_tokens"] = row["prompt_tokens"] - row["cache_read_tokens"]
    return session


def test_masking_at_every_step_cuts_tokens_and_raises_cost_and_batching_reverses_that(run):
    out = run(long_run(), models=PRICES)
    recorded, each_step, batched = (of(out, name) for name in ("recorded", "mask", "mask-batched"))
    assert each_step["context_tokens"] < batched["context_tokens"] < recorded["context_tokens"] / 2
    assert batched["cost_usd"] < recorded["cost_usd"] < each_step["cost_usd"]
    assert [each["setting"] for each in out.summary["advice"]] == ["mask-batched"]
    assert "advice" not in out.summary["replay"]
    assert out.markdown.count('name = "mask-batched"') == 1
    assert "whether the task would still succeed" in out.markdown


def test_a_masked_call_worked_by_hand(run):
    # Contexts of 1000, 2004 and 3008. The third loses the first result, and the cache from there.
    out = run(long_run(3), models=PRICES, replay=only("mask", keep=1))
    masked = of(out, "mask")
    assert masked["saved_tokens"] == 1000 - NOTICE
    was, now = 2004 * 0.1 + 1004 * 1.25, 1004 * 0.1 + (NOTICE + 1004) * 1.25
    assert masked["saved_usd"] == pytest.approx((was - now) / 1e6)


def test_where_the_cache_was_not_used_editing_is_free(run):
    masked = of(run(long_run(3, cached=False), models=PRICES, replay=only("mask", keep=1)), "mask")
    assert masked["saved_usd"] == pytest.approx((1000 - NOTICE) * 1.25 / 1e6)


def test_a_summary_call_is_paid_for_at_its_own_models_price(run):
    def cost(summary_model):
        prices = {
            "cheap": ModelSettings(0, 0),
            "dear": ModelSettings(100, 1000),
            "*mini": PRICES["*"],
        }
        policy = only(
            "digitorn-summarize", max_tokens=20_000, keep_recent=2, summary_model=summary_model
        )
        return of(run(long_run(14), models=prices, replay=policy), "digitorn-summarize")

    cheap, dear = cost("cheap"), cost("dear")
    assert (dear["compactions"], dear["summary_calls"]) == (1, 1)
    read = dear["summary_tokens"] - 1024
    assert read == 9 * (4 + 125) + len(notices.SUMMARY_REQUEST) // 4
    assert dear["cost_usd"] - cheap["cost_usd"] == pytest.approx((read * 100 + 1024 * 1000) / 1e6)
    assert cost("in-house/unknown")["cost_usd"] is None


def test_a_policy_that_changes_nothing_gives_the_recorded_figures_exactly(tmp_path):
    out = run_fleet(
        SAMPLES, tmp_path, replay=only("digitorn-truncate", max_tokens=10**9, hooks=[EMPTY_NOTE])
    )
    replays = out.replays.drop_nulls("context_tokens").join(
        out.sessions, on="session_key", suffix="_was"
    )
    assert replays.filter(policy="digitorn-truncate").height >= 55
    for name in ("context_tokens", "peak_context_tokens"):
        assert replays[name].equals(replays[f"{name}_was"], check_names=False)
    assert replays["cost_usd"].to_list() == pytest.approx(replays["cost_usd_was"].to_list())
    assert set(replays["saved_usd"].drop_nulls()) == set(replays["saved_tokens"]) == {0}


def test_a_first_call_that_read_the_cache_still_does_under_a_policy(run):
    session = long_run(2, opening=2000)
    session["lm_calls"][0] |= {"cache_read_tokens": 1500, "cache_write_tokens": 500}
    session["lm_calls"][0]["inputs"] = [user("x" * 8000)]
    out = run(session, models=PRICES, replay=only("digitorn-truncate", hooks=[EMPTY_NOTE]))
    assert of(out, "digitorn-truncate")["saved_usd"] == 0


def test_a_recorded_compaction_starts_the_policy_afresh(run):
    session = long_run(6)
    for number, row in enumerate(session["lm_calls"][3:]):
        row |= {
            "prompt_tokens": 1000 + 1004 * number,
            "cache_read_tokens": 0,
            "cache_write_tokens": 0,
        }
    session["lm_calls"][3]["after_compaction"] = True
    masked = of(run(session, replay=only("mask", keep=1)), "mask")
    assert (masked["saved_tokens"], masked["compactions"]) == (2 * (1000 - NOTICE), 1)


def test_prompts_that_are_no_growing_history_and_unknown_windows_are_marked(run):
    drafts = (lm_call(f"Draft {n + 1}", prompt=[user(f"Improve: Draft {n}")]) for n in range(4))
    out = run(native(*drafts))
    assert of(out, "mask")["not_replayable"] == "the prompts are no growing history"
    assert (of(out, "mask")["cost_usd"], of(out, "recorded")["context_tokens"]) == (None, 400)
    session = long_run(9)
    for row in session["lm_calls"]:
        row["model"] = "in-house/unknown"
    assert (
        of(run(session), "digitorn-truncate")["not_replayable"] == "the context window is unknown"
    )
    out = run(session, context_window=6000)
    assert (of(out, "recorded")["overflows"], of(out, "cap-outputs")["overflows"]) == (4, 4)
    # Its ten recent messages don't fit either, so it takes the emergency compaction.
    managed = of(out, "digitorn-truncate")
    assert (managed["overflows"], managed["peak_context_tokens"] < 6000) == (1, True)


def test_the_risk_counts_calls_that_used_what_had_been_removed(run):
    def reusing(policy, result):
        turns = [call("look", {}, result), call("wait", {}, "x" * 99), call("wait", {}, "y" * 99)]
        out = run(worked(*turns, call("book", {"code": "HAT097"}), "done"), replay=policy)
        return out.replays["reusing_calls"][1]

    filler = " ".join(f"row{n:04}" for n in range(200))
    assert [reusing(only("mask", keep=keep), f"HAT097 {filler}") for keep in (2, 3)] == [1, 0]
    capped = only("cap-outputs", max_output_tokens=200)
    assert [
        reusing(capped, text) for text in (f"{filler} HAT097 {filler}", f"{filler} HAT097")
    ] == [1, 0]


def test_the_command_sweeps_and_prints_a_config_that_the_manager_reads(traces, tmp_path):
    write_jsonl(traces / "a.jsonl", [long_run()])
    common = ("replay", "-i", traces, "-o", tmp_path / "out", "--tokenizer", "chars")
    (advice,) = json.loads(cli(*common, "--policy", "mask-batched", "--sweep", "--json").stdout)[
        "advice"
    ]
    (config := tmp_path / "policy.toml").write_text(advice["snippet"])
    assert "keep=3" in advice["setting"]
    assert ContextManager(config).policy.keep == 3
    printed = cli(*common, "--policy", config, "--session", "s1").stdout
    assert "Stop sending old tool results (saves $" in printed
    assert "The policy policy.toml keeps the latest 3" in " ".join(printed.split())
    assert "main    policy.toml" in printed
    assert "configured" in cli(*common, "--config", config).stdout
    assert cli(*common, "--policy", "musk").exit_code == 2


@pytest.fixture(scope="module")
def unlimited():
    return run_agent(200, None, None)


def test_the_example_agent_overflows_without_the_manager():
    with pytest.raises(ModelError, match="maximum context length"):
        run_agent(200, 8000, None)


@pytest.mark.parametrize("name", ["digitorn-summarize", "digitorn-truncate", "baseagent-by-step"])
def test_replaying_an_unlimited_run_predicts_the_managed_one(unlimited, traces, tmp_path, name):
    text = (ROOT / "examples" / "policy.toml").read_text().replace("digitorn-summarize", name)
    if name.startswith("baseagent"):
        text = f"[policy]\nname = '{name}'\ncontext_window = 8000\nexpected_summary_tokens = 200"
    (config := tmp_path / "policy.toml").write_text(text)
    managed = [
        m["usage"]["prompt_tokens"]
        for m in run_agent(200, 8000, str(config))["messages"]
        if "usage" in m
    ]
    assert len(managed) == 200
    write_jsonl(traces / "a.jsonl", [unlimited])
    printed = cli(
        "replay",
        "-i",
        traces,
        "-o",
        tmp_path / "out",
        "--policy",
        config,
        "--json",
        "--tokenizer",
        "chars",
    )
    _, predicted = json.loads(printed.stdout)["policies"]
    assert predicted["context_tokens"] == pytest.approx(sum(managed), rel=0.05)


@pytest.mark.parametrize("requests", [{}, {"keep_requests": 2}])
@pytest.mark.parametrize("name", ["digitorn-truncate", "baseagent"])
def test_the_replay_keeps_the_same_requests_as_the_live_manager(name, requests, run):
    settings = {"context_window": 16_000, "expected_summary_tokens": 100, **requests}
    if name.startswith("digitorn"):
        settings["auto_cooldown_seconds"] = 0
    manager = ContextManager(name, summarize=lambda request: "s" * 400, **settings)
    history, live = [user("hi"), assistant("Hello."), user("Brief. " * 2500)], 2
    for number in range(60):
        live += sum(map(size_of, manager.manage(history))) / 4
        history.append(assistant("On it.", (f"c{number}", "look", {"n": number})))
        history.append(tool_result(f"c{number}", "x" * 4000))
        if number % 10 == 5:
            history.append(user(f"Do not refund order {number}. " * 40))
    out = run({"model": "gpt-4o", "messages": history}, replay=only(name, **settings))
    assert of(out, name)["compactions"] > 2
    assert of(out, name)["context_tokens"] == pytest.approx(live, rel=0.03)


def test_a_cached_system_prompt_stays_cached_under_any_edit(run):
    session = long_run(3, opening=20_000)
    session["lm_calls"][0]["inputs"] = [{"role": "system", "content": "x" * 80_000}]
    for row in session["lm_calls"][1:]:
        row |= {"cache_read_tokens": 20_000, "cache_write_tokens": 0}
    session["lm_calls"][0]["cache_write_tokens"] = 0
    masked = of(run(session, models=PRICES, replay=only("mask", keep=1)), "mask")
    assert masked["saved_usd"] == pytest.approx((1000 - NOTICE) / 1e6)


def test_an_unpriced_summary_model_leaves_the_fleets_cost_unknown(run):
    policy = only("digitorn-summarize", max_tokens=20_000, summary_model="ollama/small")
    summary = run(long_run(40), long_run(2, id="short"), replay=policy).summary
    assert summary["replay"]["policies"][1]["cost_usd"] is None
    assert [each["saved_usd"] for each in summary["advice"]] == [None]


@pytest.mark.parametrize("keep", [1, 12])
def test_anthropic_reads_only_where_an_earlier_request_ended(keep, run):
    session = long_run(keep + 3, opening=2000)
    for row in session["lm_calls"]:
        row["model"] = "claude-sonnet-4-5"
    masked = of(run(session, models=PRICES, replay=only("mask", keep=keep)), "mask")
    # The first masking goes back to the first request's end, and the second finds no end intact.
    before = [2000 + 1004 * n for n in (keep, keep + 1)]
    was = sum(size * 0.1 + 1004 * 1.25 for size in before)
    sizes = [size + 1004 - n * (1000 - NOTICE) for n, size in enumerate(before, start=1)]
    now = sum(2000 * 0.1 + (size - 2000) * 1.25 for size in sizes)
    assert masked["saved_usd"] == pytest.approx((was - now) / 1e6, abs=1e-6)


def test_every_row_of_the_policy_table_is_of_the_same_whole(run):
    unreplayable = native(*(lm_call("a", prompt=[user(f"Question {n}")]) for n in range(4)), id="b")
    recorded, *others = run(long_run(), unreplayable).summary["replay"]["policies"]
    for each in others:
        assert recorded["cost_usd"] - each["saved_usd"] == pytest.approx(each["cost_usd"])
        assert recorded["context_tokens"] - each["saved_tokens"] == each["context_tokens"]


@pytest.mark.parametrize("name", ["digitorn-truncate", "baseagent"])
def test_a_snippet_replays_as_the_figure_beside_it_with_models_of_two_windows(name, run, tmp_path):
    small, large = long_run(150), long_run(150, id="large")
    for row in large["lm_calls"]:
        row["model"] = "claude-sonnet-4-5"
    (item,) = run(small, large, replay=only(name)).summary["advice"]
    (path := tmp_path / "policy.toml").write_text(item["snippet"])
    again = run(replay=ReplaySettings(policies=(path,))).summary["replay"]["policies"][1]
    assert again["saved_usd"] == pytest.approx(item["saved_usd"])
    # The lines of code that it gives do load it.
    code = item["snippet"].partition("#   manager = ")[2].partition("\n")[0]
    names = {"ctxrot_pipeline": ctxrot_pipeline, "ask_model": lambda request: "A summary."}
    assert eval(code.replace("policy.toml", str(path)), names).manage([user("Go.")])
