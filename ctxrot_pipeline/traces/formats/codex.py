"""Codex rollouts: the Responses API's items, with each call's usage in an event after them."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from ctxrot_pipeline.config import Limits
from ctxrot_pipeline.core.problems import Code, Location, Severity
from ctxrot_pipeline.inputs.pieces import Piece
from ctxrot_pipeline.traces.formats.ctxrot.dspy_calls import ORIGINAL_RANK
from ctxrot_pipeline.traces.model import (
    MAIN_THREAD,
    Session,
    Step,
    ToolCall,
    Usage,
    reply_text,
    session_key,
)
from ctxrot_pipeline.traces.parsing.chat_content import (
    CALL_ITEMS,
    RESULT_ITEMS,
    ChatMessage,
    ToolResult,
    parse_message,
)
from ctxrot_pipeline.traces.parsing.conversation import id_from_place
from ctxrot_pipeline.traces.parsing.fields import Fields, first_of
from ctxrot_pipeline.traces.parsing.history import History
from ctxrot_pipeline.traces.parsing.providers import OPENAI, special_tier
from ctxrot_pipeline.traces.reader import TranscriptReader

FORMAT = "codex"

_LINES = ("session_meta", "response_item", "event_msg", "turn_context", "compacted")
_ITEMS = ("message", *CALL_ITEMS, *RESULT_ITEMS)
# What Codex itself tells the model in a user's message.
_OWN_CONTEXT = ("<environment_context>", "<user_instructions>", "# AGENTS.md instructions")
# With ^ in place of the line break, a search would try the whole pattern at every character.
_EXIT_STATUS = re.compile(
    r'\n(?:Process exited with code|Exit code:) (-?\d+)|"exit_code": ?(-?\d+)'
)
# A fork replays its parent's lines all at once, and a real call takes longer.
_LONGEST_PAUSE_IN_A_REPLAY = timedelta(seconds=1)
_NO_USAGE = Usage()


@dataclass
class _Compaction:
    kept: list[ChatMessage]


def _recognises(value: Any) -> bool:
    if first_of(value, "type") in _LINES:
        return isinstance(value.get("payload"), dict)
    # The first versions wrote bare items, under a header.
    return isinstance(value, dict) and value.keys() - {"git"} == {"id", "timestamp", "instructions"}


def _read(lines: Iterable[Fields], limits: Limits) -> Iterator[Session]:
    rollout: _Rollout | None = None
    for line in lines:
        if not isinstance(line.value, dict):
            line.leave_out("it is no line of a Codex rollout")
            continue
        if rollout and rollout.ends_before(line):
            yield rollout.finish()
            rollout = None
        rollout = rollout or _Rollout(line)
        rollout.add(line)
    if rollout:
        yield rollout.finish()


class _Rollout:
    """Events are gathered first, since only a later line says whether a reply was billed."""

    def __init__(self, first: Fields) -> None:
        meta = first.child("payload") if first.raw("type") == "session_meta" else first
        self._session = _session(meta, Location(first.location.file, first.location.line))
        self._own_id, self._is_fork = meta.name("id") or "", bool(meta.raw("forked_from_id"))
        self._provider, self._model, self._tier = meta.name("model_provider"), "", ""
        rules = first_of(meta.raw("base_instructions"), "text") or meta.raw("instructions")
        self._events: list[Step | ChatMessage | _Compaction] = [
            ChatMessage("system", str(rules))
        ] * bool(rules)
        self._open: Step | None = None
        self._total: int | None = None
        self._recorded: Usage | None = None
        self._is_replaying = False
        self._now: datetime | None = None

    def ends_before(self, line: Fields) -> bool:
        """At another rollout's header, unless it is that of a parent that this one replays."""
        if line.raw("type") != "session_meta":
            return False
        is_parents = self._is_fork and (self._total is None or self._is_replaying)
        return line.child("payload").name("id") != self._own_id and not is_parents

    def add(self, line: Fields) -> None:
        self._session.records += 1
        kind, payload = line.raw("type"), line.child("payload")
        self._follow_replay(line, payload)
        if kind == "response_item" or kind in _ITEMS:
            self._add_item(payload if payload.value else line, is_bare=not payload.value)
        elif kind == "turn_context":
            self._model, self._tier = (
                payload.name("model") or self._model,
                special_tier(payload) or "",
            )
        elif kind == "token_usage_record":
            self._recorded = self._bill(payload.child("usage"), payload.name("response_id"))
        elif payload.raw("type") == "token_count" and payload.raw("info"):
            self._count(payload.child("info"))
        elif payload.raw("type") == "thread_name_updated":
            if payload.raw("thread_id") in (None, self._own_id):
                self._session.title = payload.text("thread_name")
        elif kind == "compacted":
            kept = [
                parse_message(each)
                for each in line.quietly(payload.raw("replacement_history")).elements()
            ]
            summary = [ChatMessage("user", payload.text("message"))]
            self._events.append(_Compaction(list(filter(None, kept)) or summary))
            self._open = None

    def finish(self) -> Session:
        history, calls = History(self._session), dict[str | None, ToolCall]()
        for event in self._events:
            if isinstance(event, _Compaction):
                history.compact(MAIN_THREAD)
                for message in event.kept:
                    if message.role != "system" and not (message.text or "").startswith(
                        _OWN_CONTEXT
                    ):
                        history.add_text(message.role, message.text, images=message.images)
            elif isinstance(event, Step):
                calls.update((call.call_id, call) for call in event.tool_calls)
                # The user cut it off, and Codex has no count for it.
                if event.usage == _NO_USAGE and self._total is not None and event is not self._open:
                    history.add_text("assistant", reply_text(event))
                else:
                    history.add_call(event)
            elif event.results:
                _add_result(event.results[0], calls, history)
            else:
                is_own = (event.text or "").startswith(_OWN_CONTEXT)
                history.add_text(
                    "system" if is_own else event.role, event.text, images=event.images
                )
        self._session.precedence = (ORIGINAL_RANK, self._session.records)
        return history.finish()

    def _follow_replay(self, line: Fields, payload: Fields) -> None:
        before, self._now = self._now, line.time("timestamp") or self._now
        if not self._is_fork:
            return
        if line.raw("type") == "session_meta":
            self._is_replaying |= payload.name("id") != self._own_id
        # Both ids are UUIDs of version 7, which sort by time.
        elif (turn := payload.name("turn_id") or "")[14:15] == self._own_id[14:15] == "7":
            self._is_replaying = turn < self._own_id
        elif before and self._now and self._now - before > _LONGEST_PAUSE_IN_A_REPLAY:
            self._is_replaying = False

    def _add_item(self, item: Fields, is_bare: bool) -> None:
        if item.raw("type") not in _ITEMS or (message := parse_message(item)) is None:
            return
        if message.role == "assistant":
            step = self._reply(item)
            step.text = "\n".join(filter(None, [step.text, message.text])) or None
            step.tool_calls += message.tool_calls
            return
        self._events.append(message)
        # Some versions write a call's count after its tools' results, and the first wrote none.
        if not message.results or is_bare:
            self._open = None

    def _reply(self, source: Fields) -> Step:
        if self._open is None:
            self._open = Step(
                model=self._model or None,
                timestamp=self._now,
                provider=self._provider,
                copied=self._is_replaying,
                location=source.location,
            )
            self._events.append(self._open)
        return self._open

    def _count(self, info: Fields) -> None:
        """The event is repeated; one stands for a call only if the running total has moved."""
        before, last = self._total, info.child("last_token_usage")
        # Codex keeps to a smaller window than the catalogue lists.
        self._session.compacts_at = info.count("model_context_window") or self._session.compacts_at
        # Without the total, only a reply that is still waiting for its count shows a call.
        guessed = (before or 0) + (last.count("total_tokens") or 0) * bool(self._open)
        self._total = info.child("total_token_usage").count("total_tokens") or guessed
        is_inherited = before is None and self._is_fork and not (self._open or self._recorded)
        if self._total == before or is_inherited or not last.count("input_tokens"):
            return
        if before is not None and self._total - before > (
            last.count("total_tokens") or self._total
        ):
            message = "The running total grew by more than the call that was logged."
            info.note(Code.USAGE_MISMATCH, message, Severity.WARNING)
        # Newer versions also write a record of each call, just before this.
        if self._recorded is None:
            self._bill(last, None)
        self._recorded = None

    def _bill(self, usage: Fields, response_id: str | None) -> Usage:
        step, self._open = self._reply(usage), None
        step.usage, step.provider_call_id = OPENAI.read(usage), response_id
        step.usage.service_tier = self._tier or None
        return step.usage


