"""Pi's sessions: a header, and then a tree of entries."""

from typing import Any

from ctxrot_pipeline.traces.model import MAIN_THREAD, Step, ToolCall, Usage
from ctxrot_pipeline.traces.parsing.branches import Branches
from ctxrot_pipeline.traces.parsing.chat_content import ToolResult, parse_content
from ctxrot_pipeline.traces.parsing.drift import warn_of_unknown_fields, warn_of_unknown_record
from ctxrot_pipeline.traces.parsing.fields import Fields, first_of
from ctxrot_pipeline.traces.parsing.transcripts import (
    Transcript,
    agent_session,
    start_of,
    transcript_reader,
)
from ctxrot_pipeline.traces.parsing.usage import Dialect
from ctxrot_pipeline.traces.spans.messages import as_text
from ctxrot_pipeline.traces.standing import (
    SKILLS,
    SYSTEM_PROMPT,
    Label,
    definition_text,
    tool_label,
)

FORMAT = "pi"

_USAGE = Dialect(
    {
        **{role: role for role in ("input", "output", "reasoning")},
        "cache_read": "cacheRead",
        "cache_write": "cacheWrite",
        "cache_write_1h": "cacheWrite1h",
        "total": "totalTokens",
    },
    cache_in_input=False,
    cache_varies=False,
    ignored="cost",
)
_READ_FIELDS = {"message", "content", "usage", "details", "nestedCalls", "toolsAdded", "sections"}


def _is_header(value: Any) -> bool:
    return str(first_of(value, "type")) == "session" and set(value) >= {"id", "cwd", "timestamp"}


def _recognises(value: Any) -> bool:
    is_entry = first_of(value, "type") == "message" and "parentId" in value
    return _is_header(value) or (is_entry and bool(first_of(value.get("message"), "role")))


class _Tree(Transcript):
    def __init__(self, first: Fields) -> None:
        header = first if _is_header(first.value) else first.holding({})
        super().__init__(agent_session(FORMAT, start_of(first), header.name("id")))
        self.session.started_at = header.time("timestamp")
        self.session.project = self.session.working_directory = header.text("cwd")
        self._is_fork = bool(header.raw("parentSession"))
        self._branches = Branches(self.history)
        self._model: str | None = None
        self._provider: str | None = None

    def ends_before(self, line: Fields) -> bool:
        return _is_header(line.value)

    def add(self, line: Fields) -> None:
        if not _is_header(line.value):
            with self._branches.entry(line.name("id"), line.name("parentId")):
                self._add_entry(line)

    def _add_entry(self, entry: Fields) -> None:
        kind = entry.raw("type")
        if kind == "message":
            warn_of_unknown_fields(entry, _READ_FIELDS)
            self._add_message(entry.child("message"), entry)
        elif kind in ("compaction", "branch_summary"):
            self._add_side_call(entry, entry, writes_summary=True)
            if kind == "compaction":
                self._branches.compact(entry.name("firstKeptEntryId"))
            self.history.add_summary(entry.text("summary"))
        elif kind == "usage":
            self._add_side_call(entry, entry)
        elif kind == "custom_message":
            self._add_from_extension(entry)
        elif kind == "context_edit":
            self._edit(entry)
        elif kind == "model_change":
            self._model, self._provider = entry.name("modelId"), entry.name("provider")
        elif kind == "session_info":
            self.session.title = entry.text("name")
        elif kind != "custom":
            warn_of_unknown_record(entry, kind, is_sent=True)

    def _add_message(self, message: Fields, entry: Fields) -> None:
        role = message.raw("role")
        warn_of_unknown_fields(message, _READ_FIELDS)
        if role == "assistant":
            step, reply = self._step(message, entry), parse_content("assistant", message)
            self._model, self._provider = step.model, step.provider
            step.text, step.tool_calls = reply.text, reply.tool_calls
            broke_off = message.raw("stopReason") in ("error", "aborted")
            step.failed = broke_off and step.usage == Usage()
            self.add_reply(step)
            if broke_off and not step.failed:
                self.history.forget_reply()
        elif role == "toolResult":
            result, call_id = parse_content("tool", message), message.name("toolCallId")
            failed = bool(message.flag("isError"))
            self.add_result(ToolResult(call_id, result.text or "", failed, result.images), message)
            self._add_nested_calls(message.child("nestedCalls"))
            self._add_side_call(message, entry)
        elif role == "user":
            self.history.add_prompt(parse_content("user", message), entry)
        elif role == "system":
            self._set_standing(message)
        elif role == "bashExecution":
            if not message.raw("excludeFromContext"):
                ran = (message.text("command") or "", message.text("output") or "")
                self.history.add_text("user", "\n".join(["<user_shell>", *ran]))
        elif role in ("custom", "hookMessage"):
            self._add_from_extension(message)
        else:
            warn_of_unknown_record(message, role, is_sent=True)

    def _add_nested_calls(self, nested: Fields) -> None:
        """A tool made these, so their results went to that tool and not into the context."""
        replies = (step for step in reversed(self.session.steps) if not step.is_side_call)
        if step := next(replies, None):
            step.tool_calls += (
                ToolCall(
                    call.name("name") or "unknown",
                    call.name("id"),
                    call.raw("arguments"),
                    error=call.raw("status") == "error",
                    in_text=True,
                )
                for call in nested.children("calls")
            )

    def _step(self, call: Fields, entry: Fields) -> Step:
        model, moment = call.name("model") or self._model, entry.time("timestamp")
        started_at = self.session.started_at
        return Step(
            model=model,
            timestamp=moment,
            usage=_USAGE.read(call.child("usage"), model),
            fallback_cost_usd=call.child("usage").child("cost").amount("total"),
            duration_ms=call.count("durationMs"),
            provider=call.name("provider") or self._provider,
            provider_call_id=call.name("responseId"),
            # A fork copies its parent's entries with their times.
            copied=bool(self._is_fork and moment and started_at and moment < started_at),
            location=entry.location,
        )

    def _add_side_call(self, call: Fields, entry: Fields, writes_summary: bool = False) -> None:
        if call.raw("usage") and (step := self._step(call, entry)).usage != Usage():
            self.history.add_side_call(step, writes_summary)

    def _add_from_extension(self, message: Fields) -> None:
        self.history.add_prompt(parse_content("user", message), message, typed=False)

    def _edit(self, edit: Fields) -> None:
        for message in self._branches.messages_of(edit.name("targetId")):
            self.history.remove([message])
            if edit.raw("replacement") is not None:
                holder = edit.quietly(edit.raw("replacement"))
                key = "content" if holder.raw("content") else "replacement"
                text = parse_content(message.role, holder if key == "content" else edit, key).text
                self.history.add_text(message.role, text)

    def _set_standing(self, message: Fields) -> None:
        """A later system message changes only the sections and tools that it names."""
        if text := parse_content("system", message).text:
            self.history.add_text("system", text)
        for name, section in message.child("sections").items():
            label = Label(SKILLS if name == "skills" else SYSTEM_PROMPT)
            self.history.set_standing(MAIN_THREAD, f"section {name}", label, as_text(section))
        for key in ("toolsRemoved", "toolsAdded"):
            for tool in message.children(key):
                name = tool.name("name") or ""
                definition = definition_text(tool.value) if key == "toolsAdded" else None
                self.history.set_standing(MAIN_THREAD, name, tool_label(name), definition)


READER = transcript_reader(FORMAT, _recognises, _Tree)
