"""ATIF, Harbor's trajectory format, with its continuation files and its sub-agents."""

import os
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from ctxrot_pipeline.core.problems import Code, Severity
from ctxrot_pipeline.core.urls import url_of
from ctxrot_pipeline.inputs.pieces import Piece
from ctxrot_pipeline.traces.model import (
    CLAUDE_CODE,
    MAIN_THREAD,
    Role,
    Session,
    Step,
    ToolCall,
    Usage,
)
from ctxrot_pipeline.traces.parsing import providers
from ctxrot_pipeline.traces.parsing.chat import chat_session, id_from_place
from ctxrot_pipeline.traces.parsing.chat_content import parse_content
from ctxrot_pipeline.traces.parsing.fields import Fields
from ctxrot_pipeline.traces.parsing.history import History
from ctxrot_pipeline.traces.parsing.shared_totals import share_out
from ctxrot_pipeline.traces.parsing.split_replies import merge_into
from ctxrot_pipeline.traces.parsing.usage import Dialect, settled
from ctxrot_pipeline.traces.reader import RecordReader, UnusableRecordError

FORMAT = "atif"

_TOLERANCE = 1.01
_USAGE = Dialect(
    {
        "input": "prompt_tokens total_prompt_tokens",
        "output": "completion_tokens total_completion_tokens",
        "cache_read": "cached_tokens total_cached_tokens extra.cache_read_input_tokens",
        "cache_write": "extra.cache_creation_input_tokens extra.cache_write_tokens "
        "extra.cache_write_input_tokens extra.input_cache_creation "
        "extra.total_cache_creation_input_tokens",
        "cache_write_5m": "extra.cache_creation.ephemeral_5m_input_tokens",
        "cache_write_1h": "extra.cache_creation.ephemeral_1h_input_tokens",
        "reasoning": "extra.reasoning_tokens extra.reasoning_output_tokens extra.thoughts_tokens "
        "extra.completion_tokens_details.reasoning_tokens "
        "extra.output_tokens_details.thinking_tokens",
        "web_searches": "extra.server_tool_use.web_search_requests",
    },
    watched="*token* *cost*",
    ignored=f"*cost_usd extra.tool_tokens extra.*total_* *.cached_tokens {providers.IGNORED}",
)
# Harbor's converters for these agents depart from the format.
_WRITES_BESIDE_PROMPT = ("opencode", "mimo", "openclaw")
_REASONING_BESIDE_COMPLETION = ("opencode", "mimo")
_ROLES: dict[object, Role] = {"system": "system", "user": "user", "agent": "assistant"}


def _recognises(value: Any) -> bool:
    return isinstance(value, dict) and str(value.get("schema_version")).startswith("ATIF-")


def _read(record: Fields) -> Session:
    if not isinstance(record.raw("steps"), list):
        raise UnusableRecordError("it has no array of steps")
    session_id = record.name("session_id", "trajectory_id") or id_from_place(record.location)
    session = chat_session(FORMAT, session_id, record.location, record.value)
    session.agent = record.child("agent").name("name")
    session.model = record.child("agent").name("model_name")
    trajectories = _Trajectories(session)
    trajectories.follow(record, MAIN_THREAD, parent_step=None)
    if sequel := record.text("continued_trajectory_ref"):
        trajectories.claims.append((_file_named(sequel, record), None))
    session.piece = Piece(session.key, session.key, claims=tuple(trajectories.claims))
    trajectories.history.finish()
    # Most converters to this format drop the markers, so a drop in context must then tell.
    is_marked = any(step.after_compaction for step in session.steps)
    session.marks_compactions = is_marked or not any(s.usage.context_tokens for s in session.steps)
    # With other files in play, the totals cover those too.
    if not trajectories.is_sequel and not trajectories.claims:
        _apply_totals(session, record.child("final_metrics"))
    return session


def _apply_totals(session: Session, totals: Fields) -> None:
    if not any(step.usage.context_tokens for step in session.steps):
        share_out(_usage(totals, session.agent), session, totals)
    costs = [step.cost_usd for step in session.steps if step.cost_usd is not None]
    tokens = sum(step.usage.context_tokens or 0 for step in session.steps)
    if not costs:
        session.recorded_total_usd = totals.amount("total_cost_usd")
    sums = {"total_prompt_tokens": tokens, **({"total_cost_usd": sum(costs)} if costs else {})}
    for key, actual in sums.items():
        if (stated := totals.amount(key)) and stated > actual * _TOLERANCE:
            message = f"{key} is {stated:,g}, but the steps, which are used, have {actual:,g}."
            totals.note(Code.TOTALS_MISMATCH, message, Severity.WARNING)


