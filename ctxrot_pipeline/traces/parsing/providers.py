"""The usage objects of the providers' own APIs, and of the routers and SDKs in front of them."""

import re
from typing import Any

from ctxrot_pipeline.core.problems import Code, Severity
from ctxrot_pipeline.traces.model import Pass, Usage
from ctxrot_pipeline.traces.parsing.fields import Fields, first_of
from ctxrot_pipeline.traces.parsing.usage import Dialect

_STANDARD_TIERS = ("standard", "default", "auto", "on_demand")
_TIER_KEY = re.compile(r"(?:(?P<side>input|output)_)?(?P<tier>priority|flex)(?:_(?P<part>.+))?")
_NO_REGION = (None, "", "global", "not_available")
_INPUT_DETAILS = ("prompt_tokens_details", "input_tokens_details", "input_token_details")
_OUTPUT_DETAILS = ("completion_tokens_details", "output_tokens_details", "output_token_details")


def _under(parents: tuple[str, ...], names: str) -> str:
    return " ".join(f"{parent}.{name}" for parent in parents for name in names.split())


KEYS = {
    "input": "prompt_tokens input_tokens inputTokens promptTokens promptTokenCount "
    "prompt_token_count",
    "more_input": "toolUsePromptTokenCount tool_use_prompt_token_count",
    "output": "completion_tokens output_tokens outputTokens completionTokens "
    "candidatesTokenCount candidates_token_count",
    "cache_read": _under(_INPUT_DETAILS, "cached_tokens cache_read")
    + " cache_read_input_tokens prompt_cache_hit_tokens cache_read_tokens cached_input_tokens"
    " cached_tokens cacheReadInputTokens cachedInputTokens cachedContentTokenCount"
    " cached_content_token_count",
    "cache_write": _under(_INPUT_DETAILS, "cache_write_tokens cache_creation_tokens cache_creation")
    + " cache_creation_input_tokens cache_write_tokens cache_write_input_tokens"
    " cacheWriteInputTokens",
    "cache_write_1h": "cache_creation.ephemeral_1h_input_tokens "
    "cache_creation_input_tokens_above_1hr "
    + _under(
        _INPUT_DETAILS,
        "cache_creation_token_details.ephemeral_1h_input_tokens ephemeral_1h_input_tokens",
    ),
    "cache_write_5m": "cache_creation.ephemeral_5m_input_tokens "
    + _under(
        _INPUT_DETAILS,
        "cache_creation_token_details.ephemeral_5m_input_tokens ephemeral_5m_input_tokens",
    ),
    "reasoning": _under(_OUTPUT_DETAILS, "reasoning_tokens reasoning thinking_tokens")
    + " reasoning_tokens reasoning_output_tokens reasoningTokens thoughtsTokenCount"
    " thoughts_token_count",
    "web_searches": "server_tool_use.web_search_requests",
    "total": "total_tokens totalTokens totalTokenCount total_token_count",
}
# Times, costs, and parts of other counts that have no price of their own.
IGNORED = (
    "cost cost_details *_time *.text_tokens *.image_tokens "
    "*_prediction_tokens prompt_cache_miss_tokens server_tool_use.web_fetch_requests"
)
OPENAI = Dialect(KEYS, ignored=IGNORED)
ANTHROPIC = Dialect(KEYS, cache_in_input=False, ignored=IGNORED)
GEMINI = Dialect(KEYS, reasoning_in_output=False, ignored=IGNORED)


def without_tier_keys(usage: Fields) -> tuple[Fields, str | None]:
    """LangChain files a priority or flex call's counts under keys that are named after the tier.

    Returns the usage with its usual keys, and the tier.
    """
    tiers = []

    def plain(counts: dict[str, Any], is_top: bool) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in counts.items():
            if named := _TIER_KEY.fullmatch(key):
                tiers.append(named["tier"])
                key = "_".join(filter(None, (named["side"], named["part"])))
            value = plain(value, False) if is_top and isinstance(value, dict) else value
            # Among the details, the tier's bare name only repeats what the other counts leave.
            if key and type(value) is int and type(found.get(key)) is int:
                found[key] += value
            elif key:
                found[key] = value
        return found

    counts = plain(usage.value, True) if isinstance(usage.value, dict) else None
    return (usage.holding(counts), tiers[0]) if tiers else (usage, None)


def provider_usage(usage: Fields, model: str | None = None) -> Usage:
    if not usage.value:
        return Usage()
    tier = None
    if "input_token_details" in usage.value:
        usage, tier = without_tier_keys(usage)
    counts = with_passes(usage, _dialect_of(usage).read(usage, model))
    counts.service_tier, counts.region = tier or special_tier(usage), special_region(usage)
    return counts


def add_modifiers(usage: Usage, response: Fields) -> None:
    """OpenAI's responses state the tier and the searches beside their usage."""
    usage.service_tier = usage.service_tier or special_tier(response)
    if isinstance(output := response.raw("output"), list):
        searches = sum(first_of(item, "type") == "web_search_call" for item in output)
        usage.web_searches = searches or usage.web_searches


def recorded_cost(usage: Fields) -> float | None:
    """With the user's own key, OpenRouter's `cost` is only its fee, and the provider bills too."""
    cost, own_key = usage.amount("cost"), usage.flag("is_byok")
    upstream = usage.child("cost_details").amount("upstream_inference_cost")
    # Before there was a flag, only such a call had an upstream cost far above its own.
    if upstream and (own_key or (own_key is None and upstream > 2 * (cost or 0))):
        return upstream + (cost or 0)
    if own_key:
        message = "A call used the user's own key, so its cost is only the router's fee."
        usage.note(Code.AMBIGUOUS_USAGE, f"{message} The listed price is used.", Severity.NOTE)
        return None
    return cost


def special_tier(holder: Fields, keys: tuple[str, ...] = ("speed", "service_tier")) -> str | None:
    for key in keys:
        if (tier := holder.text(key)) and tier not in _STANDARD_TIERS:
            return tier
    return None


def special_region(holder: Fields) -> str | None:
    return None if (region := holder.text("inference_geo")) in _NO_REGION else region


def _dialect_of(usage: Fields) -> Dialect:
    keys = usage.value.keys()
    if "promptTokenCount" in keys or "prompt_token_count" in keys:
        return GEMINI
    if "prompt_tokens" in keys or first_of(usage.value, *_INPUT_DETAILS) is not None:
        return OPENAI
    beside = ("cache_read_input_tokens", "cache_creation_input_tokens", "cacheReadInputTokens")
    return OPENAI if keys.isdisjoint(beside) else ANTHROPIC


def with_passes(usage: Fields, top: Usage) -> Usage:
    """Anthropic's top level sums some of the passes, so it is neither a context nor the bill."""
    listed = usage.raw("iterations")
    if not listed or not isinstance(listed, list) or (len(listed) == 1 and top.context_tokens):
        return top
    entries = list(usage.children("iterations"))
    own = [each for each in entries if each.raw("type") in ("message", "fallback_message", None)]
    # A call that pauses after its compaction has no other pass.
    if not (own := own or entries):
        return top
    last = ANTHROPIC.read(own[-1])
    last.web_searches = top.web_searches
    last.other_passes = tuple(
        Pass(each.name("model"), ANTHROPIC.read(each), each.raw("type") == "compaction")
        for each in entries
        if each is not own[-1]
    )
    written = (each.usage.output_tokens or 0 for each in last.other_passes)
    last.output_tokens = (last.output_tokens or 0) + sum(written)
    return last
