"""Producers' usage, and what is charged for it."""

import base64
import struct
from datetime import UTC, datetime

import pytest

from ctxrot_pipeline.config import Filters
from ctxrot_pipeline.core.problems import Location
from ctxrot_pipeline.llm import catalog
from ctxrot_pipeline.llm.images import image_tokens
from ctxrot_pipeline.traces.parsing.fields import Fields
from ctxrot_pipeline.traces.parsing.providers import provider_usage, recorded_cost
from tests.builders import STARTED, assistant, record, step, user
from tests.support import cli, measured, run_fleet, write_jsonl

pytestmark = pytest.mark.figures_only

SONNET, OPUS = "claude-sonnet-4-6", "claude-opus-4-6"


def chat(model, *usages, id="s1", **extra):
    turns = (each for usage in usages for each in (user("Go on."), assistant("Done.", usage=usage)))
    return {"id": id, "model": model, "started_at": STARTED, "messages": [*turns], **extra}


def anthropic(fresh=1000, output=100, **rest):
    return {"input_tokens": fresh, "cache_read_input_tokens": 0, "output_tokens": output, **rest}


@pytest.mark.parametrize(
    ("usage", "model", "counts", "codes"),
    [
        ({"prompt_tokens": "1000", "completion_tokens": "20"}, None, (1000, 20), []),
        # The total says whether the cache and the reasoning are parts or additions.
        (
            {
                "input_tokens": 900,
                "cache_read_input_tokens": 800,
                "output_tokens": 9,
                "total_tokens": 909,
            },
            None,
            (900, 9),
            [],
        ),
        (
            {
                "prompt_tokens": 900,
                "cached_tokens": 800,
                "completion_tokens": 9,
                "total_tokens": 1709,
            },
            None,
            (1700, 9),
            [],
        ),
        (
            {
                "prompt_tokens": 90,
                "completion_tokens": 50,
                "reasoning_tokens": 40,
                "total_tokens": 180,
            },
            None,
            (90, 90),
            [],
        ),
        (
            {"promptTokenCount": 90, "candidatesTokenCount": 50, "thoughtsTokenCount": 40},
            None,
            (90, 90),
            [],
        ),
        (
            {"prompt_tokens": 90, "completion_tokens": 5, "total_tokens": 595},
            "gemini-2.5-pro",
            (90, 505),
            [],
        ),
        (
            {"prompt_tokens": 90, "completion_tokens": 5, "total_tokens": 595},
            SONNET,
            (590, 5),
            ["usage_mismatch"],
        ),
        (
            {"prompt_tokens": 90, "completion_tokens": 5, "total_tokens": 50},
            "gpt-4o",
            (90, 5),
            ["usage_mismatch"],
        ),
        (
            {"prompt_tokens": 90, "completion_tokens": 5, "video_tokens": 7, "smell_tokens": 0},
            None,
            (90, 5),
            ["unknown_usage"],
        ),
        (
            {
                "prompt_tokens": 90,
                "completion_tokens": 5,
                "prompt_tokens_details": {"audio_tokens": 7},
            },
            None,
            (90, 5),
            ["unknown_usage"],
        ),
    ],
)
def test_usage_is_settled_by_its_own_total(usage, model, counts, codes):
    read = provider_usage(Fields(usage, Location("f"), problems := []), model)
    assert (read.context_tokens, read.output_tokens) == counts
    assert [problem.code for problem in problems] == codes


@pytest.mark.whole_run
def test_a_doubt_is_one_warning_for_each_field_and_format_and_the_report_says_so(run, traces):
    usage = {"prompt_tokens": 9, "completion_tokens": 1, "video_tokens": 5, "surcharge": 0.1}
    for name in "ab":
        write_jsonl(traces / f"{name}.jsonl", [chat("gpt-4o", usage, usage, id=name)])
    out = run()
    assert out.found("warning", "message", "count") == [
        (f"In messages traces: The usage field {name} is unknown, and is in no figure.", 4)
        for name in ("video_tokens", "surcharge")
    ]
    assert out.summary["problems"]["warnings"] == 2
    assert "Tokens and cost may be off" in out.markdown


