"""Langfuse: a downloaded trace, a page of its API, or an export with one observation a line."""

from collections.abc import Iterator
from typing import Any

from ctxrot_pipeline.core.problems import Code
from ctxrot_pipeline.traces.model import Usage
from ctxrot_pipeline.traces.parsing.fields import Fields, first_of
from ctxrot_pipeline.traces.parsing.providers import IGNORED, without_tier_keys
from ctxrot_pipeline.traces.parsing.usage import Dialect, warn_of_unknown_call
from ctxrot_pipeline.traces.spans.messages import structured
from ctxrot_pipeline.traces.spans.model import Span, SpanKind, outcome
from ctxrot_pipeline.traces.spans.sessions import span_reader

_KINDS: dict[str | None, SpanKind] = {"GENERATION": "call", "TOOL": "tool", "AGENT": "agent"}
_WITH_SUMS = ("AGENT", "SPAN", "CHAIN", "EVALUATOR", "GUARDRAIL", "RETRIEVER")
# Langfuse means each key as a count of its own, but SDKs send what they like. The total decides.
_USAGE = Dialect(
    {
        "input": "input input_tokens prompt_tokens promptTokens",
        "output": "output output_tokens completion_tokens completionTokens",
        "cache_read": "input_cached_tokens input_cache_read cache_read_input_tokens cached_tokens "
        "prompt_details.cache_read cache_read.input_tokens cached_content_token_count",
        "cache_write": "input_cache_creation cache_creation_input_tokens input_cache_write "
        "input_cache_write_tokens prompt_details.cache_write cache_creation.input_tokens",
        "cache_write_5m": "input_cache_creation_5m input_ephemeral_5m_input_tokens",
        "cache_write_1h": "input_cache_creation_1h input_ephemeral_1h_input_tokens",
        "reasoning": "output_reasoning output_reasoning_tokens reasoning_tokens "
        "thoughts_token_count completion_details.reasoning reasoning.output_tokens",
        "total": "total total_tokens totalTokens",
    },
    cache_in_input=False,
    reasoning_in_output=False,
    ignored=f"{IGNORED} *Cost",
)


def _is_observation(value: Any) -> bool:
    has_place = first_of(value, "traceId", "trace_id") and first_of(
        value, "startTime", "start_time"
    )
    return bool(has_place) and str(value.get("type")).isupper()


def _recognises(value: Any) -> bool:
    listed = first_of(value, "observations", "data")
    return _is_observation(value) or (
        isinstance(listed, list) and any(map(_is_observation, listed))
    )


def _spans(record: Fields) -> Iterator[Span]:
    trace = record.child("trace") if record.raw("trace") else record
    is_single = _is_observation(record.value)
    listed = record.children("observations" if record.raw("observations") else "data")
    scores = [each.value for each in record.quietly(trace.raw("scores")).elements()]
    success = outcome({str(each.get("name")): each.get("value") for each in scores})
    for raw in [record] if is_single else listed:
        span = _span(raw)
        span.conversation = raw.name("sessionId", "session_id") or trace.name("sessionId")
        span.service = raw.name("traceName", "trace_name") if is_single else trace.name("name")
        span.success = success
        yield span


def _span(raw: Fields) -> Span:
    span = Span(
        raw.name("traceId", "trace_id") or "",
        raw.name("id") or raw.location.pointer,
        raw.name("parentObservationId", "parent_observation_id"),
        raw,
        raw.time("startTime", "start_time"),
        raw.time("endTime", "end_time"),
        raw.raw("level") == "ERROR",
        _KINDS.get(raw.text("type"), "other"),
        input=raw.raw("input"),
        output=raw.raw("output"),
    )
    usage = structured(first_of(raw.value, "usageDetails", "usage_details"))
    if span.kind == "tool":
        span.name = (raw.name("name") or "").removeprefix("execute_tool ")
        span.output = structured(span.output or raw.name("statusMessage", "status_message"))
    elif span.kind == "call":
        span.name = raw.name("model", "providedModelName", "provided_model_name")
        counts, tier = without_tier_keys(raw.holding(usage or raw.raw("usage"), "usageDetails"))
        span.usage = _USAGE.read(counts, span.name)
        span.usage.service_tier = tier
        # It comes from Langfuse's price list or an SDK's, and is no bill.
        costs = structured(first_of(raw.value, "costDetails", "cost_details"))
        span.fallback_cost_usd = raw.quietly(costs).amount("total")
        if span.usage == Usage() and not (span.input or span.output or span.failed):
            raw.note(Code.NOT_A_CALL, "The generation has no usage and no content; it is an event.")
            span.kind = "other"
    elif raw.raw("type") == "EMBEDDING":
        raw.note(Code.NOT_A_CALL, "Embeddings are in no context, and in no total.")
    elif usage and raw.raw("type") not in _WITH_SUMS:
        warn_of_unknown_call(raw, "type")
    return span


READER = span_reader("langfuse", _recognises, _spans)