def _session(meta: Fields, place: Location) -> Session:
    own_id = meta.name("id") or id_from_place(place)
    spawn = first_of(first_of(meta.raw("source"), "subagent"), "thread_spawn")
    parent = meta.quietly(spawn).name("parent_thread_id")
    key = session_key(FORMAT, parent or own_id)
    return Session(
        parent or own_id,
        FORMAT,
        place,
        key,
        records=0,
        agent=FORMAT,
        started_at=meta.time("timestamp"),
        project=meta.text("cwd"),
        working_directory=meta.text("cwd"),
        remote=meta.child("git").text("repository_url"),
        branch=meta.child("git").text("branch"),
        marks_compactions=True,
        keeps_images=True,
        piece=Piece(
            key, session_key(FORMAT, own_id), int(bool(parent)), own_id if parent else None
        ),
    )


def _add_result(result: ToolResult, calls: dict[str | None, ToolCall], history: History) -> None:
    if (call := calls.pop(result.call_id, None)) is None:
        history.add_text("tool", result.text, images=result.images)
        return
    text = result.text or ""
    # The status comes before a command's own output, or after it in JSON.
    around = text[-200:] if text.startswith('{"output"') else text.partition("\nOutput:")[0]
    status = _EXIT_STATUS.search(f"\n{around}")
    call.output, call.error = result.text, status and int(status[1] or status[2]) != 0
    history.add_result(call, images=result.images)


READER = TranscriptReader(FORMAT, _recognises, _read)
