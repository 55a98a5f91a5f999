"""JSONL of OpenAI-style message lists, with usage and a time on each reply."""

import json
from collections.abc import Iterable
from pathlib import Path

from ..model import Call, Json, Run, Usage
from .files import iso, write_jsonl


def write(path: Path, runs: Iterable[Run]) -> None:
    write_jsonl(path, map(_record, runs))


def _record(run: Run) -> Json:
    return header(run) | {"messages": messages(run, metered=True)}


def header(run: Run) -> Json:
    return {
        "session_id": run.id,
        "agent": run.agent,
        "model": run.model,
        "started_at": iso(run.started_at),
        "success": run.success,
    }


def messages(run: Run, *, metered: bool) -> list[Json]:
    conversation: list[Json] = [
        {"role": "system", "content": run.script.system},
        {"role": "user", "content": run.script.task},
    ]
    for call in run.calls:
        reply, *answers = _exchange(call)
        if metered:
            reply |= {"usage": usage(call.usage), "timestamp": iso(call.started_at)}
        conversation += [reply, *answers]
    return conversation


def usage(counts: Usage) -> Json:
    return {
        "prompt_tokens": counts.context,
        "completion_tokens": counts.output,
        "total_tokens": counts.context + counts.output,
        "prompt_tokens_details": {"cached_tokens": counts.cache_read},
    }


def _exchange(call: Call) -> list[Json]:
    reply: Json = {"role": "assistant", "content": call.turn.text or None}
    if action := call.turn.action:
        function = {"name": action.tool, "arguments": json.dumps(action.arguments)}
        reply["tool_calls"] = [{"id": call.tool_call_id, "type": "function", "function": function}]
        result = {"tool_call_id": call.tool_call_id, "name": action.tool, "content": action.result}
        return [reply, {"role": "tool", **result}]
    if call.turn.user_reply:
        return [reply, {"role": "user", "content": call.turn.user_reply}]
    return [reply]
