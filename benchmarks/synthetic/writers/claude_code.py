"""Claude Code transcripts: a file per session and per sub-agent, and a line per content block."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from uuid import NAMESPACE_OID, uuid5

from ..model import Call, Json, Run
from .anthropic_messages import answer, blocks, usage
from .files import milliseconds, named, write_jsonl

CWD = "/srv/shop"
PROJECT = CWD.replace("/", "-")
PLACEHOLDER_OUTPUT_TOKENS = 1


def session_id(run: Run) -> str:
    return _uuid(run.id)


def write(pattern: Path, runs: Iterable[Run]) -> None:
    for run in runs:
        path = named(pattern, session_id(run))
        lines = _transcript(run)
        write_jsonl(path, [_snapshot(lines[0]), *lines])
        for call in run.calls:
            if call.turn.helpers:
                name = f"agent-{_agent_id(call)}.jsonl"
                write_jsonl(path.with_suffix("") / "subagents" / name, _transcript(run, call))


def _transcript(run: Run, parent: Call | None = None) -> list[Json]:
    """The lines of the main thread, or of the sub-agent that `parent` started."""
    common = {
        "isSidechain": parent is not None,
        "userType": "external",
        "cwd": CWD,
        "sessionId": session_id(run),
        "version": "2.1.2",
        "gitBranch": "main",
    }
    if parent:
        common["agentId"] = _agent_id(parent)
    calls = _thread(run, parent)
    lines: list[Json] = []
    for event in _events(run, calls):
        previous = lines[-1]["uuid"] if lines else None
        uuid = _uuid(f"{calls[0].id}/{len(lines)}")
        lines.append({"parentUuid": previous, **common, **event, "uuid": uuid})
    return lines


def _thread(run: Run, parent: Call | None) -> list[Call]:
    return [call for call in run.calls if call.parent_id == (parent.id if parent else None)]


def _events(run: Run, calls: list[Call]) -> Iterator[Json]:
    prompt = calls[0].opening_prompt or run.script.task
    yield _event({"role": "user", "content": prompt}, calls[0].started_at)
    for call in calls:
        for part in _reply(call, run.model_id):
            yield _event(part, call.replied_at) | {"requestId": f"req_{call.id[8:]}"}
        if message := answer(call):
            report = {"toolUseResult": _report(run, call)} if call.turn.helpers else {}
            yield _event(message, call.ended_at) | report


def _event(message: Json, moment: datetime) -> Json:
    timestamp = moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return {"type": message["role"], "message": message, "timestamp": timestamp}


def _reply(call: Call, model: str) -> Iterator[Json]:
    """Every part repeats the usage, and only the last has the real count of output tokens."""

    def part(block: Json, output: int, stop_reason: str | None) -> Json:
        return {
            "id": f"msg_{call.id[:24]}",
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": [block],
            "stop_reason": stop_reason,
            "usage": usage(replace(call.usage, output=output)),
        }

    # Thinking with its text withheld splits even a reply of one block, and adds no tokens.
    *earlier, last = [{"type": "thinking", "thinking": "", "signature": call.id}, *blocks(call)]
    yield from (part(block, PLACEHOLDER_OUTPUT_TOKENS, None) for block in earlier)
    yield part(last, call.usage.output, "tool_use" if call.turn.action else "end_turn")


def _report(run: Run, parent: Call) -> Json:
    """Repeats the usage of the sub-agent's last call, which a reader must not count again."""
    last = _thread(run, parent)[-1]
    return {
        "status": "completed",
        "agentId": _agent_id(parent),
        "content": blocks(last),
        "totalDurationMs": milliseconds(parent.replied_at, last.ended_at),
        "totalTokens": last.usage.context + last.usage.output,
        "usage": usage(last.usage),
    }


def _snapshot(prompt: Json) -> Json:
    """Bookkeeping that opens a transcript, and that has no session id."""
    owner = {"messageId": prompt["uuid"]}
    return {
        "type": "file-history-snapshot",
        **owner,
        "snapshot": {**owner, "trackedFileBackups": {}, "timestamp": prompt["timestamp"]},
        "isSnapshotUpdate": False,
    }


def _agent_id(parent: Call) -> str:
    return parent.id[-8:]


def _uuid(name: str) -> str:
    return str(uuid5(NAMESPACE_OID, name))
