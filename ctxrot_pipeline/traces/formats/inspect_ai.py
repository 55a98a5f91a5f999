"""Inspect AI's logs: each sample of an `.eval` archive, or of a JSON log, is a session."""

from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import Any

import msgspec

from ctxrot_pipeline.config import Limits
from ctxrot_pipeline.traces.model import Session, session_key
from ctxrot_pipeline.traces.parsing.fields import Fields, first_of
from ctxrot_pipeline.traces.parsing.usage import Dialect, check_session_total, warn_of_unknown_call
from ctxrot_pipeline.traces.reader import TranscriptReader
from ctxrot_pipeline.traces.spans.model import Span, verdict
from ctxrot_pipeline.traces.spans.sessions import sessions_of

FORMAT = "inspect"

_ATTACHMENT = "attachment://"
_USAGE = Dialect(
    {
        "input": "input_tokens",
        "output": "output_tokens",
        "cache_read": "input_tokens_cache_read",
        "cache_write": "input_tokens_cache_write",
        "reasoning": "reasoning_tokens",
        "total": "total_tokens",
    },
    cache_in_input=False,
    ignored="total_cost",
)


def _is_sample(value: Any) -> bool:
    return isinstance(first_of(value, "events"), list) and value.keys() >= {"epoch", "target"}


def _recognises(value: Any) -> bool:
    return _is_sample(value) or bool(first_of(first_of(value, "eval"), "task"))


def _read(records: Iterable[Fields], limits: Limits) -> Iterator[Session]:
    for record in records:
        if not _recognises(record.value):
            record.leave_out("it is no sample or log of Inspect AI")
            continue
        samples = [record] if _is_sample(record.value) else record.children("samples")
        for number, session in enumerate(s for sample in samples for s in _of_sample(sample)):
            session.records = int(number == 0)
            yield session


def _of_sample(sample: Fields) -> Iterator[Session]:
    session_id = f"{sample.name('id')}_epoch_{sample.name('epoch')}"
    # The same sample of another run is another session.
    run = sample.name("uuid") or PurePath(sample.location.file.partition(".eval")[0]).name
    trace_id = f"{run}/{session_id}"
    for session in sessions_of(list(_spans(sample, trace_id)), FORMAT):
        session.session_id, session.marks_compactions = session_id, True
        session.key, session.piece = session_key(FORMAT, trace_id), None
        verdicts = {
            verdict(first_of(score, "value")) for _, score in sample.child("scores").items()
        }
        session.success = verdicts.pop() if len(verdicts) == 1 else None
        session.terminal_state = "errored" if sample.raw("error") else "completed"
        totals = sample.child("model_usage")
        stated = (_USAGE.read(sample.quietly(each)) for _, each in totals.items())
        check_session_total(session.steps, stated, totals)
        yield session


def _spans(sample: Fields, trace_id: str) -> Iterator[Span]:
    attachments = sample.child("attachments")
    pool = [
        _resolved(m.value, attachments) for m in sample.child("events_data").children("messages")
    ]
    was_compacted = False
    for number, event in enumerate(sample.children("events")):
        kind, place = event.raw("event"), str(number)
        span = Span(
            trace_id,
            place,
            event.name("span_id"),
            event,
            event.time("timestamp"),
            event.time("completed"),
            event.raw("error") is not None,
            service=FORMAT,
        )
        if kind == "span_begin":
            span.span_id, span.parent_id = event.name("id") or place, event.name("parent_id")
            # What a scorer, a tool or another agent asks a model is no part of the conversation.
            if event.raw("type") in ("agent", "tool", "scorer", "subtask"):
                span.agent = event.name("name")
                span.kind = "agent" if event.raw("type") == "agent" else "other"
        elif kind == "model":
            _as_call(span, event, pool, attachments)
            span.after_compaction, was_compacted = was_compacted, False
        elif kind == "tool":
            span.kind, span.name, span.call_id = "tool", event.name("function"), event.name("id")
            span.input = _resolved(event.raw("arguments"), attachments)
            span.output = _resolved(
                first_of(event.raw("error"), "message") or event.raw("result"), attachments
            )
        elif first_of(event.raw("output"), "usage"):
            warn_of_unknown_call(event, "event")
        was_compacted |= kind == "compaction"
        yield span


def _as_call(span: Span, event: Fields, pool: list[Any], attachments: Fields) -> None:
    output, span.kind, span.name = event.child("output"), "call", event.name("model")
    try:
        ranges = msgspec.convert(event.raw("input_refs") or [], list[tuple[int, int]], strict=False)
    except msgspec.ValidationError:
        event.reject("input_refs", "pairs of whole numbers")
        ranges = []
    pooled = [message for start, end in ranges for message in pool[start:end]]
    span.input = pooled or _resolved(event.raw("input"), attachments)
    choices = _resolved(output.raw("choices"), attachments)
    span.output = {"choices": choices} if choices else None
    span.usage = _USAGE.read(output.child("usage"), span.name)
    span.fallback_cost_usd = output.child("usage").amount("total_cost")
    span.cache_hit = event.raw("cache") == "read"


def _resolved(value: Any, attachments: Fields) -> Any:
    """With each long text in place of its reference."""
    if isinstance(value, dict):
        return {key: _resolved(each, attachments) for key, each in value.items()}
    if isinstance(value, list):
        return [_resolved(each, attachments) for each in value]
    if isinstance(value, str) and value.startswith(_ATTACHMENT):
        return attachments.text(value.removeprefix(_ATTACHMENT)) or value
    return value


READER = TranscriptReader(FORMAT, _recognises, _read)
