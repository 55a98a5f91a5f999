"""An opentraces 0.3.0 record that the strict schema accepts. What has no field is in `metadata`."""

import json
from collections import defaultdict

from ctxrot_pipeline.traces.formats.ctxrot.writer import CTXROT_VERSION, native_record
from ctxrot_pipeline.traces.model import MAIN_THREAD, Session
from ctxrot_pipeline.traces.store.rows import (
    EXPORT_METADATA_KEY,
    OPENTRACES_COUNTS,
    Row,
    known,
    without,
)

_TERMINAL_STATES = {
    "errored": "error",
    **{state: state for state in ("goal_reached", "interrupted", "error", "abandoned")},
}
_SESSION_FIELDS = ("id", "started_at", "ended_at", "model", "success", "unread_inputs")
_CALL_FIELDS = ("seq", "model", "started_at", "completion", "messages_json", "inputs")
_TOOL_FIELDS = ("after_seq", "tool_name", "duration_ms", "input_json", "output_text", "error")


def opentraces_record(session: Session, task: str | None = None) -> Row:
    rows = native_record(session)
    head, totals = rows["session"], rows["summary"]
    tools: dict[int, list[Row]] = defaultdict(list)
    for tool in rows["tool_calls"]:
        tools[tool["after_seq"]].append(tool)
    steps, step_extras = _steps(rows["lm_calls"], tools, head.get("unread_inputs", []))
    outcome = known(success=session.success, terminal_state=_end_of(session), reward=session.score)
    return known(
        schema_version="0.3.0",
        trace_id=head["id"],
        session_id=head["id"],
        timestamp_start=head["started_at"],
        timestamp_end=head["ended_at"],
        agent={"name": session.agent or "unknown", "model": session.model},
        task={"description": task} if task else None,
        steps=steps,
        outcome=outcome or None,
        metrics=_metrics(session, steps, totals),
        lifecycle="final" if session.terminal_state else "provisional",
        metadata=known(
            ctxrot_version=CTXROT_VERSION,
            source="dspy-callback" if session.dspy else session.format,
            framework="dspy" if session.dspy else None,
            mode=session.agent,
            max_prompt_tokens=totals["max_prompt_tokens"],
            input_tokens_include_cache=True,
            **{
                EXPORT_METADATA_KEY: {
                    **rows["ctxrot_pipeline"],
                    "session": without(head, *_SESSION_FIELDS),
                    "steps": step_extras,
                    "early_tool_calls": tools[0],
                }
            },
        ),
    )


def _end_of(session: Session) -> str | None:
    """A program that returned has reached its goal only if something says that it succeeded."""
    if session.terminal_state != "completed":
        return _TERMINAL_STATES.get(session.terminal_state or "")
    if session.success:
        return "goal_reached"
    return "interrupted" if session.out_of_iterations else None


def _steps(
    calls: list[Row], tools: dict[int, list[Row]], unread_inputs: list[Row]
) -> tuple[list[Row], dict[str, Row]]:
    steps: list[Row] = []
    extras: dict[str, Row] = {}
    index_of_seq: dict[int | None, int] = {}
    used_ids: set[str] = set()

    def add_inputs(inputs: list[Row], thread_fields: Row) -> None:
        for message in inputs:
            role = "system" if message["role"] == "system" else "user"
            step = {"step_index": len(steps) + 1, "role": role, "content": message["content"]}
            steps.append({**step, **thread_fields})

    for call in calls:
        is_main = call["thread"] == MAIN_THREAD
        thread_fields = known(
            call_type=("main" if call["call_type"] else None) if is_main else "subagent",
            parent_step=index_of_seq.get(call["parent_seq"]),
        )
        add_inputs(call.get("inputs", []), thread_fields)
        index = index_of_seq[call["seq"]] = len(steps) + 1
        by_id = {_unique_id(tool, used_ids): tool for tool in tools[call["seq"]]}
        steps.append({"step_index": index, **_agent_step(call, by_id), **thread_fields})
        extras[str(index)] = known(
            **without(call, *_CALL_FIELDS, *OPENTRACES_COUNTS.values()),
            messages=call["messages_json"] and json.loads(call["messages_json"]),
            tool_calls={id_: _tool_extras(tool) for id_, tool in by_id.items()} or None,
        )
    add_inputs(unread_inputs, {})
    return steps, extras


def _agent_step(call: Row, tools: dict[str, Row]) -> Row:
    tool_calls = [
        known(
            tool_call_id=id_,
            tool_name=tool["tool_name"],
            input=arguments if isinstance(arguments := _arguments(tool), dict) else None,
            duration_ms=tool["duration_ms"],
        )
        for id_, tool in tools.items()
    ]
    observations = [
        {"source_call_id": id_, "content": tool["output_text"], **known(error=tool["error"])}
        for id_, tool in tools.items()
    ]
    return known(
        role="agent",
        model=call["model"],
        content=call["completion"],
        timestamp=call["started_at"],
        token_usage={name: call[column] for name, column in OPENTRACES_COUNTS.items()},
        tool_calls=tool_calls or None,
        observations=observations or None,
    )


def _tool_extras(tool: Row) -> Row:
    arguments = _arguments(tool)
    return {
        **known(**without(tool, *_TOOL_FIELDS)),
        "id": tool["id"],
        # The schema's `input` must be an object.
        **known(arguments=None if isinstance(arguments, dict) else arguments),
    }


def _metrics(session: Session, steps: list[Row], totals: Row) -> Row:
    costs = [step.cost_usd for step in session.steps if not step.failed]
    is_cost_whole = bool(costs) and None not in costs
    prompt, cache_read = totals["total_prompt"], totals["total_cache_read"]
    return {
        "total_steps": len(steps),
        "total_input_tokens": prompt,
        "total_output_tokens": totals["total_completion"],
        "total_cache_read_tokens": cache_read,
        "total_cache_creation_tokens": sum(s.usage.cache_write_tokens or 0 for s in session.steps),
        "total_duration_s": totals["total_duration_ms"] / 1000 or None,
        "cache_hit_rate": round(min(cache_read / prompt, 1), 4) if prompt else None,
        "estimated_cost_usd": totals["total_cost"] if is_cost_whole else session.recorded_total_usd,
    }


def _unique_id(tool: Row, used: set[str]) -> str:
    """Some sources give a call no id, and some reuse one."""
    id_: str = tool["id"] or "call"
    while id_ in used:
        id_ = f"{id_}-{len(used)}"
    used.add(id_)
    return id_


def _arguments(tool: Row) -> object:
    return tool["input_json"] and json.loads(tool["input_json"])["kwargs"]
