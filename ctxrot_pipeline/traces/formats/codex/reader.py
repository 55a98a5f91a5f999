"""Codex rollouts: the Responses API's items, with each call's usage in an event after them."""

from dataclasses import replace
from datetime import datetime
from typing import Any

from ctxrot_pipeline.core.problems import Code, Severity
from ctxrot_pipeline.inputs.json_values import parse_embedded
from ctxrot_pipeline.traces.formats.codex.context import Compacted, Event, Prompt, Rollback, play
from ctxrot_pipeline.traces.formats.codex.copies import CopiedHistory
from ctxrot_pipeline.traces.formats.codex.scripts import Scripts
from ctxrot_pipeline.traces.model import Session, Step, ToolCall, Usage, session_key
from ctxrot_pipeline.traces.parsing.chat_content import (
    CALL_ITEMS,
    RESULT_ITEMS,
    ChatMessage,
    ToolResult,
    parse_content,
    parse_message,
)
from ctxrot_pipeline.traces.parsing.drift import warn_of_unknown_fields, warn_of_unknown_record
from ctxrot_pipeline.traces.parsing.fields import Fields, first_of
from ctxrot_pipeline.traces.parsing.providers import OPENAI, special_tier
from ctxrot_pipeline.traces.parsing.transcripts import (
    Transcript,
    agent_session,
    start_of,
    transcript_reader,
)
from ctxrot_pipeline.traces.standing import TOOLS, Label, definition_text, labelled

FORMAT = "codex"

_LINES = ("session_meta", "response_item", "event_msg", "turn_context", "compacted")
_ITEMS = ("message", *CALL_ITEMS, *RESULT_ITEMS)
# These are hidden from the reader of a rollout, run on the server, or not sent to the model.
_UNREAD_ITEMS = (
    *("reasoning", "compaction", "compaction_summary", "context_compaction", "ghost_snapshot"),
    *("web_search_call", "image_generation_call"),
)
# These repeat what the items hold.
_REPEATING_LINES = ("session_meta", "world_state", "retained_context")
_REPEATING_EVENTS = (
    *("mcp_tool_call_end", "web_search_end", "image_generation_end", "guardian_assessment"),
    *("dynamic_tool_call_request", "dynamic_tool_call_response", "raw_response_item"),
    *("McpToolCall", "DynamicToolCall", "FunctionCallOutput", "Extension"),
)
_RUNS = ("CommandExecution", "FileChange", "exec_command_end", "patch_apply_end")
_READ_FIELDS = {"payload", "metadata", "content", "output", "action", "arguments", "tools"}


def _recognises(value: Any) -> bool:
    if first_of(value, "type") in _LINES:
        return isinstance(value.get("payload"), dict)
    # The first versions wrote bare items, under a header.
    return isinstance(value, dict) and value.keys() - {"git"} == {"id", "timestamp", "instructions"}


