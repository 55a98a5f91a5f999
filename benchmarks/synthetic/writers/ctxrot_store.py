"""A ctxrot 0.1.2 SQLite store."""

import sqlite3
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from ..model import Json, Run
from .ctxrot_rows import rows

SCHEMA = """
CREATE TABLE sessions (
    id TEXT PRIMARY KEY, started_at TEXT NOT NULL, ended_at TEXT,
    model TEXT, mode TEXT, terminal_state TEXT
);
CREATE TABLE lm_calls (
    id TEXT PRIMARY KEY, session_id TEXT NOT NULL, seq INTEGER NOT NULL, model TEXT NOT NULL,
    started_at TEXT NOT NULL, ended_at TEXT, duration_ms INTEGER,
    prompt_tokens INTEGER DEFAULT 0, completion_tokens INTEGER DEFAULT 0,
    cache_read_tokens INTEGER DEFAULT 0, cache_write_tokens INTEGER DEFAULT 0,
    cost REAL, error TEXT, messages_json TEXT, completion TEXT,
    prompt_char_count INTEGER, completion_char_count INTEGER,
    call_type TEXT, iteration INTEGER, parent_seq INTEGER
);
CREATE TABLE tool_calls (
    id TEXT PRIMARY KEY, session_id TEXT NOT NULL, after_seq INTEGER NOT NULL DEFAULT 0,
    tool_name TEXT NOT NULL, started_at TEXT NOT NULL, ended_at TEXT, duration_ms INTEGER,
    output_tokens_est INTEGER DEFAULT 0, error TEXT,
    input_json TEXT, output_text TEXT, output_char_count INTEGER
);
CREATE INDEX idx_lm_session ON lm_calls (session_id);
CREATE INDEX idx_lm_session_seq ON lm_calls (session_id, seq);
CREATE INDEX idx_tc_session ON tool_calls (session_id);
"""


def write(path: Path, runs: Iterable[Run]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    with closing(sqlite3.connect(path)) as store, store:
        store.executescript(SCHEMA)
        for run in runs:
            recorded = rows(run)
            _insert(store, "sessions", recorded.session)
            for row in recorded.lm_calls:
                _insert(store, "lm_calls", row | {"session_id": run.id})
            for row in recorded.tool_calls:
                _insert(store, "tool_calls", row | {"session_id": run.id})


def _insert(store: sqlite3.Connection, table: str, row: Json) -> None:
    placeholders = ", ".join(f":{column}" for column in row)
    store.execute(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({placeholders})", row)
