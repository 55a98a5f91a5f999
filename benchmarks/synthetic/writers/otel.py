"""OTLP JSON with the GenAI conventions, one trace per file. `input_tokens` includes the cache."""

import json
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from ..model import Call, Json, Run
from .files import named, write_text

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
KIND_INTERNAL, KIND_CLIENT = 1, 3
STATUS_ERROR = 2


def write(pattern: Path, runs: Iterable[Run]) -> None:
    for run in runs:
        resource = {"attributes": _attributes({"service.name": run.agent})}
        scope = {"scope": {"name": "synthetic"}, "spans": _trace(run)}
        export = {"resourceSpans": [{"resource": resource, "scopeSpans": [scope]}]}
        write_text(named(pattern, run.id), [json.dumps(export), "\n"])


def _trace(run: Run) -> list[Json]:
    trace, root_id = {"traceId": run.calls[0].id}, run.id.zfill(16)
    attributes = _conversation(run) | {"gen_ai.agent.name": run.agent}
    root = _span(root_id, "invoke_agent", run.agent, run.started_at, run.ended_at, attributes)
    children = [trace | {"parentSpanId": root_id} | span for span in _children(run)]
    # Spans are exported as they end, so the root comes last.
    return [*children, trace | root]


def _children(run: Run) -> Iterator[Json]:
    history = [_text("system", run.script.system), _text("user", run.script.task)]
    for call in run.calls:
        reply = _reply(call)
        yield _chat(run, call, history, reply)
        history.append(reply)
        if action := call.turn.action:
            attributes = {"gen_ai.tool.name": action.tool, "gen_ai.tool.call.id": call.tool_call_id}
            times = call.replied_at, call.ended_at
            span = _span(call.id[16:], "execute_tool", action.tool, *times, attributes)
            yield span | ({"status": {"code": STATUS_ERROR}} if action.failed else {})
            part = {"type": "tool_call_response", "id": call.tool_call_id}
            history.append({"role": "tool", "parts": [part | {"response": action.result}]})
        elif call.turn.user_reply:
            history.append(_text("user", call.turn.user_reply))


def _chat(run: Run, call: Call, history: list[Json], reply: Json) -> Json:
    finish_reason = "tool_call" if call.turn.action else "stop"
    attributes = _conversation(run) | {
        "gen_ai.request.model": run.model_id,
        "gen_ai.response.id": f"chatcmpl-{call.id[:20]}",
        "gen_ai.usage.input_tokens": call.usage.context,
        "gen_ai.usage.output_tokens": call.usage.output,
        "gen_ai.usage.cache_read.input_tokens": call.usage.cache_read,
        "gen_ai.input.messages": json.dumps(history),
        "gen_ai.output.messages": json.dumps([reply | {"finish_reason": finish_reason}]),
    }
    span = _span(call.id[:16], "chat", run.model_id, call.started_at, call.replied_at, attributes)
    return span | {"kind": KIND_CLIENT}


def _conversation(run: Run) -> Json:
    return {"gen_ai.conversation.id": run.id, "gen_ai.provider.name": run.provider}


def _reply(call: Call) -> Json:
    message = _text("assistant", call.turn.text)
    if action := call.turn.action:
        part = {"id": call.tool_call_id, "name": action.tool, "arguments": action.arguments}
        message["parts"].append({"type": "tool_call", **part})
    return message


def _text(role: str, text: str) -> Json:
    return {"role": role, "parts": [{"type": "text", "content": text}] if text else []}


def _span(
    span_id: str, operation: str, subject: str, start: datetime, end: datetime, attributes: Json
) -> Json:
    return {
        "spanId": span_id,
        "name": f"{operation} {subject}",
        "kind": KIND_INTERNAL,
        "startTimeUnixNano": _nanoseconds(start),
        "endTimeUnixNano": _nanoseconds(end),
        "attributes": _attributes({"gen_ai.operation.name": operation} | attributes),
        "status": {},
    }


def _attributes(values: Json) -> list[Json]:
    # OTLP's JSON spells 64-bit integers as strings.
    return [
        {"key": key, "value": {"intValue" if isinstance(value, int) else "stringValue": str(value)}}
        for key, value in values.items()
    ]


def _nanoseconds(moment: datetime) -> str:
    return str((moment - EPOCH) // timedelta(microseconds=1) * 1000)
