"""Harbor's ATIF trajectories, one folder per run, in which `prompt_tokens` includes the cache."""

import json
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path

from ..model import Call, Json, Run
from .files import iso, named, total_cost, write_text


def write(pattern: Path, runs: Iterable[Run]) -> None:
    for run in runs:
        write_text(named(pattern, run.id), [json.dumps(_trajectory(run), indent=1), "\n"])


def _trajectory(run: Run) -> Json:
    steps = [
        _step("system", run.script.system, run.started_at),
        _step("user", run.script.task, run.started_at),
    ]
    for call in run.calls:
        steps.append(_agent_step(call, run.model))
        if call.turn.user_reply:
            steps.append(_step("user", call.turn.user_reply, call.ended_at))
    return {
        "schema_version": "ATIF-v1.7",
        "session_id": run.id,
        "agent": {"name": run.agent, "version": "1.0.0", "model_name": run.model},
        "steps": [{"step_id": number, **step} for number, step in enumerate(steps, start=1)],
        "final_metrics": {
            "total_prompt_tokens": sum(call.usage.context for call in run.calls),
            "total_completion_tokens": sum(call.usage.output for call in run.calls),
            "total_cached_tokens": sum(call.usage.cache_read for call in run.calls),
            "total_cost_usd": total_cost(call.cost for call in run.calls),
            "total_steps": len(steps),
        },
    }


def _step(source: str, message: str, moment: datetime) -> Json:
    return {"timestamp": iso(moment), "source": source, "message": message}


def _agent_step(call: Call, model: str) -> Json:
    step = _step("agent", call.turn.text, call.started_at) | {"model_name": model}
    if action := call.turn.action:
        tool = {"function_name": action.tool, "arguments": action.arguments}
        step["tool_calls"] = [{"tool_call_id": call.tool_call_id, **tool}]
        result = {"source_call_id": call.tool_call_id, "content": action.result}
        step["observation"] = {"results": [result]}
    step["metrics"] = {
        "prompt_tokens": call.usage.context,
        "completion_tokens": call.usage.output,
        "cached_tokens": call.usage.cache_read,
        "cost_usd": call.cost,
    }
    return step
