"""ctxrot's native record: the rows of a store, with added fields for what those can't say."""

import json
from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime
from operator import attrgetter
from typing import Any

import msgspec

from ctxrot_pipeline.core.version import __version__
from ctxrot_pipeline.traces.model import Session, Step, ToolCall, by_arrival
from ctxrot_pipeline.traces.store.rows import Row, call_totals, known

# The release of ctxrot whose record shape this is.
CTXROT_VERSION = "0.1.2"
FORMAT_VERSION = 4

_COUNTS = ("output_tokens", "cache_read_tokens", "cache_write_tokens")


def native_record(session: Session) -> Row:
    inputs: dict[int | None, list[Row]] = defaultdict(list)
    for message in session.messages:
        if message.reply is None and message.result_of is None:
            inputs[message.entered_step].append({"role": message.role, "content": message.text})
    prompts = session.prompts() if session.prompts else [None] * len(session.steps)
    calls = [
        _call_row(step, seq, prompt, inputs[seq])
        for seq, (step, prompt) in enumerate(zip(session.steps, prompts, strict=True), start=1)
    ]
    tools = [session.early_tool_calls, *(step.tool_calls for step in session.steps)]
    return {
        "ctxrot_version": CTXROT_VERSION,
        "ctxrot_pipeline": {"version": __version__, "format": FORMAT_VERSION},
        "session": _session_row(session, inputs[None]),
        "summary": call_totals(calls),
        "lm_calls": calls,
        "tool_calls": [_tool_row(call, seq) for seq, each in enumerate(tools) for call in each],
    }


def _session_row(session: Session, unread_inputs: list[Row]) -> Row:
    piece = session.piece
    return {
        # To other readers, records with one id replace each other.
        "id": session.session_id + (f"/{piece.digest[:8]}" if piece and piece.order else ""),
        "started_at": _time(session.started_at),
        "ended_at": _time(session.ended_at),
        "model": session.model,
        "mode": session.agent,
        "terminal_state": session.terminal_state,
        "session_key": session.key,
        "success": session.success,
        "dspy": session.dspy,
        **known(
            out_of_iterations=session.out_of_iterations,
            tags_json=json.dumps(session.tags, sort_keys=True) if session.tags else None,
            score=session.score,
            purpose=None if session.purpose == "run" else session.purpose,
            example=session.example,
            project=session.project,
            working_directory=session.working_directory,
            remote=session.remote,
            branch=session.branch,
            agent_version=session.agent_version,
            title=session.title,
            marks_compactions=session.marks_compactions or None,
            compacts_at=session.compacts_at,
            keeps_images=session.keeps_images or None,
            images=_of_images(session, "base64_length"),
            image_widths=_of_images(session, "width"),
            image_heights=_of_images(session, "height"),
            image_digests=_of_images(session, "digest"),
            image_low_details=_of_images(session, "low_detail"),
            cuts_results=session.cuts_results or None,
            progress_bytes=session.progress_bytes,
            snapshot_bytes=session.snapshot_bytes,
            parentless_characters=session.parentless_characters or None,
            piece=piece and known(digest=piece.digest, order=piece.order, thread=piece.thread),
            total_cost=session.recorded_total_usd,
            unread_inputs=unread_inputs or None,
        ),
    }


def _of_images(session: Session, figure: str) -> list[list[int]] | None:
    pictured = ((place, message.images) for place, message in by_arrival(session) if message.images)
    return [[*place, *map(attrgetter(figure), images)] for place, images in pictured] or None


def _call_row(step: Step, seq: int, prompt: Any, inputs: list[Row]) -> Row:
    usage, source = step.usage, step.source
    call_type = source.get("call_type")
    return {
        "id": source.get("id"),
        "seq": seq,
        "model": step.model,
        "started_at": _time(step.timestamp),
        "ended_at": source.get("ended_at"),
        "duration_ms": step.duration_ms,
        "prompt_tokens": usage.context_tokens or 0,
        "completion_tokens": usage.output_tokens or 0,
        "cache_read_tokens": usage.cache_read_tokens or 0,
        "cache_write_tokens": usage.cache_write_tokens or 0,
        "cost": step.cost_usd,
        "error": _error(source) if step.failed else None,
        "messages_json": None if prompt is None else json.dumps(prompt, ensure_ascii=False),
        "completion": step.text,
        "prompt_char_count": source.get("prompt_char_count"),
        "completion_char_count": None if step.text is None else len(step.text),
        "call_type": call_type if call_type in ("action", "sub_query") else None,
        "iteration": source.get("iteration"),
        "parent_seq": step.parent_step,
        "thread": step.thread,
        "known_counts": [name for name in _COUNTS if getattr(usage, name) is not None],
        **known(
            reasoning_tokens=usage.reasoning_tokens,
            cache_write_1h_tokens=usage.cache_write_1h_tokens,
            cache_hit=step.cache_hit or None,
            service_tier=usage.service_tier,
            region=usage.region,
            web_searches=usage.web_searches,
            other_passes=msgspec.to_builtins(list(usage.other_passes)) or None,
            provider=step.provider,
            predictor=step.predictor,
            after_rewind=step.after_rewind or None,
            copied=step.copied or None,
            usage_is_shared=step.usage_is_shared or None,
            scored=None if step.scored else False,
            malformed=step.malformed or None,
            after_compaction=step.after_compaction or None,
            response_id=step.provider_call_id,
            wrapper_id=step.wrapper_id,
            includes_sub_agents_since=_time(step.includes_sub_agents_since),
            includes_sub_agents_until=_time(step.includes_sub_agents_until),
            fallback_cost=step.fallback_cost_usd,
            inputs=inputs if inputs and not isinstance(prompt, list) else None,
        ),
    }


def _tool_row(call: ToolCall, after_seq: int) -> Row:
    arguments = json.dumps({"kwargs": call.arguments}, ensure_ascii=False)
    return {
        "id": call.call_id,
        "after_seq": after_seq,
        "tool_name": call.name,
        "started_at": call.source.get("started_at"),
        "ended_at": call.source.get("ended_at"),
        "duration_ms": call.duration_ms,
        "output_tokens_est": call.recorded_output_tokens,
        "error": _error(call.source) if call.error else None,
        "input_json": None if call.arguments is None else arguments,
        "output_text": call.output,
        "output_char_count": call.recorded_output_characters
        if call.output is None
        else len(call.output),
        "in_text": call.in_text,
        **known(error_unknown=call.error is None or None, started_thread=call.started_thread),
    }


def _error(source: Mapping[str, Any]) -> str:
    return str(source.get("error") or "failed")


def _time(moment: datetime | None) -> str | None:
    return moment.isoformat() if moment else None
