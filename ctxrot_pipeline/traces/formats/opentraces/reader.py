"""opentraces records, 0.1.0 to 0.9.0, as its own tool writes them and in the ctxrot dialect."""

import re
from typing import Any

from ctxrot_pipeline.core.display import counted
from ctxrot_pipeline.core.problems import Code, Severity
from ctxrot_pipeline.traces.formats.ctxrot.dspy_calls import (
    OPENTRACES_RANK,
    adapt_tool_call,
    prompt_parts,
    sub_query_thread,
)
from ctxrot_pipeline.traces.formats.opentraces.usage import (
    infer_input_includes_cache,
    step_usage,
    total_usage,
)
from ctxrot_pipeline.traces.model import (
    CLAUDE_CODE,
    MAIN_THREAD,
    Session,
    Step,
    ToolCall,
    Usage,
    key_of_id,
)
from ctxrot_pipeline.traces.parsing.fields import Fields
from ctxrot_pipeline.traces.parsing.history import History
from ctxrot_pipeline.traces.parsing.shared_totals import share_out
from ctxrot_pipeline.traces.parsing.split_replies import (
    SYNTHETIC_MODEL,
    is_failed_copy,
    is_same_call,
    merge_into,
)
from ctxrot_pipeline.traces.parsing.threads import Conversations
from ctxrot_pipeline.traces.reader import RecordReader, UnusableRecordError

FORMAT = "opentraces"

# The opentraces tool keeps this many characters of a result.
_CUT_AT = 10_000
_SEPARATORS = re.compile(r"[\W_]")
_SIGNATURE_KEYS = {"schema_version", "trace_id", "session_id", "agent", "steps"}


def _recognises(value: Any) -> bool:
    """Loosely, so that a record that lacks a required key is explained rather than unknown."""
    if not isinstance(value, dict) or len(_SIGNATURE_KEYS & value.keys()) < 3:
        return False
    return "steps" in value or "messages" not in value


def _read(record: Fields) -> Session:
    session_id = record.name("session_id", "trace_id")
    if session_id is None:
        raise UnusableRecordError("it has neither a session_id nor a trace_id")
    if not isinstance(record.raw("steps"), list | None):
        raise UnusableRecordError("its steps is not an array")
    agent, outcome = record.child("agent"), record.child("outcome")
    task = record.child("task")
    session = Session(
        session_id,
        FORMAT,
        record.location,
        key_of_id(session_id),
        precedence=(OPENTRACES_RANK, record.count("generation_index") or 0),
        agent=agent.name("name"),
        agent_version=agent.name("version"),
        model=agent.name("model"),
        started_at=record.time("timestamp_start"),
        ended_at=record.time("timestamp_end"),
        success=outcome.flag("success"),
        terminal_state=outcome.name("terminal_state"),
        remote=task.text("repository_url") or task.text("repository"),
        branch=record.child("environment").child("vcs").text("branch"),
        title=task.text("description"),
    )
    return _StepReader(record, session).read()


