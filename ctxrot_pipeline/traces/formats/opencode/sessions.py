"""What both versions of OpenCode share: the description of a session, and its counts."""

import sqlite3
from datetime import datetime
from typing import Any

from ctxrot_pipeline.traces.model import Session
from ctxrot_pipeline.traces.parsing.fields import Fields, first_of
from ctxrot_pipeline.traces.parsing.transcripts import agent_session
from ctxrot_pipeline.traces.parsing.usage import Dialect

FORMAT = "opencode"

_KEYS = {
    **{role: role for role in ("input", "output", "reasoning", "total")},
    "cache_read": "cache.read",
    "cache_write": "cache.write",
}
# Version 1 counts the reasoning inside the output, unless a call's own total says otherwise.
USAGE_1 = Dialect(_KEYS, cache_in_input=False, cache_varies=False)
USAGE_2 = Dialect(_KEYS, cache_in_input=False, cache_varies=False, reasoning_in_output=False)
# The tables that we read, and those that only queue or repeat what is in them.
KNOWN_TABLES = frozenset(
    {"session", "message", "part", "session_v2", "session_message", "session_part"}
    | {"session_inbox", "session_input", "session_entry", "session_pending", "todo"}
    | {"instruction_entry", "session_context_epoch", "job", "schedule", "permission"}
)
_UNNAMED = ("New session - ", "Child session - ")


def is_export(value: Any) -> bool:
    is_session = str(first_of(first_of(value, "info"), "id")).startswith("ses")
    return is_session and isinstance(value.get("messages"), list)


def session_of(record: Fields) -> Session:
    """A sub-agent is a session of its own to OpenCode, and a thread to us."""
    info = record.child("info")
    parent_id = info.name("rootID", "parentID")
    session = agent_session(FORMAT, record.location, info.name("id"), parent_id)
    session.agent_version = info.name("version")
    session.started_at = info.child("time").time("created")
    directory = info.text("directory") or info.child("location").text("directory")
    session.project = session.working_directory = directory
    if not (title := info.text("title") or "").startswith(_UNNAMED):
        session.title = title
    return session


def is_copied(moment: datetime | None, session: Session) -> bool:
    """A fork copies its parent's history with the original times."""
    return bool(moment and session.started_at and moment < session.started_at)


def stored_info(db: sqlite3.Connection, table: str, session_id: str) -> dict[str, Any]:
    """A session's row in the shape of an export, and the id of the session at its top."""

    def row(row_id: str) -> dict[str, Any]:
        return dict(db.execute(f"SELECT * FROM {table} WHERE id = ?", [row_id]).fetchone() or {})

    own, ancestors = row(session_id), [session_id]
    while (parent := row(ancestors[-1]).get("parent_id")) and parent not in ancestors:
        ancestors.append(parent)
    return {
        "id": session_id,
        "rootID": ancestors[-1] if ancestors[1:] else None,
        **{key: own.get(key) for key in ("directory", "title", "version")},
        "time": {"created": own.get("time_created")},
    }