class _Rollout(Transcript):
    """Events are gathered first, since only a later line says whether a reply was billed."""

    def __init__(self, first: Fields) -> None:
        header = first.child("payload") if first.raw("type") == "session_meta" else first
        spawn = header.quietly(first_of(first_of(header.raw("source"), "subagent"), "thread_spawn"))
        super().__init__(_session(first, header, spawn))
        self._own_id, self._base = header.name("id"), header.raw("history_base")
        self._copy = CopiedHistory(header, is_spawned=bool(spawn.value))
        self._provider = header.name("model_provider")
        self._model: str | None = None
        self._tier: str | None = None
        rules = first_of(header.raw("base_instructions"), "text") or header.raw("instructions")
        self._rules = ChatMessage("system", str(rules)) if rules else None
        self._events: list[Event] = [self._rules] if self._rules else []
        # A sub-agent's prompts, a reviewer's among them, come from its parent.
        self._is_sub_agent = first_of(header.raw("source"), "subagent") is not None
        self._prompt: Prompt | None = None
        self._scripts = Scripts()
        self._calls: dict[str | None, ToolCall] = {}
        self._open: Step | None = None
        self._total: int | None = None
        self._recorded: Usage | None = None
        self._now: datetime | None = None

    def ends_before(self, line: Fields) -> bool:
        """At another rollout's header, unless it is that of a parent that this one copies."""
        if line.raw("type") != "session_meta":
            return False
        header = line.child("payload")
        if header.name("id") == self._own_id:
            return bool(header.raw("history_base") != self._base)
        is_early = self._total is None or self._copy.holds_this_line
        return not (self._copy.is_possible and is_early)

    def add(self, line: Fields) -> None:
        kind, payload = line.raw("type"), line.child("payload")
        self._now = line.time("timestamp") or self._now
        self._copy.follow(line, payload, self._now)
        if kind == "event_msg":
            self._add_event(payload)
        elif kind == "response_item":
            warn_of_unknown_fields(line, _READ_FIELDS)
            self._add_item(payload, is_bare=False)
        elif kind in _ITEMS:
            self._add_item(line, is_bare=True)
        elif kind == "turn_context":
            self._model = payload.name("model") or self._model
            if payload.raw("service_tier"):
                self._tier = _tier(payload)
        elif kind == "token_usage_record":
            self._recorded = self._bill(payload.child("usage"), payload)
        elif kind == "compacted":
            kept = line.quietly(payload.raw("replacement_history")).elements()
            summary = [ChatMessage("user", payload.text("message"))]
            self._events.append(Compacted(list(filter(None, map(parse_message, kept))) or summary))
            self._open = None
        elif kind not in _REPEATING_LINES:
            warn_of_unknown_record(line, kind)

    def finish(self) -> Session:
        for event in self._events:
            # Where calls have counts, a reply without one was cut off by the user or is a copy.
            if isinstance(event, Step) and self._total is not None and event is not self._open:
                event.failed = event.usage == Usage()
        play(self._events, self._scripts, self.history)
        return super().finish()

    def _add_event(self, event: Fields) -> None:
        started_at = None
        if event.raw("type") == "item_completed":
            started_at, event = event.time("started_at_ms"), event.child("item")
        kind = event.raw("type")
        if kind == "token_count":
            if event.raw("info"):
                self._count(event.child("info"))
        elif kind in _RUNS:
            # A tool that the model called directly has a result of its own.
            is_the_users = event.raw("source") in ("user_shell", "unified_exec_interaction")
            if event.name("call_id", "id") not in self._calls and not is_the_users:
                self._scripts.add_run(event, started_at)
        elif kind in ("user_message", "UserMessage"):
            # This event follows a message that a person sent, and none of Codex's own.
            if self._prompt and self._prompt.typed is None and self._events[-1] is self._prompt:
                self._prompt.typed, self._prompt.source = True, event
        elif kind == "thread_settings_applied":
            self._tier = _tier(event.child("thread_settings"))
        elif kind == "thread_rolled_back":
            self._events.append(Rollback(event.count("num_turns") or 0))
            self._open = None
        elif kind == "thread_name_updated":
            if event.raw("thread_id") in (None, self._own_id):
                self.session.title = event.text("thread_name")
        elif kind in ("SubAgentActivity", "sub_agent_activity"):
            call = self._calls.get(event.name("event_id", "id"))
            if call and event.raw("kind") == "started":
                call.started_thread = event.name("agent_thread_id")
        elif kind not in _REPEATING_EVENTS:
            warn_of_unknown_record(event, kind)

    def _add_item(self, item: Fields, is_bare: bool) -> None:
        if (message := _message(item)) is None:
            return
        warn_of_unknown_fields(item, _READ_FIELDS)
        if message.role == "assistant":
            step = self._reply(item)
            step.text = "\n".join(filter(None, [step.text, message.text])) or None
            step.tool_calls += message.tool_calls
            for call in message.tool_calls:
                self._calls[call.call_id] = call
                self._scripts.add_call(call)
            return
        if message.results and (answered := self._calls.get(message.results[0].call_id)):
            self._scripts.add_output(answered, item.raw("output"), self._now)
            if answered.name == "spawn_agent":
                started = item.quietly(parse_embedded(message.results[0].text or ""))
                answered.started_thread = answered.started_thread or started.name("agent_id")
        # Newer versions write the instructions both in the header and as a message.
        if message.role == "user":
            self._prompt = Prompt(message, item, typed=False if self._is_sub_agent else None)
            self._events.append(self._prompt)
        elif message != self._rules:
            self._events.append(message)
        # Some versions write a call's count after its tools' results, and the first wrote none.
        if not message.results or is_bare:
            self._open = None

    def _reply(self, source: Fields) -> Step:
        if self._open is None:
            self._open = Step(
                model=self._model,
                timestamp=self._now,
                provider=self._provider,
                copied=self._copy.holds_this_line,
                location=source.location,
            )
            self._events.append(self._open)
        return self._open

    def _count(self, info: Fields) -> None:
        """The event is repeated; one stands for a call only if the running total has moved."""
        before, last = self._total, info.child("last_token_usage")
        # Codex keeps to a smaller window than the catalogue lists.
        self.session.compacts_at = info.count("model_context_window") or self.session.compacts_at
        # Without the total, only a reply that is still waiting for its count shows a call.
        added = last.count("total_tokens") or 0
        guessed = (before or 0) + (added if self._open else 0)
        self._total = info.child("total_token_usage").count("total_tokens") or guessed
        goes_on = self._copy.is_possible or self._base
        is_inherited = before is None and goes_on and not (self._open or self._recorded)
        if self._total == before or is_inherited or not last.count("input_tokens"):
            return
        if before is not None and self._total - before > (added or self._total):
            message = "The running total grew by more than the call that was logged."
            info.note(Code.USAGE_MISMATCH, message, Severity.WARNING)
        # Newer versions also write a record of each call, just before this.
        if self._recorded is None:
            self._bill(last, info)
        self._recorded = None

    def _bill(self, usage: Fields, record: Fields) -> Usage:
        step, self._open = self._reply(usage), None
        step.usage, step.provider_call_id = OPENAI.read(usage), record.name("response_id")
        step.model = record.name("model") or step.model
        step.usage.service_tier = _tier(record) if record.raw("service_tier") else self._tier
        return step.usage