class _StepReader:
    def __init__(self, record: Fields, session: Session) -> None:
        self._record = record
        self._session = session
        self._history, self._conversations = History(session), Conversations(session)
        # For each branch, the thread of its latest call.
        self._threads: dict[str, str] = {}
        self._steps = list(record.children("steps"))
        metadata = record.child("metadata")
        self._by_ctxrot = (
            metadata.raw("ctxrot_version") is not None or metadata.raw("source") == "dspy-callback"
        )
        self._by_claude_code = _SEPARATORS.sub("", session.agent or "").lower() == "claudecode"
        if self._by_claude_code:
            session.agent = CLAUDE_CODE
        project = metadata.raw("project")
        session.project = project if isinstance(project, str) else None
        if self._by_ctxrot and session.success:
            # To ctxrot, that means only that the program returned.
            session.success = None
        session.dspy = self._by_ctxrot or metadata.raw("framework") == "dspy"
        self._input_includes_cache = self._by_ctxrot or (
            not self._by_claude_code and infer_input_includes_cache(record, self._steps)
        )
        self._numbers: dict[int | None, int] = {}
        self._latest: dict[str, Step] = {}
        self._calls: dict[str | None, ToolCall] = {}
        self._has_system_prompt: set[str] = set()
        self._spoken_to: set[str] = set()
        self._parentless_thread: str | None = None
        self._repeated = 0

    def read(self) -> Session:
        task = self._session.title
        if task and not any(fields.raw("role") == "user" for fields in self._steps):
            self._history.add_text("user", task)
        for position, fields in enumerate(self._steps, start=1):
            thread = self._thread(fields, position)
            usage = step_usage(fields, self._input_includes_cache)
            role = fields.raw("role")
            if role in ("system", "user"):
                self._history.add_text(role, fields.text("content"), thread)
                self._spoken_to.add(thread)
            elif fields.raw("model") == SYNTHETIC_MODEL:
                fields.note(Code.NOT_A_CALL, "The client wrote this reply itself; it is no call.")
            elif role in ("agent", "assistant") or usage != Usage():
                self._add_call(fields, thread, usage, is_last=position == len(self._steps))
            else:
                self._history.add_text("user", fields.text("content"), thread)
            self._add_observations(fields, self._threads.get(thread, thread))
        if self._repeated:
            self._note_repeated_usage()
        # Other producers' totals are estimates from price tables of their own.
        if self._by_ctxrot and not any(step.failed for step in self._session.steps):
            metrics = self._record.child("metrics")
            self._session.recorded_total_usd = metrics.amount("estimated_cost_usd")
        steps = self._session.steps
        self._session.prompts = lambda: (step.source.get("messages") for step in steps)
        session = self._history.finish()
        self._conversations.name({MAIN_THREAD: None})
        if not self._by_ctxrot and not any(step.usage.context_tokens for step in steps):
            metrics = self._record.child("metrics")
            share_out(total_usage(metrics, session.agent), session, metrics)
        return session

    def _note_repeated_usage(self) -> None:
        message = f"{counted(self._repeated, 'step')} repeated the usage of the step before"
        if self._by_claude_code:
            self._record.note(Code.MERGED_USAGE, f"{message} and became part of its call.")
        elif not self._by_ctxrot:
            message += "; only claude-code's are merged, so calls may be counted twice."
            self._record.note(Code.AMBIGUOUS_USAGE, message, Severity.WARNING)

    def _thread(self, fields: Fields, position: int) -> str:
        kind, parent = fields.raw("call_type"), fields.count("parent_step")
        if kind == "sub_query":
            return sub_query_thread(len(self._session.steps) + 1)
        if kind == "subagent" and parent is None:
            self._parentless_thread = self._parentless_thread or f"sub-agent-at-{position}"
            return self._parentless_thread
        self._parentless_thread = None
        if parent is not None and kind not in ("main", "action"):
            return f"sub-agent-{parent}"
        # In Claude Code's records the label falls on ordinary replies that start with thinking.
        if kind == "warmup" and not self._by_claude_code:
            return f"warmup-{position}"
        return MAIN_THREAD

    def _add_call(self, fields: Fields, thread: str, usage: Usage, is_last: bool) -> None:
        step = Step(
            thread,
            fields.name("model") or self._session.model,
            fields.time("timestamp"),
            fields.text("content"),
            [self._tool_call(call) for call in fields.children("tool_calls")],
            usage,
            parent_step=self._numbers.get(fields.count("parent_step")),
            location=fields.location,
            source=fields.value,
        )
        previous = self._latest.get(thread)
        after_user = thread in self._spoken_to
        self._spoken_to.discard(thread)
        repeats_usage = previous is not None and is_same_call(previous, step, after_user)
        self._repeated += repeats_usage and (self._by_claude_code or bool(usage.cache_read_tokens))
        if previous and repeats_usage and self._by_claude_code:
            merge_into(previous, step)
        else:
            self._add_step(step, fields, previous, is_last)
        if (index := fields.count("step_index")) is not None:
            self._numbers[index] = len(self._session.steps)

    def _add_step(self, step: Step, fields: Fields, previous: Step | None, is_last: bool) -> None:
        if self._by_ctxrot:
            ends_in_error = self._session.terminal_state == "error"
            if previous and is_failed_copy(previous, step, ends_in_error and is_last):
                message = (
                    "The step copies the call before it, which is how ctxrot exports a failure."
                )
                fields.note(Code.FAILED_CALL, message)
                step.failed, step.text, step.usage = True, None, Usage()
            for call in step.tool_calls:
                adapt_tool_call(call, step.text, self._session.agent)
        branch, parts = step.thread, prompt_parts(fields.raw("messages"), fields)
        if self._session.dspy:
            self._conversations.place(step, parts)
        self._add_system_prompt(fields.text("system_prompt_hash"), step.thread)
        self._history.add_call(step, parts)
        if not step.failed:
            self._latest[branch], self._threads[branch] = step, step.thread

    def _add_system_prompt(self, key: str | None, thread: str) -> None:
        if key is not None and thread not in self._has_system_prompt:
            self._has_system_prompt.add(thread)
            if text := self._record.child("system_prompts").text(key):
                self._history.add_text("system", text, thread)

    def _tool_call(self, fields: Fields) -> ToolCall:
        call = ToolCall(
            fields.name("tool_name") or "unknown",
            fields.name("tool_call_id"),
            fields.raw("input"),
            duration_ms=fields.count("duration_ms"),
        )
        self._calls[call.call_id] = call
        return call

    def _add_observations(self, fields: Fields, thread: str) -> None:
        for observation in fields.children("observations"):
            call = self._calls.pop(observation.name("source_call_id"), None)
            content, error = observation.text("content"), observation.text("error")
            self._session.cuts_results |= len(content or "") == _CUT_AT
            if call is None:
                self._history.add_text("tool", content, thread)
            elif error != "no_result":
                call.output, call.error, call.source = content, bool(error), observation.value
                if not (self._by_ctxrot and self._session.agent == "rlm"):
                    self._history.add_result(call, thread)


READER = RecordReader(FORMAT, _recognises, _read)
