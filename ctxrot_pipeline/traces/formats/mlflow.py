"""MLflow traces: its JSON export, and its SQLite tracking store."""

import sqlite3
from collections.abc import Iterable, Iterator
from typing import Any

from ctxrot_pipeline.config import Limits
from ctxrot_pipeline.core.problems import Code, Severity
from ctxrot_pipeline.inputs.json_values import parse_embedded
from ctxrot_pipeline.inputs.sqlite import tables_in
from ctxrot_pipeline.traces.formats.otel.reader import as_hex
from ctxrot_pipeline.traces.model import Session, Usage
from ctxrot_pipeline.traces.parsing.fields import Fields, first_of
from ctxrot_pipeline.traces.parsing.providers import (
    OPENAI,
    add_modifiers,
    provider_usage,
    recorded_cost,
)
from ctxrot_pipeline.traces.parsing.shared_totals import share_out
from ctxrot_pipeline.traces.parsing.usage import check_session_total
from ctxrot_pipeline.traces.reader import Database, TranscriptReader
from ctxrot_pipeline.traces.spans.messages import structured
from ctxrot_pipeline.traces.spans.model import Span, outcome
from ctxrot_pipeline.traces.spans.sessions import sessions_of

FORMAT = "mlflow"

# No provider answers faster, so a DSPy call that does, and is in no total, came from its cache.
_LONGEST_CACHE_HIT_MS = 100
# Where the trace has no total, speed alone must tell, and a local model can be quick too.
_LONGEST_PLAIN_CACHE_HIT_MS = 10


def _recognises(value: Any) -> bool:
    info, data = first_of(value, "info"), first_of(value, "data")
    return bool(first_of(info, "trace_id", "request_id")) and isinstance(
        first_of(data, "spans"), list
    )


def _read(records: Iterable[Fields], limits: Limits) -> Iterator[Session]:
    answered: set[Any] = set()
    for record in records:
        if not _recognises(record.value):
            record.leave_out("it is no MLflow trace")
        elif not record.child("data").raw("spans"):
            message = "The trace's spans are kept among its artifacts; export it to read them."
            record.note(Code.MISSING_PIECE, message, Severity.WARNING)
        else:
            yield from _of_trace(record, answered)


def _of_trace(record: Fields, answered: set[Any]) -> Iterator[Session]:
    info = record.child("info")
    metadata = info.child("trace_metadata" if info.raw("trace_metadata") else "request_metadata")
    trace_id = info.name("trace_id", "request_id") or ""
    spans = [_span(each, trace_id) for each in record.child("data").children("spans")]
    root = next((span for span in spans if not span.parent_id), None)
    is_dspy = any(
        _attribute(span.source, "mlflow.message.format") == "dspy"
        or span.source.raw("name") == "LM.__call__"
        for span in spans
    )
    for span in spans:
        span.conversation = metadata.name("mlflow.trace.session")
        span.service = root.source.name("name") if root else None
    total = OPENAI.read(info.quietly(structured(metadata.raw("mlflow.trace.tokenUsage"))))
    if is_dspy:
        _mark_cache_hits([span for span in spans if span.kind == "call"], total, answered)
    assessments = [
        each.value for each in info.children("assessments") if each.raw("valid") is not False
    ]
    scores = {
        first_of(a, "assessment_name", "name"): first_of(a.get("feedback"), "value")
        for a in assessments
        if a.get("feedback")
    }
    for session in sessions_of(spans, FORMAT, is_dspy):
        session.success = outcome(scores)
        share_out(total, session, info)
        check_session_total(session.steps, [total], info)
        yield session


def _span(raw: Fields, trace_id: str) -> Span:
    span = Span(
        trace_id,
        as_hex(raw.name("span_id") or raw.child("context").name("span_id")) or raw.location.pointer,
        as_hex(raw.name("parent_span_id", "parent_id")),
        raw,
        raw.time("start_time_unix_nano", "start_time"),
        raw.time("end_time_unix_nano", "end_time"),
        "ERROR" in str(raw.raw("status_code") or raw.child("status").raw("code")),
    )
    kind, name = _attribute(raw, "mlflow.spanType"), raw.name("name") or ""
    # DSPy's Predict has the type of a model call too, but only holds one.
    is_call = name == "LM.__call__" or (
        kind in ("LLM", "CHAT_MODEL") and not name.endswith("forward")
    )
    is_call &= not name.endswith("count_tokens")
    if is_call or kind == "TOOL":
        span.input, span.output = (
            _attribute(raw, f"mlflow.span{p}") for p in ("Inputs", "Outputs")
        )
    if is_call:
        _as_call(span, raw)
    elif kind == "TOOL":
        span.kind, span.name = "tool", name.removeprefix("Tool.")
        errors = (e.child("attributes").text("exception.message") for e in raw.children("events"))
        span.output = next(filter(None, errors), None) if span.failed else span.output
    return span


