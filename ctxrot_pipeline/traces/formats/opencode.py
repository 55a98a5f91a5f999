"""OpenCode: the export of a session, and its database."""

import sqlite3
from collections import defaultdict
from datetime import datetime
from itertools import pairwise
from typing import Any

from ctxrot_pipeline.core.problems import Code, Severity, describe
from ctxrot_pipeline.inputs.json_values import parse_embedded
from ctxrot_pipeline.inputs.pieces import Piece
from ctxrot_pipeline.traces.formats.ctxrot.dspy_calls import ORIGINAL_RANK
from ctxrot_pipeline.traces.model import (
    MAIN_THREAD,
    Message,
    Session,
    Step,
    ToolCall,
    Usage,
    session_key,
)
from ctxrot_pipeline.traces.parsing.chat_content import images_in
from ctxrot_pipeline.traces.parsing.fields import Fields, first_of
from ctxrot_pipeline.traces.parsing.history import History
from ctxrot_pipeline.traces.parsing.usage import Dialect, check_session_total, warn_of_unknown_call
from ctxrot_pipeline.traces.reader import Database, RecordReader

FORMAT = "opencode"

_PARTS = ("text", "reasoning", "tool", "step-finish")
_KEYS = {
    **{role: role for role in ("input", "output", "reasoning", "total")},
    "cache_read": "cache.read",
    "cache_write": "cache.write",
}
# Versions that write no total count the reasoning inside the output; in others the total decides.
_USAGE = Dialect(_KEYS, cache_in_input=False, cache_varies=False)
_UNNAMED = ("New session - ", "Child session - ")


def _recognises(value: Any) -> bool:
    is_session = str(first_of(first_of(value, "info"), "id")).startswith("ses")
    return is_session and isinstance(value.get("messages"), list)


def _read(record: Fields) -> Session:
    info = record.child("info")
    own_id, parent = info.name("id") or "", info.name("parentID")
    session = Session(
        parent or own_id,
        FORMAT,
        record.location,
        session_key(FORMAT, parent or own_id),
        agent=FORMAT,
        started_at=info.child("time").time("created"),
        project=info.text("directory"),
        working_directory=info.text("directory"),
        marks_compactions=True,
        keeps_images=True,
    )
    if not (title := info.text("title") or "").startswith(_UNNAMED):
        session.title = title
    # A sub-agent is a session of its own to OpenCode, and a thread to us.
    session.piece = Piece(
        session.key, session_key(FORMAT, own_id), int(bool(parent)), own_id if parent else None
    )
    messages = _Messages(session)
    for message in record.children("messages"):
        messages.add(message.child("info"), list(message.children("parts")))
    session.precedence = (ORIGINAL_RANK, len(session.steps))
    check_session_total(session.steps, [_USAGE.read(info.quietly(info.raw("tokens")))], info)
    return messages.history.finish()


