"""mini-swe-agent trajectories, one file per run."""

import json
from collections.abc import Iterable
from pathlib import Path

from ..harnesses import SHELL
from ..model import Call, Json, Run
from .files import named, total_cost, write_text
from .openai_messages import usage


def session_id(run: Run) -> str:
    return f"backlog__task-{run.number:03}"


def write(pattern: Path, runs: Iterable[Run]) -> None:
    for run in runs:
        write_text(named(pattern, session_id(run)), [json.dumps(_trajectory(run)), "\n"])


def _trajectory(run: Run) -> Json:
    messages: list[Json] = [
        {"role": "system", "content": SHELL.system(run.script)},
        {"role": "user", "content": SHELL.task(run.script)},
    ]
    for call in run.calls:
        assert call.turn.action is not None
        extra = {"response": _response(call, run.model)}
        messages.append({"role": "assistant", "content": call.reply, "extra": extra})
        messages.append({"role": "user", "content": SHELL.observation(call.turn.action)})
    return {
        "info": {
            "exit_status": "Submitted",
            "submission": "",
            "model_stats": {
                "instance_cost": total_cost(call.cost for call in run.calls),
                "api_calls": len(run.calls),
            },
            "mini_version": "1.15.0",
            "config": {"model": {"model_name": run.model}, "environment": {"cwd": "/repo"}},
        },
        "messages": messages,
        "trajectory_format": "mini-swe-agent-1",
        "instance_id": session_id(run),
    }


def _response(call: Call, model: str) -> Json:
    message = {"role": "assistant", "content": call.reply}
    return {
        "id": f"gen-{call.id[:20]}",
        "model": model,
        "object": "chat.completion",
        "created": int(call.started_at.timestamp()),
        "choices": [{"index": 0, "finish_reason": "stop", "message": message}],
        "usage": usage(call.usage) | {"cost": call.cost},
    }