def _as_call(span: Span, raw: Fields) -> None:
    response, span.kind = raw.quietly(span.output), "call"
    names = (
        _attribute(raw, "mlflow.llm.model"),
        _attribute(raw, "model"),
        response.raw("model"),
        first_of(span.input, "model"),
    )
    span.name = next((name for name in names if name and isinstance(name, str)), None)
    provider = _attribute(raw, "mlflow.llm.provider")
    span.provider = provider if isinstance(provider, str) else None
    span.call_id = response.name("id")
    # The provider's own object says more than MLflow's summary of it.
    if usage := first_of(span.output, "usage", "usage_metadata"):
        span.usage = provider_usage(
            raw.holding(usage, "attributes", "mlflow.spanOutputs"), span.name
        )
    else:
        span.usage = OPENAI.read(raw.holding(_attribute(raw, "mlflow.chat.tokenUsage")), span.name)
    span.cost_usd = recorded_cost(response.child("usage"))
    for each in (response, response.child("provider_data")):
        add_modifiers(span.usage, each)
    span.fallback_cost_usd = raw.quietly(_attribute(raw, "mlflow.llm.cost")).amount("total_cost")


def _attribute(span: Fields, key: str) -> Any:
    value = span.child("attributes").raw(key)
    return parse_embedded(value) if isinstance(value, str) else value


def _mark_cache_hits(calls: list[Span], total: Usage, answered: set[Any]) -> None:
    """DSPy's cache replays a reply with its usage and no flag, but the trace's total lacks it.

    `answered` holds the replies of the file so far, and gains those of this trace.
    """
    own = [call for call in calls if str(call.source.raw("name")).endswith("__call__")]
    repeats = []
    for call in own:
        reply = (call.call_id, call.usage.context_tokens, call.usage.output_tokens)
        repeats.append(bool(call.call_id) and reply in answered)
        answered.add(reply)
    longest_hit = _LONGEST_CACHE_HIT_MS if total.context_tokens else _LONGEST_PLAIN_CACHE_HIT_MS
    logged = sum(call.usage.context_tokens or 0 for call in own)
    excess = logged - (total.context_tokens or 0)
    likeliest_first = sorted(
        zip(own, repeats, strict=True), key=lambda each: (not each[1], each[0].duration_ms or 0)
    )
    for call, is_repeat in likeliest_first:
        may_hit = is_repeat or (call.duration_ms is not None and call.duration_ms <= longest_hit)
        may_hit &= _attribute(call.source, "cache") is not False
        if may_hit and 0 < (tokens := call.usage.context_tokens or 0) <= excess:
            call.cache_hit, excess = True, excess - tokens


def _trace(db: sqlite3.Connection, trace_id: str) -> dict[str, Any]:
    def rows(table: str, columns: str, key: str = "trace_id", order: str = "rowid") -> list[Any]:
        query = f"SELECT {columns} FROM {table} WHERE {key} = ? ORDER BY {order}"
        return db.execute(query, [trace_id]).fetchall() if table in tables_in(db) else []

    spans = rows("spans", "content", order="start_time_unix_nano")
    scores = rows("assessments", "name, value, valid, assessment_type")
    metadata = dict(map(tuple, rows("trace_request_metadata", "key, value", "request_id")))
    # Newer stores keep these in columns of their own, and no longer among the metadata.
    columns = dict(rows("trace_info", "*", "request_id")[0])
    total = {name: columns.get(name) for name in ("input_tokens", "output_tokens", "total_tokens")}
    metadata.setdefault("mlflow.trace.tokenUsage", total)
    metadata.setdefault("mlflow.trace.session", columns.get("session_id"))
    info = {
        "trace_id": trace_id,
        "trace_metadata": metadata,
        "assessments": [
            {"name": name, "feedback": {"value": parse_embedded(str(value))}, "valid": bool(valid)}
            for name, value, valid, kind in scores
            if kind == "feedback"
        ],
    }
    return {"info": info, "data": {"spans": [parse_embedded(str(row[0])) for row in spans]}}


READER = TranscriptReader(FORMAT, _recognises, _read)
DATABASE = Database(
    READER,
    {"trace_info", "trace_request_metadata"},
    "SELECT request_id FROM trace_info ORDER BY timestamp_ms, request_id",
    _trace,
    frozenset({"spans", "assessments"}),
)
