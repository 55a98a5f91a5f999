"""Why a cache broke, and which breaks are plain waste."""

import pytest

from tests.builders import assistant, user
from tests.stages.analyse.test_trouble import does
from tests.traces.formats import test_claude_code as claude

pytestmark = pytest.mark.figures_only


def with_usage(lines, read, written, model="claude-sonnet-4-6"):
    usage = {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
    lines[0]["message"] |= {
        "model": model,
        "usage": usage | {"input_tokens": 0, "output_tokens": 9},
    }
    return lines


def session(tool="Grep", between=(), written=41_000, model="claude-sonnet-4-6", calls=1):
    first = with_usage(does(tool, pattern="a"), 0, 40_000)
    for number in range(1, calls):
        more = with_usage(does(tool, pattern=f"a{number}"), 0, 40_000)
        more[0]["message"]["id"] = first[0]["message"]["id"]
        first += more
    second = with_usage(does("Grep", pattern="b"), 10_000, written - 10_000, model)
    return [claude.said("Go."), *first, *between, *second]


RESUMED = [claude.said("Continue from where you left off.") | {"isMeta": True}]


@pytest.mark.parametrize(
    ("how", "cause", "certain", "has_remedy"),
    [
        ({"tool": "ToolSearch"}, "settings_changed", True, True),
        ({"between": RESUMED, "written": 35_000}, "restarted", True, True),
        ({"between": RESUMED}, "resumed", False, True),
        ({"calls": 11}, "many_blocks", True, True),
        ({}, "unknown", False, False),
    ],
)
def test_a_break_has_a_cause_and_is_plain_waste_only_if_the_user_can_help_it(
    how, cause, certain, has_remedy, run
):
    out = run(*session(**how))
    found = out.finding("cache_break")
    assert (found["cause"], found["certain"], bool(found["remedy"])) == (cause, certain, has_remedy)
    assert (out.totals["certain_usd"] > 0) == certain
    assert ("cache_break" in [item["setting"] for item in out.summary["advice"]]) == has_remedy
    assert "which held 40,000 at the call before" in found["evidence"]


def test_openai_looks_back_over_any_number_of_blocks(run):
    lines = session(calls=11)
    for line in lines:
        if line["type"] == "assistant":
            line["message"]["model"] = "gpt-5.6"
    assert run(*lines).finding("cache_break")["cause"] == "provider"


def test_a_miss_after_a_change_of_model_is_reported_apart(run):
    out = run(*session(model="claude-haiku-4-5"))
    assert out.findings.select("kind", "wasted_tokens", "certain").rows() == [
        ("model_switch", 30_000, False)
    ]
    assert out.finding("model_switch")["wasted_usd"] == pytest.approx(30_000 * (1.25 - 0.1) / 1e6)


@pytest.mark.parametrize(
    ("read", "kind", "cause"),
    [(19_500, "cache_break", "reasoning_dropped"), (3000, "cache_expiry", None)],
)
def test_reasoning_that_is_dropped_at_a_turn_is_no_expired_cache(read, kind, cause, run):
    def reply(context, cached, minute, **more):
        usage = {
            "prompt_tokens": context,
            "completion_tokens": 900,
            "prompt_tokens_details": {"cached_tokens": cached},
            "completion_tokens_details": {"reasoning_tokens": 800},
        }
        return assistant(str(minute), usage=usage, timestamp=1_772_445_600 + 60 * minute, **more)

    messages = [user("a"), reply(20_000, 0, 0), reply(40_000, 39_000, 1)]
    out = run({"model": "gpt-5", "messages": [*messages, user("b"), reply(40_000, read, 20)]})
    assert out.findings.select("kind", "cause", "certain").rows() == [(kind, cause, False)]


@pytest.mark.parametrize(
    ("read", "kind", "cause"), [(80_000, "cache_break", "shrank"), (20_000, "cache_expiry", None)]
)
def test_a_cache_that_mostly_outlived_a_pause_did_not_expire(read, kind, cause, run):
    def reply(context, cached, minute):
        usage = {"prompt_tokens": context, "prompt_tokens_details": {"cached_tokens": cached}}
        return assistant(str(minute), usage=usage, timestamp=1_772_445_600 + 60 * minute)

    messages = [user("a"), reply(20_000, 0, 0), reply(100_000, 99_000, 1)]
    out = run({"model": "gpt-5", "messages": [*messages, user("b"), reply(95_000, read, 20)]})
    assert out.findings.select("kind", "cause").rows() == [(kind, cause)]