@pytest.mark.whole_run
def test_every_pass_is_billed_at_its_own_price_and_the_last_one_is_the_context(
    run, traces, tmp_path
):
    passes = [
        {**anthropic(1000, 10), "type": "message"},
        {**anthropic(5000, 200), "type": "advisor_message", "model": OPUS},
        {**anthropic(1300, 30), "type": "message"},
    ]
    usage = anthropic(2300, 40, iterations=passes, server_tool_use={"web_search_requests": 2})
    out = run(chat(SONNET, usage))
    assert (out.column("context_tokens"), out.column("output_tokens")) == ([1300], [240])
    assert out.totals["cost_usd"] == pytest.approx(
        (2300 * 3 + 40 * 15 + 5000 * 5 + 200 * 25) / 1e6 + 0.02
    )
    assert out.column("fresh_price") == pytest.approx([3])
    cli("export", "-i", traces, "-o", tmp_path / "export.jsonl")
    assert run_fleet(tmp_path / "export.jsonl", tmp_path / "again").totals == out.totals


def test_speed_region_and_tier_change_the_price(run):
    modifiers = [
        {},
        {"speed": "fast"},
        {"inference_geo": "us"},
        {"service_tier": "batch"},
        {"service_tier": "secret"},
    ]
    out = run(chat(OPUS, *(anthropic(**each) for each in modifiers)))
    assert out.column("cost_usd") == pytest.approx(
        [0.0075 * factor for factor in (1, 6, 1.1, 0.5, 1)]
    )
    assert out.found("warning") == [("unknown_usage",)]


@pytest.mark.parametrize(
    ("cost", "own_key", "upstream", "paid"),
    [
        (0.05, True, 1, 1.05),
        (0, True, 1, 1),
        (1, False, 1, 1),
        (0.05, None, 1, 1.05),
        (0.05, True, None, None),
    ],
)
def test_with_ones_own_key_openrouters_upstream_cost_comes_on_top(cost, own_key, upstream, paid):
    usage = {
        "cost": cost,
        "is_byok": own_key,
        "cost_details": {"upstream_inference_cost": upstream},
    }
    assert recorded_cost(Fields(usage, Location("f"), [])) == paid


@pytest.mark.parametrize(
    ("model", "provider", "price"),
    [
        ("azure_ai/claude-sonnet-4-5", None, 3),
        ("vertex_ai/claude-sonnet-4-5@20250929", None, 3),
        ("bedrock/converse/global.anthropic.claude-sonnet-4-5-20250929-v1:0", None, 3),
        (
            "arn:aws:bedrock:us-east-1:1:inference-profile/global.anthropic.claude-sonnet-4-5-20250929-v1:0",
            None,
            3,
        ),
        ("projects/p/locations/l/publishers/google/models/gemini-2.5-flash", None, 0.3),
        ("models/gemini-2.5-flash", "gcp.gemini", 0.3),
        ("fireworks_ai/accounts/fireworks/models/kimi-k2p5", None, 0.6),
        ("openai:gpt-4o", None, 2.5),
        ("litellm_proxy/openai/responses/gpt-4o", None, 2.5),
        ("claude-opus-4-6[1m]", None, 5),
        ("openai/gpt-oss-120b", "groq", 0.15),
        ("gpt-4o", "my-gateway", 2.5),
        ("gpt-oss", "ollama", None),
    ],
)
def test_a_name_is_priced_through_its_prefix_path_or_provider(model, provider, price):
    rates = catalog.rates(catalog.priced_as(model, provider), datetime(2026, 4, 1, tzinfo=UTC))
    assert (rates[0].input if rates else None) == price


def test_a_window_is_what_the_model_can_read():
    assert list(map(catalog.context_window, ("gpt-5", "openai/gpt-5-mini", "gpt-4o"))) == [
        272_000,
        272_000,
        128_000,
    ]


def test_two_spellings_are_one_model_in_filters_and_groups(run):
    spellings = [
        "anthropic/claude-sonnet-4.5",
        "claude-sonnet-4-5-20250929",
        "us.anthropic.claude-sonnet-4-5-20250929-v1:0",
    ]
    chats = (chat(model, anthropic(), id=model) for model in (*spellings, OPUS))
    out = run(*chats, filters=Filters(models=("claude-sonnet-4-5",)))
    assert sorted(out.column("model")) == spellings
    assert [group["model"] for group in out.summary["rot_curve"]["groups"]] == spellings[:1]


