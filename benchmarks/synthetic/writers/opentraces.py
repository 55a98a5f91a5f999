"""opentraces 0.3.0 JSONL, in which `input_tokens` leaves cached tokens out."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from uuid import UUID

from ..model import Call, Json, Quirk, Run
from .files import iso, milliseconds, write_jsonl


def write(path: Path, runs: Iterable[Run]) -> None:
    write_jsonl(path, (snapshot for run in runs for snapshot in _generations(run)))


def _generations(run: Run) -> Iterator[Json]:
    if run.quirk is Quirk.TWO_GENERATIONS:
        halfway = replace(run, calls=run.calls[: len(run.calls) // 2])
        yield record(halfway) | {"lifecycle": "provisional", "outcome": {}}
        yield record(run) | {"generation_index": 1}
    else:
        yield record(run)


def record(run: Run) -> Json:
    steps = _steps(run)
    return {
        "schema_version": "0.3.0",
        "trace_id": str(UUID(run.calls[-1].id, version=4)),
        "session_id": run.id,
        "timestamp_start": iso(run.started_at),
        "timestamp_end": iso(run.ended_at),
        "task": {"description": run.script.task, "source": "user_prompt"},
        "agent": {"name": run.agent, "model": run.model},
        "system_prompts": {"main": run.script.system},
        "steps": steps,
        "outcome": {
            "success": run.success,
            "terminal_state": "goal_reached" if run.success else "abandoned",
        },
        "metrics": _metrics(run, len(steps)),
        "lifecycle": "final",
        "generation_index": 0,
        "metadata": {"synthetic": True},
    }


def _steps(run: Run) -> list[Json]:
    steps: list[Json] = []
    index_of_call: dict[str, int] = {}

    def add(step: Json, parent_id: str | None = None) -> None:
        thread: Json = {"call_type": "main"}
        if parent_id:
            thread = {"call_type": "subagent", "parent_step": index_of_call[parent_id]}
        steps.append({"step_index": len(steps) + 1, **step, **thread})

    add(_user_step(run.script.task, run.started_at))
    for call in run.calls:
        if call.opening_prompt:
            add(_user_step(call.opening_prompt, call.started_at), call.parent_id)
        add(_agent_step(call, run.model), call.parent_id)
        index_of_call[call.id] = len(steps)
        if call.turn.user_reply:
            add(_user_step(call.turn.user_reply, call.ended_at), call.parent_id)
    return steps


def _user_step(text: str, moment: datetime) -> Json:
    return {"role": "user", "content": text, "timestamp": iso(moment)}


def _agent_step(call: Call, model: str) -> Json:
    step: Json = {
        "role": "agent",
        "content": call.turn.text or None,
        "model": model,
        "timestamp": iso(call.started_at),
        "token_usage": {
            "input_tokens": call.usage.uncached,
            "output_tokens": call.usage.output,
            "cache_read_tokens": call.usage.cache_read,
            "cache_write_tokens": call.usage.cache_write,
        },
    }
    if action := call.turn.action:
        step["tool_calls"] = [
            {
                "tool_call_id": call.tool_call_id,
                "tool_name": action.tool,
                "input": action.arguments,
                "duration_ms": milliseconds(call.replied_at, call.ended_at),
            }
        ]
        error = action.result.splitlines()[-1] if action.failed else None
        step["observations"] = [
            {"source_call_id": call.tool_call_id, "content": action.result, "error": error}
        ]
    return step


def _metrics(run: Run, total_steps: int) -> Json:
    uncached = sum(call.usage.uncached for call in run.calls)
    cache_read = sum(call.usage.cache_read for call in run.calls)
    return {
        "total_steps": total_steps,
        "total_input_tokens": uncached,
        "total_output_tokens": sum(call.usage.output for call in run.calls),
        "total_cache_read_tokens": cache_read,
        "total_cache_creation_tokens": sum(call.usage.cache_write for call in run.calls),
        "total_duration_s": milliseconds(run.started_at, run.ended_at) / 1000,
        "cache_hit_rate": round(cache_read / (uncached + cache_read), 4),
    }
