"""opentraces as ctxrot exports it: role `assistant`, and cached tokens inside `input_tokens`.

Only for ReAct sessions that completed and kept their content; the store holds the other kinds.
"""

import json
from collections.abc import Iterable
from pathlib import Path

from ..model import Json, Run
from .ctxrot_rows import VERSION, rows
from .files import write_jsonl


def write(path: Path, runs: Iterable[Run]) -> None:
    write_jsonl(path, map(_record, runs))


def _record(run: Run) -> Json:
    recorded = rows(run)
    session, summary = recorded.session, recorded.summary()
    tool_after = {tool["after_seq"]: tool for tool in recorded.tool_calls}
    return {
        "schema_version": "0.3.0",
        "trace_id": run.id,
        "session_id": run.id,
        "timestamp_start": session["started_at"],
        "agent": {"name": session["mode"], "model": None},
        "steps": [_step(call, tool_after.get(call["seq"])) for call in recorded.lm_calls],
        "metrics": {
            "total_steps": summary["total_calls"],
            "total_input_tokens": summary["total_prompt"],
            "total_output_tokens": summary["total_completion"],
            "total_cache_read_tokens": summary["total_cache_read"],
            "total_cache_creation_tokens": sum(call.usage.cache_write for call in run.calls),
            "total_duration_s": summary["total_duration_ms"] / 1000,
            "cache_hit_rate": round(summary["total_cache_read"] / summary["total_prompt"], 4),
            "estimated_cost_usd": summary["total_cost"],
        },
        "metadata": {
            "ctxrot_version": VERSION,
            "source": "dspy-callback",
            "framework": "dspy",
            "mode": session["mode"],
            "max_prompt_tokens": summary["max_prompt_tokens"],
        },
        "lifecycle": "final",
        "timestamp_end": session["ended_at"],
        "outcome": {"success": True, "terminal_state": "goal_reached"},
    }


def _step(call: Json, tool: Json | None) -> Json:
    step: Json = {
        "step_index": call["seq"],
        "role": "assistant",
        "token_usage": {
            "input_tokens": call["prompt_tokens"],
            "output_tokens": call["completion_tokens"],
            "cache_read_tokens": call["cache_read_tokens"],
            "cache_write_tokens": call["cache_write_tokens"],
        },
        "model": call["model"],
        "messages": json.loads(call["messages_json"]),
        "content": call["completion"],
        "timestamp": call["started_at"],
    }
    if tool:
        step["tool_calls"] = [
            {
                "tool_call_id": tool["id"],
                "tool_name": tool["tool_name"],
                "input": json.loads(tool["input_json"]),
                "duration_ms": tool["duration_ms"],
            }
        ]
        error = {"error": tool["error"]} if tool["error"] else {}
        step["observations"] = [
            {"source_call_id": tool["id"], "content": tool["output_text"], **error}
        ]
    return step