class _Trajectories:
    def __init__(self, session: Session) -> None:
        self.history = History(session)
        self.claims: list[tuple[str, str | None]] = []
        self.is_sequel = False
        self._latest: dict[str, tuple[Step, int]] = {}

    def follow(self, trajectory: Fields, thread: str, parent_step: int | None) -> None:
        agent = trajectory.child("agent")
        if thread == MAIN_THREAD and agent.child("extra").count("continuation_index"):
            self.is_sequel = True
            self.history.compact(thread)
        embedded = {
            each.name("trajectory_id") or f"sub-agent-{index}": each
            for index, each in enumerate(trajectory.children("subagent_trajectories"), start=1)
        }
        for fields in trajectory.children("steps"):
            # Harbor writes Claude Code's sub-agents between their parent's steps.
            extra, own_thread = fields.child("extra"), thread
            if extra.raw("is_sidechain") is True:
                own_thread = _within(thread, extra.name("agent_id") or "sidechain")
            caller = parent_step if own_thread == thread else self._latest_number(thread)
            self._add_step(fields, agent, own_thread, caller)
            for reference in _references(fields):
                self._follow_reference(reference, embedded, own_thread)
        for name, unreferenced in embedded.items():
            self.follow(unreferenced, _within(thread, name), None)

    def _latest_number(self, thread: str) -> int | None:
        return self._latest[thread][1] if thread in self._latest else None

    def _add_step(
        self, fields: Fields, agent: Fields, thread: str, parent_step: int | None
    ) -> None:
        role = _ROLES.get(str(fields.raw("source")))
        if role is None:
            fields.reject("source", "system, user or agent", Code.INVALID_VALUE)
            return
        message = parse_content(role, fields, "message")
        is_call = not fields.flag("is_copied_context") and fields.count("llm_call_count") != 0
        if role != "assistant" or not is_call:
            if fields.child("extra").child("context_management").raw("boundary") == "replace":
                self.history.compact(thread)
            self.history.add_text(role, message.text, thread, message.images)
            self._add_results(fields, [], thread)
            return
        calls = [_tool_call(call) for call in fields.children("tool_calls")]
        step = _step(fields, agent, thread, message.text, calls)
        latest, _ = self._latest.get(thread, (None, None))
        # Harbor has written one reply of Claude Code's as a step for each tool call.
        if latest and step.usage == Usage() != latest.usage and agent.raw("name") == CLAUDE_CODE:
            fields.note(Code.MERGED_USAGE, "The step has no usage: it is part of the last call.")
            merge_into(latest, step)
        else:
            step.parent_step = latest.parent_step if latest else parent_step
            self._latest[thread] = step, self.history.add_call(step)
        self._add_results(fields, calls, thread)

    def _add_results(self, fields: Fields, calls: list[ToolCall], thread: str) -> None:
        results = list(fields.child("observation").children("results"))
        named = {result.name("source_call_id") for result in results} - {None}
        by_id = {call.call_id: call for call in calls if call.call_id in named}
        others = (call for call in calls if call.call_id not in named)
        for result in results:
            call_id, content = result.name("source_call_id"), parse_content("tool", result)
            call = by_id.pop(call_id, None) if call_id else next(others, None)
            if call:
                call.output = content.text
                call.error = _is_error(result.child("extra"), fields.child("extra"), len(calls))
                self.history.add_result(call, thread, content.images)
            elif content.text is not None:
                self.history.add_text("tool", content.text, thread, content.images)

    def _follow_reference(
        self, reference: Fields, embedded: dict[str, Fields], thread: str
    ) -> None:
        name = reference.name("trajectory_id") or ""
        if name in embedded:
            self.follow(embedded.pop(name), _within(thread, name), self._latest_number(thread))
        elif path := reference.text("trajectory_path"):
            name = _within(thread, name or PurePath(path).stem)
            self.claims.append((_file_named(path, reference), name))


def _step(
    fields: Fields, agent: Fields, thread: str, text: str | None, calls: list[ToolCall]
) -> Step:
    metrics = fields.child("metrics")
    usage = _usage(metrics, agent.name("name"))
    if (fields.count("llm_call_count") or 1) > 1:
        message = "The step sums several calls, so its context is too large and counts as one call."
        fields.note(Code.AMBIGUOUS_USAGE, message, Severity.WARNING)
    return Step(
        thread,
        fields.name("model_name") or agent.name("model_name"),
        fields.time("timestamp"),
        text,
        calls,
        usage,
        cost_usd=metrics.amount("cost_usd"),
        location=fields.location,
    )


def _usage(metrics: Fields, agent: str | None) -> Usage:
    counts, extra = _USAGE.counts(metrics), metrics.child("extra")
    if agent in _WRITES_BESIDE_PROMPT and counts.get("input") is not None:
        counts["input"] = (counts["input"] or 0) + (counts.get("cache_write") or 0)
    usage = providers.with_passes(extra, settled(counts, _USAGE, metrics))
    if agent in _REASONING_BESIDE_COMPLETION and (usage.reasoning_tokens or 0) <= (
        counts.get("output") or -1
    ):
        usage.output_tokens = (usage.output_tokens or 0) + (usage.reasoning_tokens or 0)
    usage.service_tier = providers.special_tier(extra)
    usage.region = providers.special_region(extra)
    return usage


def _tool_call(call: Fields) -> ToolCall:
    return ToolCall(
        call.name("function_name") or "unknown", call.name("tool_call_id"), call.raw("arguments")
    )


def _is_error(of_result: Fields, of_step: Fields, calls: int) -> bool | None:
    holders = (of_result, of_step) if calls == 1 else (of_result,)
    flags = (each.flag(key) for each in holders for key in ("is_error", "tool_result_is_error"))
    return next((flag for flag in flags if flag is not None), None)


def _references(fields: Fields) -> Iterator[Fields]:
    for result in fields.child("observation").children("results"):
        yield from result.children("subagent_trajectory_ref")


def _within(thread: str, name: str) -> str:
    return name if thread == MAIN_THREAD and name != MAIN_THREAD else f"{thread}/{name}"


def _file_named(reference: str, source: Fields) -> str:
    """Where a reference points, also after a run's files were given a common prefix."""
    own = PurePath(source.location.file)
    needs_prefix = reference.startswith("trajectory") and "trajectory" in own.name
    prefix = own.name.partition("trajectory")[0] if needs_prefix else ""
    named = os.path.normpath(own.parent / (prefix + reference))
    return url_of(PurePath(named)) or named


READER = RecordReader(FORMAT, _recognises, _read)