def _session(first: Fields, header: Fields, spawn: Fields) -> Session:
    own_id, parent_id = header.name("id"), spawn.name("parent_thread_id")
    if parent_id and header.name("session_id") not in (None, own_id):
        # A sub-agent's sub-agent is a thread of the session at the top, too.
        parent_id = header.name("session_id")
    session = agent_session(FORMAT, start_of(first), own_id, parent_id)
    session.agent_version, session.started_at = header.name("cli_version"), header.time("timestamp")
    session.project = session.working_directory = header.text("cwd")
    session.remote = header.child("git").text("repository_url")
    session.branch = header.child("git").text("branch")
    if session.piece and header.raw("history_base"):
        # A revert starts another file with the same id, which holds only the later lines.
        start = (header.raw("history_base"), first.raw("timestamp"))
        digest = session_key(session.piece.digest, str(start))
        session.piece = replace(session.piece, digest=digest)
    return session


def _tier(settings: Fields) -> str | None:
    """Codex's own name for the priority tier is `fast`."""
    tier = special_tier(settings)
    return "priority" if tier == "fast" else tier


def _message(item: Fields) -> ChatMessage | None:
    kind, call_id = item.raw("type"), item.name("call_id")
    if kind in _ITEMS:
        return parse_message(item)
    if kind == "agent_message":
        text = parse_content("user", item).text or ""
        return ChatMessage("user", f"<subagent_notification>\n{text}")
    if kind == "additional_tools":
        return ChatMessage("system", labelled(Label(TOOLS), definition_text(item.raw("tools"))))
    if kind == "tool_search_call":
        call = ToolCall("tool_search", call_id, item.raw("arguments"))
        return ChatMessage("assistant", tool_calls=[call])
    if kind == "tool_search_output":
        return ChatMessage(
            "tool", results=[ToolResult(call_id, definition_text(item.raw("tools")))]
        )
    if kind not in _UNREAD_ITEMS:
        warn_of_unknown_record(item, kind, is_sent=True)
    return None


READER = transcript_reader(FORMAT, _recognises, _Rollout)