@pytest.mark.parametrize(("agent", "context"), [("codex-cli", 9000), ("pi", 13_000)])
def test_usage_that_only_the_session_has_is_shared_among_its_calls(agent, context, run):
    metrics = {
        "total_input_tokens": 9000,
        "total_cache_read_tokens": 4000,
        "total_output_tokens": 77,
    }
    out = run(
        record(step("Why?", role="user"), step("a" * 90), step("b"), agent=agent, metrics=metrics)
    )
    assert (out.totals["context_tokens"], out.totals["output_tokens"]) == (context, 77)
    assert (sum(out.column("cache_read_tokens")), out.totals["estimated_calls"]) == (4000, 2)
    assert out.column("context_tokens") == sorted(out.column("context_tokens"))
    assert out.problems["code"].to_list() == ["shared_usage"]


@pytest.mark.parametrize(("agent", "counts"), [("opencode", (1300, 70)), ("codex", (1000, 50))])
def test_harbors_converters_differ_in_what_extra_adds(agent, counts, traces):
    metrics = {"prompt_tokens": 1000, "completion_tokens": 50, "cached_tokens": 200}
    metrics["extra"] = {"cache_write_tokens": 300, "reasoning_tokens": 20}
    steps = [{"source": "agent", "message": "Done.", "metrics": metrics}]
    trajectory = {"schema_version": "ATIF-v1.7", "agent": {"name": agent}, "steps": steps}
    out = measured(write_jsonl(traces / "a.json", [trajectory]))
    assert out.steps.select("context_tokens", "output_tokens").rows() == [counts]
    assert out.problems.is_empty()


# The examples in each provider's guide.
@pytest.mark.parametrize(
    ("model", "size", "tokens"),
    [
        (SONNET, (1000, 1000), 1334),
        (SONNET, (8000, 8000), 1600),
        ("gpt-4o", (1024, 1024), 765),
        ("gpt-4o", (2048, 4096), 1105),
        ("gpt-4.1-mini", (1024, 1024), 1659),
        ("gemini-2.5-flash", (300, 300), 258),
        ("gemini-2.5-flash", (960, 540), 1548),
    ],
)
def test_an_image_counts_by_its_providers_rule(model, size, tokens):
    assert image_tokens(0, *size, model) == tokens


def test_an_images_size_comes_from_its_header_and_counts_in_a_call_without_usage(traces):
    png = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 600, 500) + bytes(900_000)
    image = {
        "type": "image_url",
        "image_url": {"url": f"data:image/png;base64,{base64.b64encode(png).decode()}"},
    }
    out = measured(
        write_jsonl(
            traces / "a.json",
            [{"model": SONNET, "messages": [user([image]), assistant("A hive.")]}],
        )
    )
    assert out.messages["image_tokens"].to_list() == [400, 0]
    assert out.steps.select("context_tokens", "context_estimated").rows() == [(400, True)]


@pytest.mark.parametrize(("lifetime", "price"), [("5m", 3.75), ("1h", 6)])
def test_cache_writes_that_are_given_only_by_lifetime(lifetime, price, run):
    details = {"cache_creation": 0, f"ephemeral_{lifetime}_input_tokens": 10_000}
    out = run(
        chat(SONNET, {"input_tokens": 10_000, "output_tokens": 0, "input_token_details": details})
    )
    assert out.totals["cost_usd"] == pytest.approx(price / 100)


def test_fast_passes_that_name_their_model_and_a_lone_compaction(run):
    named = [{**anthropic(), "type": "message", "model": OPUS}] * 2
    lone = [{**anthropic(), "type": "compaction"}]
    out = run(
        chat(
            OPUS,
            anthropic(2000, 200, speed="fast", iterations=named),
            anthropic(0, 0, iterations=lone),
        )
    )
    assert out.column("cost_usd") == pytest.approx([2 * 6 * 0.0075, 0.0075])


def test_a_low_detail_image_has_no_tiles():
    assert image_tokens(0, 1024, 1024, "gpt-4o", is_low_detail=True) == 85
