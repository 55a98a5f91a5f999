"""ctxrot's native JSONL, whose records are the rows that its store holds for a session."""

from collections import defaultdict
from typing import Any

from ctxrot_pipeline.problems import Code
from ctxrot_pipeline.readers.base import RecordReader, UnusableRecordError
from ctxrot_pipeline.readers.dspy_calls import (
    NATIVE_RANK,
    adapt_tool_call,
    prompt_parts,
    shared_identity,
    sub_query_thread,
)
from ctxrot_pipeline.readers.fields import Fields
from ctxrot_pipeline.readers.history import History
from ctxrot_pipeline.readers.usage import counted_usage
from ctxrot_pipeline.sources.json_values import parse_embedded
from ctxrot_pipeline.trace import MAIN_THREAD, Session, Step, ToolCall

FORMAT = "ctxrot-native"

_SUCCESS = {"completed": True, "errored": False}


def _recognises(value: Any) -> bool:
    return isinstance(value, dict) and "lm_calls" in value and "session" in value


def read_rows(record: Fields, format_name: str = FORMAT, rank: int = NATIVE_RANK) -> Session:
    if not isinstance(record.raw("lm_calls"), list):
        raise UnusableRecordError("its lm_calls is not an array")
    session = _session(record, format_name)
    tools: dict[int | None, list[ToolCall]] = defaultdict(list)
    for row in record.children("tool_calls"):
        tools[row.count("after_seq")].append(_tool_call(row))
    history = History(session)
    numbers: dict[int | None, int] = {}
    action: Step | None = None
    for row in record.children("lm_calls"):
        step = _step(row, session)
        step.parent_step = numbers.get(row.count("parent_seq"))
        prompt = prompt_parts(_embedded(row, "messages_json"), row)
        number = history.add_call(step, prompt)
        if (seq := row.count("seq")) is not None:
            numbers[seq] = number
        # A tool that follows a sub-query was still called by the action's code.
        action = step if step.thread == MAIN_THREAD or action is None else action
        for call in tools.pop(seq, []):
            adapt_tool_call(call, action.text, session.agent)
            action.tool_calls.append(call)
            # What an RLM's tool returns goes to its code, not into its context.
            if session.agent != "rlm":
                history.add_result(call, action.thread)
    for calls in tools.values():
        for call in calls:
            adapt_tool_call(call, None, session.agent)
            session.early_tool_calls.append(call)
    # A session only grows, so of two copies the longer is the later.
    session.precedence = (rank, 2 * len(session.steps) + (session.terminal_state is not None))
    return history.finish()


def _session(record: Fields, format_name: str) -> Session:
    row = record.child("session")
    session_id = row.name("id")
    if session_id is None:
        raise UnusableRecordError("its session has no id")
    state = row.name("terminal_state")
    return Session(
        session_id,
        format_name,
        record.location,
        shared_identity(session_id),
        agent=row.name("mode") or "dspy-agent",
        model=row.name("model"),
        started_at=row.time("started_at"),
        ended_at=row.time("ended_at"),
        success=_SUCCESS.get(state or ""),
        terminal_state=state,
        dspy=True,
    )


def _step(row: Fields, session: Session) -> Step:
    model = row.name("model")
    step = Step(
        model=session.model if model in (None, "unknown") else model,
        timestamp=row.time("started_at"),
        duration_ms=row.count("duration_ms"),
        location=row.location,
    )
    if row.text("call_type") == "sub_query":
        step.thread = sub_query_thread(len(session.steps) + 1)
    if row.raw("error") is not None:
        step.failed = True
        if row.raw("completion") or row.raw("prompt_tokens") or row.raw("cost"):
            message = "The call failed; its text, tokens and cost are an earlier call's and unused."
            row.note(Code.FAILED_CALL, message)
        return step
    step.text = row.text("completion")
    step.cost_usd = row.amount("cost")
    step.usage = counted_usage(
        row,
        row.count("prompt_tokens"),
        row.count("completion_tokens"),
        row.count("cache_read_tokens"),
        row.count("cache_write_tokens"),
        input_includes_cache=True,
    )
    return step


def _tool_call(row: Fields) -> ToolCall:
    return ToolCall(
        row.name("tool_name") or "unknown",
        row.name("id"),
        _embedded(row, "input_json"),
        row.text("output_text"),
        row.count("output_tokens_est"),
        error=row.raw("error") is not None,
        duration_ms=row.count("duration_ms"),
    )


def _embedded(row: Fields, key: str) -> Any:
    text = row.text(key)
    return None if text is None else parse_embedded(text)


READER = RecordReader(FORMAT, _recognises, read_rows)