class _Messages:
    def __init__(self, session: Session) -> None:
        self.history, self._started_at = History(session), session.started_at
        # Old results, each with the time at which OpenCode cleared it.
        self._pruned: list[tuple[datetime, Message]] = []

    def add(self, info: Fields, parts: list[Fields]) -> None:
        for part in parts:
            if part.raw("type") not in _PARTS and first_of(part.value, "text", "state", "tokens"):
                message = f"A part of the type {describe(part.raw('type'))} is in no figure."
                part.note(Code.UNKNOWN_USAGE, message, Severity.WARNING)
        if info.raw("role") == "assistant":
            for own in _by_call(parts):
                self._add_call(info, own)
        elif info.raw("tokens"):
            warn_of_unknown_call(info, "role")
        elif (text := _text(parts)) is not None or any(p.raw("type") == "file" for p in parts):
            self.history.add_text("user", text or "", images=images_in([p.value for p in parts]))

    def _add_call(self, info: Fields, parts: list[Fields]) -> None:
        finish = parts[-1] if parts and parts[-1].raw("type") == "step-finish" else info
        tools = [part for part in parts if part.raw("type") == "tool"]
        model, moment = info.name("modelID"), info.child("time").time("created")
        step = Step(
            model=model,
            timestamp=moment,
            text=_text(parts),
            tool_calls=list(map(_tool_call, tools)),
            usage=_USAGE.read(finish.child("tokens"), model),
            # It comes from OpenCode's own price list, and is 0 for a subscription.
            fallback_cost_usd=finish.amount("cost"),
            provider=info.name("providerID"),
            # A fork copies the history with its times.
            copied=bool(moment and self._started_at and moment < self._started_at),
            location=finish.location,
        )
        # A reply that broke off has no usage, and no later call reads it.
        is_whole = info.raw("finish") in ("stop", "length", "tool-calls") or tools
        step.failed = step.usage == Usage() and not is_whole
        if moment:
            self.history.remove(message for when, message in self._pruned if when <= moment)
            self._pruned = [each for each in self._pruned if each[0] > moment]
        self.history.add_call(step)
        for call, part in zip(step.tool_calls, tools, strict=True):
            if call.output is not None:
                mark, state = self.history.mark(), part.child("state")
                self.history.add_result(call, images=images_in(state.raw("attachments")))
                if when := state.child("time").time("compacted"):
                    self._pruned += ((when, message) for message in self.history.since(mark))
        if info.raw("summary") is True and step.text:
            self.history.compact(MAIN_THREAD)
            self.history.add_text("user", step.text)


def _by_call(parts: list[Fields]) -> list[list[Fields]]:
    """Older versions put several calls into one message, each up to its `step-finish`."""
    ends = [n for n, part in enumerate(parts, start=1) if part.raw("type") == "step-finish"]
    return [parts[start:end] for start, end in pairwise([0, *ends])] or [parts]


def _text(parts: list[Fields]) -> str | None:
    texts = [
        p.text("text") or "" for p in parts if p.raw("type") == "text" and not p.raw("ignored")
    ]
    return "\n".join(texts) if texts else None


def _tool_call(part: Fields) -> ToolCall:
    state, details = part.child("state"), part.child("state").child("metadata")
    has_ended = state.raw("status") in ("completed", "error")
    return ToolCall(
        part.name("tool") or "unknown",
        part.name("callID"),
        state.raw("input"),
        (state.text("output") or state.text("error") or "") if has_ended else None,
        error=(state.raw("status") == "error" or bool(details.raw("exit"))) if has_ended else None,
        started_thread=details.name("sessionId") if part.raw("tool") == "task" else None,
    )


def _session(db: sqlite3.Connection, session_id: str) -> dict[str, Any]:
    def rows(query: str) -> list[Any]:
        return db.execute(query, [session_id]).fetchall()

    parts = defaultdict(list)
    for message_id, data in rows(
        "SELECT message_id, data FROM part WHERE session_id = ? ORDER BY id"
    ):
        parts[message_id].append(parse_embedded(str(data)))
    messages = rows("SELECT id, data FROM message WHERE session_id = ? ORDER BY time_created, id")
    cursor = db.execute("SELECT * FROM session WHERE id = ?", [session_id])
    own = dict(
        zip((name for name, *_ in cursor.description), cursor.fetchone() or (), strict=False)
    )
    return {
        "info": {
            "id": session_id,
            "parentID": own.get("parent_id"),
            "directory": own.get("directory"),
            "title": own.get("title"),
            "time": {"created": own.get("time_created")},
        },
        "messages": [
            {"info": parse_embedded(str(data)), "parts": parts[id_]} for id_, data in messages
        ],
    }


READER = RecordReader(FORMAT, _recognises, _read)
DATABASE = Database(
    READER,
    {"session", "message", "part"},
    "SELECT id FROM session ORDER BY time_created, id",
    _session,
)
