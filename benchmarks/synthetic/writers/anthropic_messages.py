"""JSONL of Anthropic-style message lists, in which `input_tokens` leaves cached tokens out."""

from collections.abc import Iterable
from pathlib import Path

from ..model import Call, Json, Run, Usage
from .files import write_jsonl
from .openai_messages import header


def write(path: Path, runs: Iterable[Run]) -> None:
    write_jsonl(path, map(_record, runs))


def _record(run: Run) -> Json:
    messages: list[Json] = [{"role": "user", "content": run.script.task}]
    for call in run.calls:
        messages.append({"role": "assistant", "content": blocks(call), "usage": usage(call.usage)})
        if message := answer(call):
            messages.append(message)
    return header(run) | {"model": run.model_id, "system": run.script.system, "messages": messages}


def blocks(call: Call) -> list[Json]:
    content: list[Json] = [{"type": "text", "text": call.turn.text}] if call.turn.text else []
    if action := call.turn.action:
        use = {"id": _tool_use_id(call), "name": action.tool, "input": action.arguments}
        content.append({"type": "tool_use", **use})
    return content


def answer(call: Call) -> Json | None:
    """What followed a reply. A tool's result is a user's message too."""
    if action := call.turn.action:
        result = {
            "type": "tool_result",
            "tool_use_id": _tool_use_id(call),
            "content": action.result,
            "is_error": action.failed,
        }
        return {"role": "user", "content": [result]}
    return {"role": "user", "content": call.turn.user_reply} if call.turn.user_reply else None


def usage(counts: Usage) -> Json:
    return {
        "input_tokens": counts.uncached,
        "cache_creation_input_tokens": counts.cache_write,
        "cache_read_input_tokens": counts.cache_read,
        "output_tokens": counts.output,
    }


def _tool_use_id(call: Call) -> str:
    return f"toolu_{call.id[:24]}"
